"""A model that makes a fixed list of tool calls, in whichever API the client speaks."""

import json

import trio

from ..support.http import Server

LAST_WORDS = "That is all."
MOST_TURNS = 15


class Responses:
    """OpenAI's Responses API, for Codex."""

    @staticmethod
    def tools(body):
        for entry in body.get("tools", []):
            if entry["type"] == "namespace":
                yield from (tool | {"namespace": entry["name"]} for tool in entry["tools"])
            elif "name" in entry:
                yield entry

    @staticmethod
    def events(call_id, tool, arguments):
        if tool:
            item = {"type": "function_call", "call_id": call_id, "arguments": json.dumps(arguments)}
            item |= {key: tool[key] for key in ("name", "namespace") if key in tool}
        else:
            item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": LAST_WORDS}]}
        yield {"type": "response.output_item.done", "item": item}
        yield {"type": "response.completed", "response": {"id": call_id}}


class ChatCompletions:
    """OpenAI's older API, for opencode."""

    @staticmethod
    def tools(body):
        return (entry["function"] for entry in body.get("tools", []))

    @staticmethod
    def events(call_id, tool, arguments):
        if tool:
            function = {"name": tool["name"], "arguments": json.dumps(arguments)}
            delta = {"tool_calls": [{"index": 0, "id": call_id, "type": "function", "function": function}]}
        else:
            delta = {"content": LAST_WORDS}
        yield {"choices": [{"index": 0, "delta": delta, "finish_reason": "tool_calls" if tool else "stop"}]}


class Gemini:
    @staticmethod
    def tools(body):
        for entry in body.get("tools", []):
            yield from entry.get("functionDeclarations", [])

    @staticmethod
    def events(call_id, tool, arguments):
        part = {"functionCall": {"name": tool["name"], "args": arguments}} if tool else {"text": LAST_WORDS}
        yield {"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}


class Messages:
    """Anthropic's API, for Claude Code."""

    @staticmethod
    def tools(body):
        return body.get("tools", [])

    @staticmethod
    def events(call_id, tool, arguments):
        if tool:
            block = {"type": "tool_use", "id": call_id, "name": tool["name"], "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
        else:
            block = {"type": "text", "text": ""}
            delta = {"type": "text_delta", "text": LAST_WORDS}
        usage = {"input_tokens": 1, "output_tokens": 1}
        yield {"type": "message_start", "message": {"id": call_id, "role": "assistant", "content": [], "usage": usage}}
        yield {"type": "content_block_start", "index": 0, "content_block": block}
        yield {"type": "content_block_delta", "index": 0, "delta": delta}
        yield {"type": "content_block_stop", "index": 0}
        yield {"type": "message_delta", "delta": {"stop_reason": "tool_use" if tool else "end_turn"}, "usage": usage}
        yield {"type": "message_stop"}


APIS = {
    "/responses": Responses,
    "/completions": ChatCompletions,
    ":streamGenerateContent": Gemini,
    "/messages": Messages,
}


class ScriptedModel(Server):
    """Each step is the end of a tool's name, and its arguments or a function that finds them in the conversation."""

    def __init__(self, steps):
        super().__init__()
        self.steps = list(steps)
        # The body of each request in which tools were offered. It holds the whole conversation so far.
        self.turns = []
        self.offered = []

    @property
    def conversation(self):
        return json.dumps(self.turns[-1])

    async def handle(self, exchange):
        api = next((api for ending, api in APIS.items() if exchange.path.endswith(ending)), None)
        if api is None:
            return await exchange.reply(200, {"input_tokens": 1, "totalTokens": 1})
        tool = arguments = None
        if tools := list(api.tools(exchange.json)):  # Without tools, the client only wants a title or the like.
            self.turns.append(exchange.json)
            self.offered = tools
            steps_left = len(self.steps)
            tool, arguments = self._next_call()
            if tool and len(self.steps) == steps_left:
                await trio.sleep(5)
        await exchange.start_events()
        for event in api.events(f"call_{len(self.seen)}", tool, arguments):
            await exchange.event(event, f"event: {event['type']}\n" if "type" in event else "")
        return await exchange.end()

    def _next_call(self):
        """A step whose tool is never offered stays in `steps`."""
        for tool in self.offered:
            if self.steps and tool["name"].endswith(self.steps[0][0]):
                arguments = self.steps.pop(0)[1]
                return tool, arguments(self.conversation) if callable(arguments) else arguments
        return self._pastime() if self.steps and len(self.turns) < MOST_TURNS else (None, None)

    def _pastime(self):
        """A model that sees the stand-in would call that. Claude Code begins before any server's tools are there."""
        for ending, arguments in (("mcp_remote_sign_in", {}), ("Read", {"file_path": "absent.txt"})):
            for tool in self.offered:
                if tool["name"].endswith(ending):
                    return tool, arguments
        return None, None
