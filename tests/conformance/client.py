"""The "client" that the MCP conformance suite runs: a stdio host in front of a bridge.

It speaks only JSON-RPC on stdio; all HTTP and OAuth are the bridge's work.

  BRIDGE_BIN  the bridge's executable (default: found on PATH)
  STDIO_ERA   "handshake" plays a 2025 host even against a 2026 server

It prints one line: "ok", or why the host did not get what it should have.
"""

import contextlib
import hashlib
import itertools
import json
import os
import queue
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

Json = dict[str, Any]

DEADLINE_SECONDS = 20
HANDSHAKE, STATELESS = "2025-11-25", "2026-07-28"
UNSUPPORTED_VERSION, METHOD_NOT_FOUND = -32022, -32601
INFO = {"name": "bridge-conformance", "version": "1.0.0"}
CAPABILITIES: Json = {"elicitation": {"form": {}}, "roots": {}, "sampling": {}}
# Only an identifier. It is passed in auth/basic-cimd alone, where nobody fetches it.
METADATA_URL = "https://conformance-test.local/client-metadata.json"
# Here the right outcome is an error (or an exit), not a result and not silence.
MUST_REFUSE = {
    "auth/scope-retry-limit",
    "auth/resource-mismatch",
    "auth/metadata-issuer-mismatch",
    "auth/iss-supported-missing",
    "auth/iss-wrong-issuer",
    "auth/iss-unexpected",
    "auth/iss-normalized",
}


class Failure(Exception):
    """The bridge did not give the host what it should have."""


class Refusal(Failure):
    """The bridge answered with an error, or exited."""


