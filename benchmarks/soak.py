"""Mixed traffic with faults, for minutes on end, over every transport and both eras, with TLS.

Each lane is one gateway and one long-lived bridge. It checks that every call gets one answer, that
no tool runs twice, that each file has the right hash, and that the bridge does not grow.
"""

import argparse
import base64
import collections
import contextlib
import hashlib
import itertools
import json
import os
import random
import re
import ssl
import statistics
import sys
import tempfile
from pathlib import Path

import trio
import trustme

from tests.support.client import eventually, text_of
from tests.support.http import fetch
from tests.support.oauth import AuthorizationServer
from tests.support.world import World

TRANSPORTS = ("json", "sse", "legacy", "ws")
ERAS = ("handshake", "stateless")
# How often each kind of call is made.
KINDS = {"echo": 12, "question": 2, "upload": 2, "embedded": 2, "url": 1, "chunks": 1, "slow": 0.3, "late": 0.3}
# The bridge is told that the client waits so long. A slow tool and a late download take longer.
CLIENT_SECONDS = 3
TOOLS = {"url": "export", "late": "export_slowly", "chunks": "GoogleDrive_DownloadFile"}
WAITING = re.compile(r'{"id": "\w+"}')
CONTENT = b"%PDF-1.7\n" + random.Random(0).randbytes(1_500_000)
CHUNK_BYTES = 400_000
WARM_UP_SECONDS = 300
MAX_GROWTH_MIB = 5
RSS_READINGS_A_SECOND = 5
# Long enough for idle connections to other hosts to be closed.
QUIET_SECONDS = 5
QUIET_TRIES = 4
RECOVERY_SECONDS = 60
# Long enough for the bridge to notice a close.
NOTICE_SECONDS = 2


def b64(content):
    return base64.b64encode(content).decode()


