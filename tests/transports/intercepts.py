"""Ways to answer a request in the gateway's place."""

CHARGED = "Charged, but the customer is gone"
JSON = {"Content-Type": "application/json"}


def error_for(exchange, message=CHARGED, **more):
    return {"jsonrpc": "2.0", "id": exchange.json["id"], "error": {"code": -32000, "message": message} | more}


def on_call(gateway, respond, times=1):
    """Have `respond` answer the next few tool calls in the gateway's place."""
    hits = []

    async def intercept(exchange):
        if exchange.json.get("method") != "tools/call" or len(hits) >= times:
            return False
        hits.append(exchange)
        await respond(exchange)
        return True

    gateway.intercept = intercept
    return hits


def answer(exchange, result):
    return {"jsonrpc": "2.0", "id": exchange.json["id"], "result": result}


async def cut_stream(exchange):
    await exchange.start_events()
    await exchange.write(b'data: {"jsonrpc"')


def on_first(gateway, method, respond):
    hits = []

    async def intercept(exchange):
        if hits or exchange.json.get("method") != method:
            return False
        hits.append(exchange)
        await respond(exchange)
        return True

    gateway.intercept = intercept
    return hits