def launch(url: str, scenario: str, version: str, context: Json, home: Path) -> tuple[list[str], dict[str, str]]:
    """Return the bridge's command line and its whole environment."""
    browser = home / "xdg-open"
    command = shlex.join([sys.executable, str(Path(__file__).resolve().with_name("browser.py"))])
    browser.write_text(f'#!/bin/sh\nexec {command} "$1"\n')
    browser.chmod(0o700)
    env = {
        "PATH": f"{home}{os.pathsep}{os.environ['PATH']}",
        "HOME": str(home),
        "TMPDIR": str(home),
        "BROWSER": str(browser),
        "BROWSER_LOG": str(home / "browser.log"),
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    client = {key: context[key] for key in ("client_id", "client_secret") if key in context}
    cimd = ["--client-metadata-url", METADATA_URL] if scenario == "auth/basic-cimd" else []
    machine = scenario.startswith("auth/client-credentials")

    args = [url, *cimd]
    env |= {
        "ARCADE_MCP_REMOTE_DIR": str(home / "state"),
        "ARCADE_USE_KEYCHAIN": "0",
        "ARCADE_OAUTH_CALLBACK_PORT": port,
    }
    if client:
        args += ["--client-id", client["client_id"]]
    if "client_secret" in client:
        env["MCP_REMOTE_CLIENT_SECRET"] = client["client_secret"]
    if machine:
        args += ["--grant", "client-credentials"]

    def file_of(key: str) -> str:
        (home / key).write_text(context[key])
        return str(home / key)

    if "private_key_pem" in context:
        args += ["--client-key-file", file_of("private_key_pem")]
    if "valid_jwt" in context:
        args += ["--grant", "jwt-bearer", "--assertion-file", file_of("valid_jwt")]
    if "idp_id_token" in context:
        args += ["--grant", "enterprise", "--assertion-file", file_of("idp_id_token")]
        args += ["--idp-issuer", context["idp_issuer"], "--idp-client-id", context["idp_client_id"]]
    return [os.environ.get("BRIDGE_BIN") or "mcp-remote-trio", *args], env


def answer(question: Json) -> Json | None:
    """Answer a server's question as a user who accepts every default."""
    if question["method"] == "elicitation/create":
        fields = question["params"]["requestedSchema"]["properties"]
        return {"action": "accept", "content": {name: spec.get("default", True) for name, spec in fields.items()}}
    canned: dict[str, Json] = {"ping": {}, "roots/list": {"roots": []}}
    return canned.get(question["method"])


class Host:
    """A minimal MCP host for either era, with one request in flight at a time."""

    def __init__(self, command: list[str], env: dict[str, str], version: str) -> None:
        self.version = version
        self.deadline = time.monotonic() + DEADLINE_SECONDS
        self.ids = itertools.count(1)
        self.lines: queue.Queue[bytes | None] = queue.Queue()
        self.process = subprocess.Popen(
            command, env=env, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
        )
        threading.Thread(target=self.pump, daemon=True).start()

    def pump(self) -> None:
        for line in self.process.stdout or ():
            self.lines.put(line)
        self.lines.put(None)

    def send(self, **message: Any) -> None:
        assert self.process.stdin
        with contextlib.suppress(BrokenPipeError):  # exchange() reports the exit
            self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    def exchange(self, method: str, params: Json) -> Json:
        """Send one request and return its response, answering questions meanwhile."""
        request_id = next(self.ids)
        self.send(id=request_id, method=method, params=params)
        while True:
            try:
                line = self.lines.get(timeout=max(0, self.deadline - time.monotonic()))
            except queue.Empty:
                raise Failure(f"{method}: no answer in {DEADLINE_SECONDS} s") from None
            if line is None:
                raise Refusal(f"{method}: the bridge exited")
            try:
                message: Json = {**json.loads(line)}
            except (ValueError, TypeError):
                raise Failure(f"not JSON-RPC on stdout: {line[:80]!r}") from None
            if "method" not in message and message.get("id") == request_id:
                return message
            if "method" in message and "id" in message:
                if (result := answer(message)) is None:
                    self.send(id=message["id"], error={"code": METHOD_NOT_FOUND, "message": "Method not found"})
                else:
                    self.send(id=message["id"], result=result)

    def request(self, method: str, **params: Any) -> Json:
        if self.version >= STATELESS:
            meta = {"protocolVersion": self.version, "clientInfo": INFO, "clientCapabilities": CAPABILITIES}
            params["_meta"] = {f"io.modelcontextprotocol/{key}": value for key, value in meta.items()}
        response = self.exchange(method, params)
        error = response.get("error", {})
        if error.get("code") == UNSUPPORTED_VERSION and self.version in error.get("data", {}).get("supported", ()):
            response = self.exchange(method, params)
        result: Json | None = response.get("result")
        if result is None or result.get("isError"):
            raise Refusal(f"{method}: {json.dumps(response.get('error', result))[:200]}")
        return result

    def call(self, name: str, arguments: Json) -> Json:
        return self.request("tools/call", name=name, arguments=arguments)

    def tools(self) -> dict[str, Json]:
        return {tool["name"]: tool for tool in self.request("tools/list")["tools"]}

    def connect(self) -> None:
        if self.version >= STATELESS:
            self.request("server/discover")
        else:
            self.request("initialize", protocolVersion=self.version, clientInfo=INFO, capabilities=CAPABILITIES)
            self.send(method="notifications/initialized")

    def close(self) -> None:
        assert self.process.stdin
        self.process.stdin.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(2)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)  # the process group made in __init__
        self.process.wait()


def call_first_tool(host: Host, context: Json) -> None:
    name = next(iter(host.tools()))
    if not host.call(name, {"a": 2, "b": 3} if name == "add_numbers" else {})["content"]:
        raise Failure(f"{name}: empty result")


def standard_headers(host: Host, context: Json) -> None:
    call_first_tool(host, context)
    host.request("prompts/get", name=host.request("prompts/list")["prompts"][0]["name"])
    uri = host.request("resources/list")["resources"][0]["uri"]
    try:
        host.request("resources/read", uri=uri)
    except Refusal as refusal:  # the mock returns no contents, which a bridge may call an error
        print(f"tolerated: {refusal}", file=sys.stderr)


def custom_headers(host: Host, context: Json) -> None:
    host.tools()
    for call in context["toolCalls"]:
        host.call(call["name"], call["arguments"])