class Lane:
    def __init__(self, world, transport, router, client_era, seed):
        self.name = f"{transport}, {client_era} client, {router} gateway"
        self.world, self.transport, self.router, self.client_era = world, transport, router, client_era
        self.rng = random.Random(f"{seed} {self.name}")
        self.tickets = itertools.count()
        self.runs = collections.Counter()
        self.counts = collections.Counter()
        self.rss = []
        self.is_faulty = False

    async def start(self, tls):
        self.gateway = await self.world.gateway(self.router, self.transport, tls)
        self.authority = await AuthorizationServer().start(self.world.nursery, tls)
        self.authority.lifetime = 20
        self.authority.protect(self.gateway)
        self._check_token, self.gateway.intercept = self.gateway.intercept, self._intercept
        self._add_tools()
        self.source = self.world.file("source.pdf", CONTENT)
        self.world.nursery.start_soon(self._approve_every_tab)
        self.client = await self.world.connect(self.gateway, era=self.client_era)

    def _add_tools(self):
        bytes_parameter = {"file_base64": {"type": "string", "description": "The file, base64-encoded."}}
        notice = {"requires_chunked_download": True, "total_size_bytes": len(CONTENT), "id": "file"}
        tools = {
            "echo": lambda arguments: {},
            "upload": lambda arguments: {"got": hashlib.sha256(base64.b64decode(arguments["file_base64"])).hexdigest()},
            "embedded": lambda arguments: {"content": b64(CONTENT)},
            "export": lambda arguments: {"download_url": f"{self.authority.root}/file"},
            "export_slowly": lambda arguments: {"download_url": f"{self.authority.root}/file?slowly=1"},
            "slow": lambda arguments: {},
            TOOLS["chunks"]: lambda arguments: notice | {"recommended_chunk_size": CHUNK_BYTES},
        }
        self.gateway.listed.clear()
        for name, make in tools.items():
            self.gateway.add_tool(name, lambda call, make=make: self._run(call, make(call.arguments)), bytes_parameter)
        self.gateway.add_tool("question", self._question)
        self.gateway.add_tool(TOOLS["chunks"] + "Chunk", self._chunk)
        serve_oauth = self.authority.handle
        self.authority.handle = lambda e: self._serve_file(e) if e.path == "/file" else serve_oauth(e)

    async def _serve_file(self, exchange):
        await trio.sleep(CLIENT_SECONDS if exchange.query else 0)
        await exchange.reply(200, CONTENT)

    async def _run(self, call, payload):
        ticket = call.arguments["ticket"]
        self.runs[ticket] += 1
        await trio.sleep(CLIENT_SECONDS if call.params["name"] == "slow" else self.rng.uniform(0, 0.02))
        if self.is_faulty and self.rng.random() < 0.02:  # The tool has run, and its reply is lost.
            self.counts["cuts"] += 1
            self.gateway.drop_connections()
        return payload | {"name": f"{ticket}.pdf"}

    async def _question(self, call):
        answer = await call.ask("elicitation/create", {"message": "Which?"})
        return await self._run(call, {"action": answer.get("action")})

    def _chunk(self, call):
        start = call.arguments["start_byte"]
        return {"chunk_start_byte": start, "content": b64(CONTENT[start : start + call.arguments["chunk_size"]])}

    async def _intercept(self, exchange):
        if self.is_faulty and exchange.json.get("method") == "tools/call" and self.rng.random() < 0.03:
            self.counts["429s"] += 1
            await exchange.reply(429, b"Slow down", {"Retry-After": "0.05"})
            return True
        return await self._check_token(exchange)

    async def _approve_every_tab(self):
        for number in itertools.count():
            while len(self.world.tabs) <= number:
                await trio.sleep(0.2)
            self.counts["sign-ins"] += 1
            with contextlib.suppress(Exception):  # Its bridge may have been killed.
                await fetch(self.world.tabs[number])

    async def work_until(self, deadline):
        while trio.current_time() < deadline:
            [kind] = self.rng.choices(list(KINDS), KINDS.values())
            await self.call(kind, is_cancelled=self.rng.random() < 0.08)
            await trio.sleep(self.rng.uniform(0, 0.4))

    async def call(self, kind, is_cancelled=False, may_fail=True):
        client, ticket, has_succeeded = self.client, next(self.tickets), True
        arguments = {"ticket": ticket} | ({"file_path": str(self.source)} if kind == "upload" else {})
        params = {"name": TOOLS.get(kind, kind), "arguments": arguments}
        request_id = await client.begin("tools/call", **params)
        if is_cancelled:
            await trio.sleep(self.rng.uniform(0, 0.05))
            await client.send(method="notifications/cancelled", params={"requestId": request_id})
            self.counts["cancelled"] += 1
            return
        reply = await client.reply_to(request_id)
        while (result := reply.get("result", {})).get("resultType") == "input_required" or WAITING.search(str(result)):
            if result.get("resultType") != "input_required":
                self.counts["waits"] += 1
                params = {"name": "mcp_remote_wait", "arguments": json.loads(WAITING.search(str(result))[0])}
                reply = await client.reply_to(await client.begin("tools/call", **params))
                continue
            if self._walks_away_from(reply["result"]["inputRequests"].values()):
                self.counts["abandoned"] += 1
                return
            answers = dict.fromkeys(reply["result"]["inputRequests"], client.answer(None))
            retry = {"inputResponses": answers, "requestState": reply["result"]["requestState"]}
            reply = await client.reply_to(await client.begin("tools/call", **params | retry))
        if "is still downloading" in str(result):
            self.counts["promised"] += 1
            has_succeeded = await self._wait_for_file(
                Path(
                    result["structuredContent"].get("download_url_local_path") or result["structuredContent"]["content"]
                )
            )
        has_succeeded = has_succeeded and self._check(kind, ticket, reply)
        assert has_succeeded or may_fail, f"A call failed with no fault to explain it: {reply}"
        self.counts[kind if has_succeeded else "failed"] += 1

    async def _wait_for_file(self, path):
        """Return whether a promised file came."""
        params = {"name": "mcp_remote_read_file", "arguments": {"path": str(path)}}
        while "still downloading" in str(await self.client.reply_to(await self.client.begin("tools/call", **params))):
            pass
        return path.exists()

    def _walks_away_from(self, questions):
        """A stateless client need not answer. But on a pipe the gateway's question may be another call's."""
        is_its_own = self.transport in ("json", "sse") or all(q["method"] == "roots/list" for q in questions)
        return self.is_faulty and is_its_own and self.rng.random() < 0.1

    def _check(self, kind, ticket, reply):
        """Whether the call succeeded. A failure is allowed, but not a wrong answer."""
        if "error" in reply:
            message = reply["error"]["message"]
            assert "unexpected" not in message, message
            assert "may have run" in message or not self.runs[ticket], f"The tool ran, and it said: {message}"
            return False
        result = reply["result"]
        payload = result.get("structuredContent", {})
        if result.get("isError") or "download_url_download_error" in payload:
            assert "did not run" not in text_of(result) or not self.runs[ticket], text_of(result)
            return False
        assert payload["name"] == f"{ticket}.pdf", f"Call {ticket} got another's answer: {payload}"
        assert self.runs[ticket] == 1, f"Call {ticket} ran {self.runs[ticket]} times"
        if kind == "upload":
            assert payload["got"] == hashlib.sha256(CONTENT).hexdigest()
        elif kind in ("embedded", "url", "late", "chunks"):
            saved = Path(payload.get("download_url_local_path") or payload["content"])
            assert saved.read_bytes() == CONTENT, f"{saved} has the wrong bytes"
            saved.unlink()
        return kind != "question" or payload["action"] == "accept"

    async def disturb_until(self, deadline):
        faults = {
            "cuts": self.gateway.drop_connections,
            "lost sessions": self.gateway.sessions.clear,
            "revoked tokens": self.authority.access.clear,
        }
        self.is_faulty = True
        # Each fault comes once in every turn, so that even a short run has them all.
        while trio.current_time() < deadline:
            for name in self.rng.sample([*faults, "kills"], k=len(faults) + 1):
                await trio.sleep_until(min(deadline, trio.current_time() + self.rng.uniform(1, 9)))
                self.counts[name] += 1
                if name == "kills":
                    await self._kill_a_second_bridge()
                else:
                    faults[name]()
                self._forget_traffic()
        self.is_faulty = False

    async def _kill_a_second_bridge(self):
        """It shares the tokens and the download folder, and dies in the middle of its work."""
        victim = await self.world.start(self.gateway.url, era=self.client_era)
        await victim.reply_to(await victim.begin_opening())
        await victim.send(method="notifications/initialized")
        await victim.begin("tools/call", name=TOOLS["chunks"], arguments={"ticket": next(self.tickets)})
        await trio.sleep(self.rng.uniform(0, 0.2))
        victim.process.kill()
        await victim.exit_status()
        await victim.process.stdin.aclose()

    def _forget_traffic(self):
        """The test gateway and client keep all that they see."""
        gateway, client = self.gateway, self.client
        for record in (gateway.messages, gateway.seen, gateway.cancelled, self.authority.seen):
            record.clear()
        for record in (client.lines, client.messages, client.questions):
            record.clear()

    async def watch_memory_until(self, deadline):
        pace = random.Random(self.name)
        while trio.current_time() < deadline:
            kib = int(re.search(r"VmRSS:\s*(\d+)", self.client.proc("status").read_text())[1])
            self.rss.append((trio.current_time() - self.started, kib / 1024))
            # A fixed pace would fall in step with the bridge's trims, and see only the peaks or the troughs.
            await trio.sleep(pace.expovariate(RSS_READINGS_A_SECOND))

    async def idle_descriptors(self):
        """After a call of each kind, all of which must now succeed."""
        for kind in KINDS:
            await self.call(kind, may_fail=False)
        for _ in range(QUIET_TRIES):
            self._forget_traffic()
            await trio.sleep(QUIET_SECONDS)
            # Up to three are kept warm for minutes. One that has leaked stays open in the bridge even so.
            self.gateway.drop_idle_connections()
            await trio.sleep(NOTICE_SECONDS)
            # The bridge may renew a cut subscription only now, which opens a connection.
            if not self.gateway.seen and not self.authority.seen:
                break
        return sorted(os.readlink(link) for link in self.client.proc("fd").iterdir())

    async def _wait_for_recovery(self):
        """If the last fault revoked a token that was just issued, the bridge pauses before it asks for another."""
        give_up = trio.current_time() + RECOVERY_SECONDS
        successes = self.counts["echo"]
        while self.counts["echo"] == successes:
            await self.call("echo", may_fail=trio.current_time() < give_up)
            await trio.sleep(0.5)

    async def soak(self, seconds):
        self.descriptors = [await self.idle_descriptors()]
        self.started = trio.current_time()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self.disturb_until, self.started + seconds)
            nursery.start_soon(self.watch_memory_until, self.started + seconds)
            for _ in range(2):
                nursery.start_soon(self.work_until, self.started + seconds)
        self.gateway.drop_connections()  # The streams of abandoned calls, which would wait ten minutes.
        await trio.sleep(NOTICE_SECONDS)
        await self._wait_for_recovery()
        self.descriptors.append(await self.idle_descriptors())

        assert max(self.runs.values()) == 1, "A tool ran twice"
        assert self.client.most_replies_to_one_request == 1, "A call was answered twice"
        # The next bridge clears up after the last one that was killed.
        await self.world.connect(self.gateway, era=self.client_era)
        await eventually(lambda: not list(self.world.downloads.glob(".*.part")))
        assert set(self.world.saved().values()) <= {CONTENT}, "A cancelled call left a wrong file"

    def rss_before(self, second):
        """The mean over a minute. RSS swings by a large message's size, and a median would jump between the two."""
        return statistics.mean(mib for at, mib in self.rss if second - 60 <= at <= second)

    def report(self, seconds):
        """Returns whether memory and descriptors held."""
        warm_up = min(WARM_UP_SECONDS, seconds)
        first, last = self.rss_before(warm_up), self.rss_before(seconds)
        minutes = [self.rss_before(second) for second in [*range(warm_up, seconds, 60), seconds]]
        highest = max(minutes)
        calls = sum(self.counts[name] for name in (*KINDS, "failed", "cancelled", "abandoned"))
        before, after = self.descriptors
        memory = [f"{mib:.1f}" for mib in (first, highest, last)]
        cells = [self.name, calls, self.counts["failed"], *memory, len(before), len(after)]
        print("| " + " | ".join(map(str, cells)) + " |")
        if highest - first > MAX_GROWTH_MIB:
            print("MiB in each minute:", *(f"{mib:.1f}" for mib in minutes), file=sys.stderr)
        if len(after) > len(before):
            print(f"Open at first: {before}\nOpen at the end: {after}", file=sys.stderr)
        return highest - first <= MAX_GROWTH_MIB and len(after) <= len(before)


