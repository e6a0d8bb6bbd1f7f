"""A run's figures as Markdown tables and as a chart."""

import html
import statistics

from .entrants import FLOOR, OURS
from .relay import BYTES_PER_SECOND, ROUND_TRIP

US = OURS.name
FLOORS = {"curl", "aria2c", "markitdown"}
AFTER_A_PAUSE, FAR_URL = "far: a call after 1 to 60 s", "far: 240 MiB from a URL"
CHARTED = (AFTER_A_PAUSE, FAR_URL, "20 MiB in a result", "start to first tools/list")


def duration(seconds):
    milliseconds = seconds * 1000
    return f"{seconds:.2f} s" if seconds >= 1 else f"{milliseconds:.{2 if milliseconds < 10 else 0}f} ms"


def size(count):
    return f"{count / 2**20:.1f} MiB" if count >= 2**20 else f"{count} B"


def median(entry):
    return statistics.median(entry["seconds"]) if entry.get("seconds") else None


def cell(entry):
    if entry is None or "seconds" not in entry:
        return "" if entry is None else "failed"
    if "lost" in entry:
        lost = f"{entry['lost']} of {entry['lost'] + len(entry['seconds'])} lost"
        return f"{median(entry) / ROUND_TRIP:.2f} round trips, {lost}" if entry["seconds"] else lost
    memory = f", {entry['peak_mib']:.0f} MiB" if entry.get("peak_mib") else ""
    spread = (max(entry["seconds"]) - min(entry["seconds"])) / 2 / median(entry)
    return f"{duration(median(entry))} ±{spread:.0%}{memory}"


def ratio(row, rival=None):
    """Return our time over that rival's, or else over the best of any but the floor."""
    names = [rival] if rival else row.keys() - {US, FLOOR.name}
    others = [seconds for name in names if (seconds := median(row.get(name, {})))]
    return median(row[US]) / min(others) if others and median(row[US]) else None


