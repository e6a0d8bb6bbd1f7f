"""What is timed. Each `once` does the work one time, checks it, and returns the seconds it took."""

import base64
import contextlib
import dataclasses
import hashlib
import http.client
import itertools
import json
import os
import socket
import statistics
import subprocess
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from . import documents, rows
from .child import Failed
from .entrants import OURS
from .relay import ROUND_TRIP
from .rig import Rig, verify, verify_and_remove

MIB = 2**20
RAISED_CAPS = {"ARCADE_MAX_FILE_BYTES": "3 GiB", "ARCADE_MAX_DOWNLOAD_BYTES": "3 GiB"}
TRUSTING = {"MCP_REMOTE_DOWNLOAD_HOSTS": "127.0.0.1"}
COMMANDS = (
    "--help",
    "tools FEW",
    "tools MANY",
    "call FEW echo text=hello",
    "call MANY echo text=hello",
    "doctor FEW",
    "install cursor FEW",
    "list",
    "status",
    "history",
)


@dataclasses.dataclass(frozen=True)
class Workload:
    name: str
    once: Callable
    path: str = "/json"
    # "plain" or "tls" on loopback, or "far": with TLS, behind the relay.
    place: str = "plain"
    with_peers: bool = False
    # Other programs that do the same transfer, by name. Each takes the rig and the server's root.
    floors: dict = dataclasses.field(default_factory=dict)
    env: dict = dataclasses.field(default_factory=dict)
    most_rounds: int = 1000
    # `once` then makes all the calls, and returns all that it found.
    is_a_series: bool = False


@dataclasses.dataclass(frozen=True)
class Turn:
    rig: object
    entrant: object
    child: object
    root: str


def repeat(times):
    """Up to that many times, or for about a second."""
    stop = time.perf_counter() + 1
    return itertools.takewhile(lambda _: time.perf_counter() < stop, range(times))


def start_up(turn, path="/json"):
    started = time.perf_counter()
    with contextlib.closing(turn.rig.start(turn.entrant, turn.root + path, {})) as child:
        child.open().ask("tools/list")
        return time.perf_counter() - started


def small_call(turn):
    timings = [turn.child.timed(turn.child.call_line("echo", text="hello")) for _ in repeat(500)]
    if any(result["structuredContent"] != {"text": "hello"} for _, result in timings):
        raise Failed("wrong echo")
    return statistics.median(seconds for seconds, _ in timings)


def many_calls(turn):
    timings = []
    for _ in repeat(20):
        lines = b"".join(turn.child.call_line("echo", text=str(number)) for number in range(64))
        started = time.perf_counter()
        turn.child.write(lines)
        replies = [turn.child.read() for _ in range(64)]
        timings.append(time.perf_counter() - started)
        if len({turn.child.result(reply)["structuredContent"]["text"] for reply in replies}) != 64:
            raise Failed("wrong echo")
    return statistics.median(timings)


def after_pauses(pauses, turn):
    """A call that fails is counted as lost."""
    found, series = {"seconds": [], "lost": 0}, os.urandom(4).hex()
    turn.child.timed(turn.child.call_line("echo"))
    for number, pause in enumerate(pauses):
        time.sleep(pause)
        try:
            seconds, result = turn.child.timed(turn.child.call_line("count_runs", ticket=f"{series}{number}"))
        except Failed:
            found["lost"] += 1
            result = turn.child.timed(turn.child.call_line("count_runs", ticket=f"{series}{number} after"))[1]
        else:
            found["seconds"].append(seconds)
        if result["structuredContent"]["most"] > 1:
            raise Failed("a tool ran twice")
    return found


def crossing(closes_at, calls):
    """Pauses after which a request would meet the server's close on its way."""
    return [closes_at - ROUND_TRIP * (number + 0.5) / calls for number in range(calls)]


# A transfer gives the request to send, and the check of its structured content, or else of its result.


def catalog(count, turn):
    def check(result):
        if len(result["tools"]) < count:
            raise Failed("it hides the tools")

    return turn.child.line("tools/list"), check


