"""Time this bridge beside its peers, near and far, checking the hash of every file that moves."""

import argparse
import contextlib
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from tqdm import tqdm

from . import report
from .child import Failed
from .entrants import FLOOR, MARKITDOWN, OURS, PEERS
from .rig import Rig
from .workloads import Turn, workloads


def measure(rig, workload, entrants, programs, rounds):
    """Entrants take turns, round by round, after one round that is not counted."""
    root = rig.roots[workload.place]
    row = {entrant.name: {"seconds": []} for entrant in entrants}
    with contextlib.ExitStack() as stack:
        turns = {}
        for entrant in entrants:
            child = stack.enter_context(contextlib.closing(rig.start(entrant, root + workload.path, workload.env)))
            turns[entrant.name] = Turn(rig, entrant, child, root)

        def take(step, name):
            try:
                if "failed" not in row[name]:
                    step(turns[name], row[name])
            except Failed as failure:
                row[name] = {"failed": str(failure)}

        def for_each(step):
            for name in turns:
                take(step, name)

        for_each(lambda turn, entry: turn.child.open())
        for_each(lambda turn, entry: turn.child.ask("tools/list"))
        time.sleep(0.5)
        for_each(lambda turn, entry: entry.update(idle_mib=turn.child.memory("VmRSS")))
        if workload.is_a_series:
            # It is nearly all waiting, so the entrants wait together.
            with ThreadPoolExecutor(len(turns)) as threads:
                list(threads.map(partial(take, lambda turn, entry: entry.update(workload.once(turn))), turns))
            return row
        for_each(lambda turn, entry: workload.once(turn))
        for _ in range(min(rounds, workload.most_rounds)):
            for_each(lambda turn, entry: entry["seconds"].append(workload.once(turn)))
            for program, floor in workload.floors.items():
                if program in programs:
                    row.setdefault(program, {"seconds": []})["seconds"].append(floor(rig, root))
        for_each(lambda turn, e: e.update(peak_mib=turn.child.memory("VmHWM"), reply_bytes=turn.child.last_reply_bytes))
    return row


def describe_machine(entrants):
    versions = {entrant.name: entrant.version for entrant in entrants} | {"python": platform.python_version()}
    for tool in filter(shutil.which, ("node", "curl", "aria2c")):
        versions[tool] = re.search(r"[\d.]{3,}", subprocess.check_output([tool, "--version"], text=True))[0]
    return {"system": f"{platform.system()} {platform.machine()}", "cores": os.cpu_count(), "versions": versions}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "--quick", action="store_true", help="small files, one round, no peers: checks correctness only"
    )
    parser.add_argument("--no-peers", action="store_true", help="time only this bridge, curl and aria2c")
    parser.add_argument("--only", metavar="TEXT", action="append", help="workloads whose name holds this")
    parser.add_argument("--rounds", type=int, default=7, help="default: 7")
    parser.add_argument("--out", type=Path, default=Path(".tools/results"), help="for the JSON and the chart")
    options = parser.parse_args()

    peers = []
    for peer in () if options.quick or options.no_peers else (*PEERS, MARKITDOWN):
        print(f"Preparing {peer.name} {peer.version}", file=sys.stderr)
        if reason := peer.install():
            print(f"Skipped {peer.name}: {reason}.\n")
        else:
            peers.append(peer)
    chosen = [work for work in workloads(options.quick) if any(text in work.name for text in options.only or [""])]
    if not shutil.which("curl"):
        print("Skipped curl and the upload host: curl is not installed.\n")
        chosen = [work for work in chosen if "upload host" not in work.name]
    if not shutil.which("aria2c"):
        print("Skipped aria2c: it is not installed.\n")
    programs = {*filter(shutil.which, ("curl", "aria2c")), *(peer.name for peer in peers)}
    bridges = [peer for peer in peers if peer is not MARKITDOWN]
    results = {}
    with Rig() as rig:
        for workload in (progress := tqdm(chosen, unit="workload")):
            progress.set_description(workload.name)
            entrants = [OURS, *(bridges if workload.with_peers else ())]
            entrants += [FLOOR] if workload.with_peers and workload.place == "plain" else []
            results[workload.name] = measure(rig, workload, entrants, programs, 1 if options.quick else options.rounds)

    print(report.tables(results))
    options.out.mkdir(parents=True, exist_ok=True)
    record = {"machine": describe_machine([OURS, *peers]), "results": results}
    (options.out / "benchmarks.json").write_text(json.dumps(record, indent=1))
    (options.out / "benchmarks.svg").write_text(report.chart(results))
    print(f"\nWrote benchmarks.json and benchmarks.svg to {options.out}.", file=sys.stderr)
    return int(any("failed" in row[OURS.name] or row[OURS.name].get("lost") for row in results.values()))


sys.exit(main())