def markdown(header, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def tables(results):
    """Each cell is the median, half the range, and peak RSS."""
    shared = {name: row for name, row in results.items() if set(row) - {US, *FLOORS}}
    alone = {name: row for name, row in results.items() if name not in shared}
    return "\n\n".join([*(_table(group) for group in (shared, alone) if group), _targets(results), *_notes(results)])


def _table(results):
    names = list(dict.fromkeys(name for row in results.values() for name in row))
    rows = [
        [work, *(cell(row.get(name)) for name in names), f"{ratio(row):.2f}" if ratio(row) else ""]
        for work, row in results.items()
    ]
    return markdown(["Work", *names, "Ours / best"], rows)


def _targets(results):
    def relative(work, rival=None):
        return ratio(results[work], rival) if work in results else None

    ours = {work: row[US] for work, row in results.items() if "seconds" in row[US]}
    idle = {
        name: entry["idle_mib"] for name, entry in results.get("one small call", {}).items() if entry.get("idle_mib")
    }
    leanest = min((value for name, value in idle.items() if name not in (US, FLOOR.name)), default=None)
    growth = [e["peak_mib"] - e["idle_mib"] for work, e in ours.items() if "MiB" in work and e["peak_mib"]]
    stalls = [median(entry) * 1000 for work, entry in ours.items() if "p99" in work]
    chunks = ours.get("240 MiB in chunks, 100 ms each")
    paused = ours.get(AFTER_A_PAUSE)
    lost = [entry["lost"] for work, entry in ours.items() if "closes" in work]
    tables = {work: int(work.split()[0]) * 10**6 / 2**20 for work in ours if " MB of rows: " in work}
    bloat = [
        (ours[work]["peak_mib"] - ours[work]["idle_mib"]) / mib
        for work, mib in tables.items()
        if ours[work]["peak_mib"]
    ]
    # A result holds each byte twice, as base64.
    on_six_connections = 240 * 2**20 * 2 * 4 / 3 / (6 * BYTES_PER_SECOND)
    hidden = [
        median(entry) / median(ours[direct])
        for work, entry in ours.items()
        if work.endswith("dispatcher") and (direct := work.rpartition(",")[0]) in ours
    ]
    inline = [share for suffix in ("", ", SSE", ", TLS") if (share := relative(f"20 MiB in a result{suffix}"))]
    checks = [
        ("Far: a call after a pause, round trips", 1.3, paused and median(paused) / ROUND_TRIP),
        ("Far: calls lost as the server closes", 0, sum(lost) if lost else None),
        ("Far: 240 MiB from a URL / curl", 0.3, relative(FAR_URL, "curl")),
        ("Far: 240 MiB from a URL / aria2c", 1, relative(FAR_URL, "aria2c")),
        *(
            (f"F{work[1:]} / six connections", 1.25, median(entry) / on_six_connections)
            for work, entry in ours.items()
            if work.startswith("far: 240 MiB in")
        ),
        ("tools/list of 500 / best peer", 1, relative("tools/list of 500")),
        ("tools/list of 8,000 / best peer", 1, relative("tools/list of 8,000")),
        *(
            (
                f"{start} rows, worst shape / best peer",
                0.8,
                max(filter(None, (relative(work) for work in tables if work.startswith(start))), default=None),
            )
            for start in ("5 MB of", "50 MB of")
        ),
        ("Peak RSS above idle for rows / their size", 3, max(bloat, default=None)),
        ("Through a dispatcher, worst / without one", 1.1, max(hidden, default=None)),
        ("20 MiB in a result, worst of JSON, SSE and TLS / best peer", 0.15, max(inline, default=None)),
        ("240 MiB in chunks of 100 ms / 4.8 s serial", 0.4, chunks and median(chunks) / 4.8),
        ("240 MiB from a URL / curl", 1.25, relative("240 MiB from a URL")),
        ("1 GiB up by the files extension / curl", 1.25, relative("1024 MiB up by the files extension")),
        ("1 GiB down by the files extension / curl", 1.25, relative("1024 MiB down by the files extension")),
        ("20 MiB upload / best peer", 0.5, relative("20 MiB upload")),
        ("Peak RSS above idle in any transfer, MiB", 32, max(growth, default=None)),
        ("Small call p99 during a transfer, ms", 25, max(stalls, default=None)),
        ("One small call / floor", 1.15, relative("one small call", FLOOR.name)),
        ("One small call, SSE / floor", 1.15, relative("one small call, SSE", FLOOR.name)),
        ("64 calls at once / floor", 1.25, relative("64 calls at once", FLOOR.name)),
        ("Start to first tools/list / floor", 1.4, relative("start to first tools/list", FLOOR.name)),
        *((f"Find in {work[16:]} / markitdown", 0.1, relative(work)) for work in results if "reader: find" in work),
        ("Idle RSS / leanest peer", 0.7, leanest and idle[US] / leanest),
    ]
    rows = [
        [name, str(most), f"{got:.2f}", "met" if got <= most else "**missed**"]
        for name, most, got in checks
        if got is not None
    ]
    return markdown(["Target", "At most", "Measured", ""], rows)


def _notes(results):
    if idle := {name: e["idle_mib"] for name, e in results.get("one small call", {}).items() if e.get("idle_mib")}:
        yield "Idle RSS: " + ", ".join(f"{name} {value:.0f} MiB" for name, value in idle.items()) + "."
    if row := results.get("20 MiB in a result"):
        sent = ", ".join(f"{name} {size(entry['reply_bytes'])}" for name, entry in row.items() if "seconds" in entry)
        yield f"Peers relay base64 where we save a file. For 20 MiB in a result, the client receives: {sent}."
    for work, row in results.items():
        yield from (f"{name} failed {work}: `{entry['failed']}`" for name, entry in row.items() if "failed" in entry)


def chart(results):
    """One panel of bars for each headline workload, each to its own scale."""
    shapes, height = [], 0
    for index, work in enumerate(work for work in CHARTED if work in results):
        left, top = 20 + index % 2 * 420, 30 + index // 2 * 205
        timings = {
            name: seconds for name, entry in results[work].items() if name != FLOOR.name and (seconds := median(entry))
        }
        shapes.append(f'<text x="{left}" y="{top}" font-weight="bold">{html.escape(work)}</text>')
        for place, (name, seconds) in enumerate(sorted(timings.items(), key=lambda item: item[1])):
            y, width = top + 12 + place * 23, max(1, 210 * seconds / max(timings.values()))
            colour = "#0969da" if name == US else "#afb8c1"
            shapes.append(f'<text x="{left + 112}" y="{y + 13}" text-anchor="end">{html.escape(name)}</text>')
            shapes.append(f'<rect x="{left + 120}" y="{y}" width="{width:.0f}" height="17" fill="{colour}"/>')
            shapes.append(f'<text x="{left + 126 + width:.0f}" y="{y + 13}">{duration(seconds)}</text>')
        if failed := [name for name in results[work] if name not in (*timings, FLOOR.name)]:
            y, names = top + 25 + len(timings) * 23, html.escape(", ".join(failed))
            shapes.append(f'<text x="{left + 120}" y="{y}" fill="#57606a">Failed: {names}</text>')
        height = top + 210
    far = f"TLS, a round trip of {ROUND_TRIP * 1000:.0f} ms and {BYTES_PER_SECOND / 1e6:.0f} MB/s a connection"
    caption = f"Median time: shorter is better. Far is {far}. The rest is on loopback."
    shapes.append(f'<text x="20" y="{height - 12}" fill="#57606a">{caption}</text>')
    font = 'font-family="sans-serif" font-size="13"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" width="850" height="{height}" {font}>'
    return "\n".join([opening, '<rect width="100%" height="100%" fill="white"/>', *shapes, "</svg>\n"])