def in_rows(size, shape, turn):
    def check(payload):
        if "mcp_remote_saved_files" in payload:
            saved = Path(payload["mcp_remote_saved_files"][0]["path"])
            payload = json.loads(saved.read_bytes())
            saved.unlink()
        if payload != rows.table(size, shape):
            raise Failed("the rows differ")

    return turn.child.call_line("get_orders", size=size, shape=shape), check


def in_result(size, turn):
    def check(payload):
        if len(payload["content"]) < 1000:
            verify_and_remove(payload["content"], size)
        else:
            verify(hashlib.sha256(base64.b64decode(payload["content"])).hexdigest(), size)

    return turn.child.call_line("get_file", size=size), check


def in_chunks(size, delay_ms, turn):
    line = turn.child.call_line("GoogleDrive_DownloadFile", file_path_or_id=f"{size}:{delay_ms}")
    return line, lambda payload: verify_and_remove(payload["content"], size)


def in_pages(size, turn):
    line = turn.child.call_line("MicrosoftOnedrive_DownloadFile", item_id=str(size))
    return line, lambda payload: verify_and_remove(payload["content"], size)


def from_url(size, turn, place=None):
    line = turn.child.call_line("export", url=f"{turn.rig.roots.get(place, turn.root)}/file/{size}")
    return line, lambda payload: verify_and_remove(payload["download_url_local_path"], size)


def upload(size, turn):
    def check(payload):
        with contextlib.closing(
            http.client.HTTPSConnection(turn.rig.roots["tls"][8:], context=turn.rig.trusting)
            if turn.root.startswith("https")
            else http.client.HTTPConnection(turn.root[7:])
        ) as gateway:
            gateway.request("GET", "/last-upload")
            verify(gateway.getresponse().read().decode(), size)

    source = turn.rig.source(size)
    if turn.entrant is OURS:
        return turn.child.call_line("put_file", file_content_path=str(source)), check
    return turn.child.call_line("put_file", file_content_base64=base64.b64encode(source.read_bytes()).decode()), check


def to_a_target(size, turn):
    """The gateway refuses a PUT of other bytes, and the call then fails."""
    line = turn.child.call_line("save", file_path=str(turn.rig.source(size)), url=f"{turn.root}/staged")
    return line, lambda payload: None


def to_an_upload_url(size, turn):
    place = {"scheme": turn.root.partition(":")[0], "port": int(turn.root.rpartition(":")[2])}
    return turn.child.call_line("get_upload_url", file_path=str(turn.rig.source(size)), **place), lambda payload: None


def from_a_target(size, turn):
    line = turn.child.call_line("export", url=f"{turn.root}/file/{size}", size=size)
    return line, lambda payload: verify_and_remove(payload["mcp_remote_saved_files"][0]["path"], size)


def curl_get(size):
    return {"curl": lambda rig, root: rig.curl(f"{root}/file/{size}", size)}


def curl_put(size):
    return {"curl": lambda rig, root: rig.curl_put(f"{root}/staged", size)}


def timed(transfer, *arguments, pause=0):
    def once(turn):
        line, check = transfer(*arguments, turn)
        seconds, result = turn.child.timed(line, pause)
        check(result.get("structuredContent", result))
        return seconds

    return once


def small_calls_during(transfer, *arguments):
    """The 99th percentile of at least 200 small calls, made one after another while transfers run."""

    def once(turn):
        child, timings = turn.child, []
        while len(timings) < 200:
            line, check = transfer(*arguments, turn)
            child.write(line)
            finished = None
            while finished is None:
                started = time.perf_counter()
                child.write(child.call_line("echo", text="small call"))
                while b'"small call"' not in (reply := child.read())[-1] + b"".join(reply[:2])[:300]:
                    finished = reply  # Parsing it now would count against the small call.
                timings.append(time.perf_counter() - started)
            result = child.result(finished)
            check(result.get("structuredContent", result))
        return statistics.quantiles(timings, n=100, method="inclusive")[98]

    return once


