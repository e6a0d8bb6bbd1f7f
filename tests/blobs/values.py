"""Awkward JSON values, and their way into a spool and back."""

import base64
import json

from mcp_remote_trio.blobs.codec import encode
from mcp_remote_trio.blobs.spool import RunScanner, Spool
from mcp_remote_trio.common.open_files import OpenFiles

# Short enough that small documents are full of runs.
MIN_RUN = 16
FORMS = {
    "standard": base64.b64encode,
    "url-safe": base64.urlsafe_b64encode,
    "unpadded": lambda content: base64.b64encode(content).rstrip(b"="),
    "wrapped": base64.encodebytes,
    "crlf": lambda content: base64.encodebytes(content).replace(b"\n", b"\r\n"),
}
ESCAPINGS = [
    lambda text: text,
    lambda text: text.replace("/", "\\/"),
    lambda text: text.replace("+", "\\u002B").replace("=", "\\u003d"),
]
FILES = OpenFiles()


def close_earlier_spools():
    FILES.close()
    FILES.is_closed = False


def spool(*pieces):
    close_earlier_spools()
    scanner = RunScanner(MIN_RUN)
    scanned = [found for piece in pieces[:-1] for found in scanner.feed([piece])]
    return Spool(FILES).finish([*scanned, *scanner.feed([pieces[-1]], final=True)])


def written(value):
    wire = encode(value)
    source = b"".join(wire.blocks())
    assert len(source) == wire.size
    return json.loads(source)


def awkward_text(rng):
    fragments = ["\\" * rng.randrange(40), '"', "\n", "é😀", "\ud800", "=", " ", "data:a/b;base64,", "Z" + "0" * 40]
    fragments += [form(rng.randbytes(rng.randrange(40))).decode() for form in FORMS.values()]
    return "".join(rng.choices(fragments, k=rng.randrange(6)))


def random_json(rng, depth=0):
    kinds = [awkward_text, awkward_text, lambda rng: rng.choice([None, True, -1, 2**70, 0.1, 1e-7])]
    if depth < 3:
        kinds.append(lambda rng: [random_json(rng, depth + 1) for _ in range(rng.randrange(3))])
        kinds.append(lambda rng: {awkward_text(rng): random_json(rng, depth + 1) for _ in range(rng.randrange(3))})
        kinds.append(lambda rng: json.dumps(random_json(rng, depth + 1)))
    return rng.choice(kinds)(rng)