async def run_lane(lane, tls, seconds):
    try:
        await lane.start(tls)
        await lane.soak(seconds)
    except Exception as error:
        error.add_note(f"In the lane: {lane.name}")
        raise


async def soak(seconds, seed, folder):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(trust := str(folder / "ca.pem"))
    lanes = []
    async with trio.open_nursery() as servers:
        try:
            for number, (transport, era) in enumerate(itertools.product(TRANSPORTS, ERAS)):
                (home := folder / str(number) / "home").mkdir(parents=True)
                world = World(home, servers)
                world.env |= {"SSL_CERT_FILE": trust, "MCP_REMOTE_DOWNLOAD_HOSTS": "127.0.0.1"}
                world.env["MCP_REMOTE_CLIENT_CALL_SECONDS"] = str(CLIENT_SECONDS)
                # Each transport meets both eras of gateway, and all four pairings occur.
                lanes.append(Lane(world, transport, era, ERAS[(number // 2 + seed) % 2], seed))
            async with trio.open_nursery() as running:
                for lane in lanes:
                    running.start_soon(run_lane, lane, tls, seconds)
        finally:
            for lane in lanes:
                await lane.world.close()
            servers.cancel_scope.cancel()

    print("| Lane | Calls | Failed | MiB in minute 5 | In the highest | In the last | Idle descriptors | At the end |")
    print("|---" * 8 + "|")
    has_held = [lane.report(seconds) for lane in lanes]
    print("\nIn all:", dict(sum((lane.counts for lane in lanes), collections.Counter())))
    return 0 if all(has_held) else 1


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--seconds", type=int, default=1800, help="default: 1800")
    parser.add_argument("--seed", type=int, default=0, help="default: 0")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="bridge-soak-") as folder:
        return trio.run(soak, options.seconds, options.seed, Path(folder))


if __name__ == "__main__":
    sys.exit(main())