def reading(name, arguments, turn):
    """Read a file that has just been saved, so that no pages of it are kept."""
    saved = turn.child.timed(turn.child.call_line("export", url=f"{turn.root}/document/{name}", name=name))[1]
    path = saved["structuredContent"]["download_url_local_path"]
    seconds, result = turn.child.timed(turn.child.call_line("mcp_remote_read_file", path=path, **arguments))
    Path(path).unlink()
    if ("1 match" if arguments else "page 1 of") not in result["content"][0]["text"]:
        raise Failed("the reading is wrong")
    return seconds


def hosted(size, turn):
    _, result = turn.child.timed(turn.child.call_line("GoogleDrive_UploadFile", source_url=str(turn.rig.source(size))))
    return turn.rig.curl(result["structuredContent"]["source_url"], size)


def command(words, turn):
    """The capitals stand for gateways with few tools and with many."""
    urls = {"FEW": f"{turn.root}/json", "MANY": f"{turn.root}/catalog/8000"}
    started = time.perf_counter()
    done = subprocess.run(
        [OURS.executable, *(urls.get(word, word) for word in words.split())],
        env=turn.rig.env,
        capture_output=True,
        cwd=turn.rig.folder,
    )
    if done.returncode:
        raise Failed(done.stderr.decode()[-120:])
    return time.perf_counter() - started


