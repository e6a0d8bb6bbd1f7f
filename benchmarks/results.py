"""Checks what is saved from labelled tool results, through the running bridge.

Usage: python -m benchmarks.results CASES.json...

Each case has a `tool` and a `payload` or a whole `result`, in which {{B64:x}}, {{B64URL:x}}, {{URL:x}}
and "{{SIZE:x}}" stand for a fixture. `save` lists the files that it must produce, at once or when the
reader is given one of its links. `keep` says that
its picture must stay `visible`, or its text `readable`. With neither, it must pass unchanged.
"""

import base64
import json
import random
import re
import sys
import tempfile
from pathlib import Path

import trio

from tests.support import samples
from tests.support.client import text_of
from tests.support.gateway import arcade_result
from tests.support.world import World

FIXTURES = {
    "png": ("image/png", samples.picture(32, 32)),
    "tiny": ("image/png", samples.picture(1, 1)),
    "bigpng": ("image/png", samples.picture(520, 520)),
    "pdf": ("application/pdf", samples.pdf(*["A page of the report"] * 12)),
    "xlsx": ("application/octet-stream", samples.workbook(Budget=[["Pears", 12]])),
    "zip": ("application/zip", samples.archive(data=random.Random(0).randbytes(3000))),
    "bin": ("application/octet-stream", random.Random(1).randbytes(3000)),
    "mp3": ("audio/mpeg", b"\xff\xfb\x90\x64" + random.Random(2).randbytes(3000)),
    "txt": ("text/plain", b"The job failed at step three. Try it again later.\n" * 4),
    "json": ("application/json", b'{"retries": 3, "region": "north"}'),
    "csv": ("text/csv", b"".join(b"%d,pears,12\n" % number for number in range(14_000))),
    "html": ("text/html", b"<!doctype html><title>Sign in</title>"),
}


def with_fixtures(value, root):
    def fill(found):
        form, content = found[1], FIXTURES.get(found[2], (None, b""))[1]
        forms = {"B64": base64.b64encode(content).decode(), "B64URL": base64.urlsafe_b64encode(content).decode()}
        return forms.get(form, f"{root}/files/{found[2]}")

    source = json.dumps(value).replace("{{ORIGIN}}", root)
    source = re.sub(r'"\{\{SIZE:(\w+)\}\}"', lambda found: str(len(FIXTURES[found[1]][1])), source)
    return json.loads(re.sub(r"\{\{(B64|B64URL|URL):(\w+)\}\}", fill, source))


def result_for(case, root):
    if "result" in case:
        return with_fixtures(case["result"], root)
    result = arcade_result(with_fixtures(case["payload"], root))
    return {"content": result["content"]} if case.get("wrap") == "text" else result


def fault_in(case, sent, got, saved, fetched, was_on_demand):
    """What is wrong with the bridge's result, or None."""
    whole = json.dumps(got)
    if case["save"]:
        if sorted(saved.values()) != sorted(FIXTURES[file["bytes"]][1] for file in case["save"]):
            return f"saved {[path.name for path in saved]}"
        for file in case["save"]:
            if not was_on_demand and not any(path.name.endswith(file.get("name_hint", "")) for path in saved):
                return f"named {[path.name for path in saved]}"
            if samples.b64(FIXTURES[file["bytes"]][1])[:-4] in whole:
                return "the base64 is still there"
        listed = [entry["path"] for entry in got.get("structuredContent", {}).get("mcp_remote_saved_files", [])]
        for path in map(str, () if was_on_demand else saved):
            if path not in text_of(got) or ("structuredContent" in sent and path not in listed):
                return "a copy does not tell of the file"
        return None
    if case.get("keep") == "visible":
        pictures = [block for block in sent["content"] if block["type"] != "text"]
        return None if all(block in got["content"] for block in pictures) else "the picture is gone"
    if case.get("keep") == "readable":
        [name] = set(re.findall(r"B64:(\w+)", json.dumps(case)))
        return None if FIXTURES[name][1].decode() in text_of(got) else "the text is gone"
    return None if got == sent and not saved and not fetched else f"changed, fetching {fetched}"


async def run_cases(world, cases):
    """Returns each case with its fault, if it has one."""
    gateway, fetched = await world.gateway(), []

    async def serve_fixture(exchange):
        if exchange.path.startswith("/files/"):
            fetched.append(name := exchange.path.removeprefix("/files/"))
            media_type, content = FIXTURES.get(name, ("text/plain", b""))
            await exchange.reply(200 if content else 401, content, {"Content-Type": media_type})
        return exchange.finished

    gateway.intercept = serve_fixture
    client = await world.connect(gateway)
    faults = []
    for case in cases:
        sent = result_for(case, gateway.root)
        gateway.listed.clear()
        gateway.add_tool(case["tool"], lambda call, sent=sent: sent, raw=True, _meta=case.get("meta", {}))
        await client.tools()
        if "method" in case:
            gateway.methods[case["method"]] = lambda call, sent=sent: sent
            got = await client.request(case["method"], uri="x://a")
        else:
            got = await client.call(case["tool"], **case.get("arguments", {}))
        was_on_demand = len(world.saved()) < len(case["save"])
        wanted = [f"{gateway.root}/files/{file['bytes']}" for file in case["save"]] if was_on_demand else []
        for start in wanted:
            for link in re.findall(rf"{start}(?:[/?][^\s\"\\)<>]*)?", json.dumps(got))[:1]:
                await client.call("mcp_remote_read_file", path=link)
        saved = {path: path.read_bytes() for path in world.downloads.glob("*") if path.is_file()}
        faults.append(
            (case | {"was_on_demand": was_on_demand}, fault_in(case, sent, got, saved, list(fetched), was_on_demand))
        )
        fetched.clear()
        for path in saved:
            path.unlink()
    return faults


async def main(paths):
    wrong = 0
    for path in paths:
        with tempfile.TemporaryDirectory() as folder:
            (home := Path(folder, "home")).mkdir()
            async with trio.open_nursery() as nursery:
                world = World(home, nursery)
                try:
                    faults = await run_cases(world, json.loads(path.read_text()))
                finally:
                    await world.close()
                    nursery.cancel_scope.cancel()
        judged = [(case, fault) for case, fault in faults if not case.get("optional")]
        for case, fault in judged:
            if fault:
                wrong += 1
                print(f"{case['id']}: {fault}")
        to_save = [fault for case, fault in judged if case["save"]]
        to_keep = [fault for case, fault in judged if not case["save"]]
        on_demand = sum(case["was_on_demand"] and not fault for case, fault in judged)
        print(
            f"{path.name}: {to_save.count(None)} of {len(to_save)} saved, {on_demand} of them by the reader; ", end=""
        )
        print(f"{to_keep.count(None)} of {len(to_keep)} others hold; {len(faults) - len(judged)} may go either way")
    return wrong


if __name__ == "__main__":
    sys.exit(bool(trio.run(main, list(map(Path, sys.argv[1:])))))