def invalid_tool_headers(host: Host, context: Json) -> None:
    """Call every listed tool: a stdio host ignores x-mcp-header, so the bridge must filter."""
    samples: Json = {"string": "x", "number": 1.5, "boolean": True, "object": {}, "array": [], "null": None}
    tools = host.tools()
    host.call("valid_tool", {"region": "x"})
    for name in sorted(tools.keys() - {"valid_tool"}):
        fields = tools[name]["inputSchema"]["properties"]
        with contextlib.suppress(Refusal):
            host.call(name, {field: samples[spec["type"]] for field, spec in fields.items()})


def request_state(host: Host, context: Json) -> None:
    host.tools()
    for name in ("test_mrtr_echo_state", "test_mrtr_no_state", "test_mrtr_no_result_type"):
        result = host.call(name, {})
        host.call("test_mrtr_unrelated", {})
        if result.get("resultType") == "input_required":
            answers = {key: answer(question) for key, question in result["inputRequests"].items()}
            state = {"requestState": result["requestState"]} if "requestState" in result else {}
            host.request("tools/call", name=name, arguments={}, inputResponses=answers, **state)


def echo_schema(host: Host, context: Json) -> None:
    host.call("json_schema_echo", {"schema": host.tools()["json_schema_2020_12_tool"]["inputSchema"]})


def load_skill(host: Host, context: Json) -> None:
    """Read a skill's other files only if its SKILL.md matches the listing."""
    skill = host.request("skills/list")["skills"][0]
    entry, *others = skill["resources"]
    body = host.request("resources/read", uri=entry["uri"])["contents"][0]["text"].encode()
    intact = (entry["size"], entry["digest"]) == (len(body), f"sha256:{hashlib.sha256(body).hexdigest()}")
    if intact and all(f"\n{key}: {value}\n".encode() in body for key, value in skill["frontmatter"].items()):
        for other in others:
            host.request("resources/read", uri=other["uri"])


SCRIPTS: dict[str, Callable[[Host, Json], object]] = {
    "initialize": lambda host, context: None,
    "request-metadata": lambda host, context: host.tools(),
    "json-schema-ref-no-deref": lambda host, context: host.tools()["lookup_user"],
    "json-schema-2020-12-preservation": echo_schema,
    "http-standard-headers": standard_headers,
    "http-custom-headers": custom_headers,
    "http-invalid-tool-headers": invalid_tool_headers,
    "sep-2322-client-request-state": request_state,
    "sep-2640-client-no-prefetch": lambda host, context: host.request("skills/list")["skills"],
    **{f"sep-2640-client-verify-{what}": load_skill for what in ("digest", "size", "frontmatter")},
}


def run(url: str, home: Path) -> None:
    scenario = os.environ["MCP_CONFORMANCE_SCENARIO"]
    version = os.environ["MCP_CONFORMANCE_PROTOCOL_VERSION"]
    context = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
    spoken = min(version, HANDSHAKE) if os.environ.get("STDIO_ERA") == "handshake" else version
    with contextlib.closing(Host(*launch(url, scenario, version, context, home), spoken)) as host:
        try:
            host.connect()
            SCRIPTS.get(scenario, call_first_tool)(host, context)
        except Refusal as refusal:
            if scenario not in MUST_REFUSE:
                raise
            print(f"refused, as it should: {refusal}", file=sys.stderr)
        else:
            if scenario in MUST_REFUSE:
                raise Failure("the bridge served a request that it should have refused")


def main(url: str) -> int:
    verdict = "ok"
    with tempfile.TemporaryDirectory(prefix="bridge-", ignore_cleanup_errors=True) as home:
        try:
            run(url, Path(home))
        except (Failure, OSError) as error:
            verdict = str(error)
        except (LookupError, TypeError, AttributeError) as error:
            verdict = f"an answer lacks what the server sent: {error!r}"
        with contextlib.suppress(FileNotFoundError):
            sys.stderr.write(Path(home, "browser.log").read_text())
    print(verdict)
    return int(verdict != "ok")


if __name__ == "__main__":
    sys.exit(main(sys.argv[-1]))