def workloads(quick):
    """Sizes up to 20 MiB in a result and 240 MiB otherwise run with default settings."""
    inline, large = (2, 12) if quick else (20, 240)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    hosting = RAISED_CAPS | {"ARCADE_PUBLIC_UPLOAD_BASE": f"http://127.0.0.1:{port}", "ARCADE_UPLOAD_PORT": port}
    shared = partial(Workload, with_peers=True)
    series = partial(shared, place="far", is_a_series=True)
    pauses = (0.1, 0.2) if quick else (7, 1, 30, 3, 60, 15, 5, 45, 2)
    yield series("far: a call after 1 to 60 s", partial(after_pauses, pauses), "/idle/75")
    for closes_at, calls in [(2, 1)] if quick else [(2, 12), (5, 12)]:
        calling = partial(after_pauses, crossing(closes_at, calls))
        yield series(f"far: a call as the server closes at {closes_at} s", calling, f"/idle/{closes_at}")
    far = 24 if quick else large
    floors = curl_get(far * MIB) | {"aria2c": lambda rig, root: rig.aria2c(f"{root}/file/{far * MIB}", far * MIB)}
    yield Workload(f"far: {far} MiB from a URL", timed(from_url, far * MIB), place="far", floors=floors, most_rounds=3)
    afar = partial(Workload, place="far", most_rounds=3)
    yield afar(f"far: {far} MiB in Drive's chunks", timed(in_chunks, far * MIB, 0))
    yield afar(f"far: {far} MiB in OneDrive's pages", timed(in_pages, far * MIB))
    yield afar(f"far: {inline} MiB upload", timed(upload, inline * MIB), with_peers=True)
    yield shared("start to first tools/list", start_up)
    yield shared("start to first tools/list of 500", partial(start_up, path="/catalog/500"))
    yield shared("one small call", small_call)
    yield shared("one small call, SSE", small_call, "/sse")
    yield shared("64 calls at once", many_calls)
    yield Workload("one small call, through a dispatcher", small_call, "/hidden")
    for count in (500, 8000):
        yield shared(f"tools/list of {count:,}", timed(catalog, count), f"/catalog/{count}")
    tables = (1,) if quick else (5, 50)
    for size, shape in itertools.product(tables, rows.SHAPES):
        yield shared(f"{size} MB of rows: {shape}", timed(in_rows, size * 10**6, shape))
    yield shared(f"{inline} MiB in a result", timed(in_result, inline * MIB))
    yield shared(f"{inline} MiB in a result, SSE", timed(in_result, inline * MIB), "/sse")
    yield shared(f"{inline} MiB in a result, TLS", timed(in_result, inline * MIB), place="tls")
    yield shared(f"{inline} MiB upload", timed(upload, inline * MIB))
    slowly = timed(in_result, inline * MIB, pause=0.001)
    yield Workload(f"{inline} MiB relayed to a slow reader", slowly, env={"ARCADE_DOWNLOAD_MATERIALIZE": "off"})
    for delay in (0, 20, 100):
        yield Workload(f"{large} MiB in chunks, {delay} ms each", timed(in_chunks, large * MIB, delay))
    yield Workload(
        f"{large} MiB in chunks, 0 ms each, through a dispatcher", timed(in_chunks, large * MIB, 0), "/hidden"
    )
    yield Workload(f"{inline} MiB in a result, through a dispatcher", timed(in_result, inline * MIB), "/hidden")
    yield Workload(f"{large} MiB in pages", timed(in_pages, large * MIB))
    yield Workload(f"{large} MiB from a URL", timed(from_url, large * MIB), floors=curl_get(large * MIB))
    yield Workload(
        f"{large} MiB from a URL, TLS", timed(from_url, large * MIB), place="tls", floors=curl_get(large * MIB)
    )
    yield Workload(
        f"{large} MiB from the upload host", partial(hosted, large * MIB), floors=curl_get(large * MIB), env=hosting
    )
    huge = 12 if quick else 1024
    targets = partial(Workload, path="/files", env=RAISED_CAPS | TRUSTING)
    for suffix, place in (("", "plain"), (", TLS", "tls")):
        up, down = timed(to_a_target, huge * MIB), timed(from_a_target, huge * MIB)
        yield targets(f"{huge} MiB up by the files extension{suffix}", up, place=place, floors=curl_put(huge * MIB))
        yield targets(f"{huge} MiB down by the files extension{suffix}", down, place=place, floors=curl_get(huge * MIB))
    for size in (1, huge):
        up, floors = timed(to_an_upload_url, size * MIB), curl_put(size * MIB)
        yield Workload(f"{size} MiB to an upload URL", up, floors=floors, env=RAISED_CAPS | TRUSTING)
    for kind, count, unit in (
        ("pdf", 300, "PDF pages"),
        ("xlsx", 100_000, "rows of a workbook"),
        ("json", 5, "MB of JSON"),
    ):
        for scale in (0.1,) if quick else (0.1, 1, 10):
            name, what = f"{scale}.{kind}", f"{count * scale:,.7g} {unit}"
            converting = {"markitdown": partial(Rig.markitdown, name=name)} if scale == 1 else {}
            finding = partial(reading, name, {"find": documents.FACT})
            yield Workload(f"reader: find in {what}", finding, floors=converting, most_rounds=3)
            if scale == 1:
                yield Workload(f"reader: page 1 of {what}", partial(reading, name, {}), most_rounds=3)
    for words in COMMANDS:
        yield Workload(f"command: {words}", partial(command, words))
    yield Workload("small call p99 during a result", small_calls_during(in_result, inline * MIB))
    yield Workload("small call p99 during an upload", small_calls_during(upload, inline * MIB))
    yield Workload("small call p99 during chunks", small_calls_during(in_chunks, large * MIB, 0))
    yield Workload("small call p99 during a URL", small_calls_during(from_url, large * MIB))
    during_far = small_calls_during(partial(from_url, place="far"), far * MIB)
    yield Workload("small call p99 during a far URL", during_far, place="tls", most_rounds=3, env=TRUSTING)
    yield Workload("small call p99 during tools/list", small_calls_during(catalog, 8000), "/catalog/8000")
    for size in tables:
        yield Workload(f"small call p99 during {size} MB of rows", small_calls_during(in_rows, size * 10**6, "orders"))
    for size in () if quick else (1, 25, 200):
        caps = RAISED_CAPS if size > 25 else {}
        yield Workload(f"{size} MiB in a result", timed(in_result, size * MIB), env=caps)
        yield Workload(f"{size} MiB upload", timed(upload, size * MIB), env=caps)
    for size in () if quick else (1, 20, 2560):
        yield Workload(f"{size} MiB in chunks, 0 ms each", timed(in_chunks, size * MIB, 0), env=RAISED_CAPS)
        yield Workload(
            f"{size} MiB from a URL", timed(from_url, size * MIB), floors=curl_get(size * MIB), env=RAISED_CAPS
        )
