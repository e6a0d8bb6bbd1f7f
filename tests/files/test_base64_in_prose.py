"""Where base64 ends in prose. Any four characters decode, so a wrong guess would save a short file."""

import base64
import hashlib
import random
import textwrap

import pytest

from mcp_remote_trio.files.downloads.base64_runs import Run, run_at

from ..support.samples import b64
from .test_finding import text_result
from .test_results import result_of, sample

HEADING = "Contents of a.png (base64):\n"
# With no padding, which would show where it ends.
PNG = sample("png", 9001)
UNPADDED = b64(PNG)
SIZES = pytest.mark.parametrize("size", [9001, 400_000], ids=["in memory", "spooled"])


def wrapped(content, width=76):
    encoded = b64(content)
    return "\n".join(encoded[start : start + width] for start in range(0, len(encoded), width))


@pytest.mark.parametrize("after", ["", "\n", "\n```", "`", "\nDone"])
@pytest.mark.parametrize("width", [60, 64, 76, 80, 120, 1000])
def test_the_last_line_is_kept_whatever_the_file_ends_with(width, after):
    rng = random.Random(width)
    for size in range(3000, 3120):
        for filler in (b"\0", b"U", b"\xaa", b" ", b"\xff", b""):
            encoded = wrapped(rng.randbytes(size) + filler * 900, width)
            assert run_at(encoded + after, 0) == Run(len(encoded), is_whole=True), encoded[-width:]


@pytest.mark.parametrize(
    "after",
    [
        "\nDone",
        "\nCOMPLETE",
        "\n2026",
        "\n----",
        "\nThat is all.",
        "\nTruncated: false",
        "\n(not truncated)",
        f"\n{hashlib.sha256(PNG).hexdigest()}",
        "\n\nQuarterly_Report_for_the_Board_of_2026.pdf",
        f"\n```\n```\n{UNPADDED[:76]}",
        f"\n\n{UNPADDED[:80]}",
        f"\n* {UNPADDED[:80]}",
        f"\n文档: {UNPADDED[:80]}",
        "\nSent",
        "\n\nEXIF metadata omitted.",
        "\n\nPage text (truncated): Welcome",
        '" alt="Truncated cone">',
        ' "Sales, truncated")',
        ")\n\nThe page was truncated.",
    ],
)
def test_what_follows_a_full_line_is_not_part_of_it(after):
    encoded = wrapped(PNG[: 57 * 100])
    assert run_at(encoded + after, 0) == Run(len(encoded), is_whole=True)


@SIZES
@pytest.mark.parametrize("width", [76, 80, 100])
async def test_a_wrapped_file_that_ends_in_zeros_is_saved_whole(world, width, size):
    content = sample("png", size) + bytes(999)
    await result_of(world, text_result(HEADING + wrapped(content, width)), raw=True)
    assert world.saved() == {"a.png": content}


UNREADABLE = {
    "indented": HEADING + textwrap.indent(wrapped(PNG), "    "),
    "YAML": "name: a.png\ndata: !!binary |\n" + textwrap.indent(wrapped(PNG), "  "),
    "quoted": HEADING + textwrap.indent(wrapped(PNG), "> "),
    "a shorter first line": HEADING + UNPADDED[:48] + "\n" + wrapped(base64.b64decode(UNPADDED[48:])),
    "escaped line breaks": HEADING + wrapped(PNG).replace("\n", "\\n"),
    "in pieces": HEADING + wrapped(PNG, 4000),
    "a file inside it": HEADING + textwrap.indent(wrapped(PNG[:57] + PNG), "  "),
    "dots": f"{HEADING}{UNPADDED[:5000]}...",
    "dots after a space": f"{HEADING}{UNPADDED[:5000]} ... (5 kB)",
    "dots on a line": f"{HEADING}{UNPADDED[:5000]}\n[…]",
    "a notice": f"{HEADING}{UNPADDED[:5000]}\n[Output truncated]",
    "a long notice": f"{HEADING}{UNPADDED[:5000]}\n\n[The response was over its limit of tokens and was truncated]",
    "what is shown": f"{HEADING}{UNPADDED[:5000]}\n(showing first 5000 of 12012 characters)",
    "what remains": f"{HEADING}{UNPADDED[:5000]} [7012 characters remaining]",
    "a heading": f"Contents of a.png (base64, truncated):\n{UNPADDED[:5000]}",
    "strings that are joined": f'x = "data:image/png;base64,{UNPADDED[:5000]}" +\n    "{UNPADDED[5000:]}"',
    "a count": f"{HEADING}{UNPADDED[:5000]} (7,012 more characters)",
    "a page's picture": f"![](data:image/png;base64,{UNPADDED[:5000]}\n\n<error>Content truncated.</error>",
}


@pytest.mark.parametrize("form", UNREADABLE)
async def test_base64_that_is_cut_or_goes_on_in_another_form_is_left(world, form):
    sent = text_result(UNREADABLE[form])
    assert await result_of(world, sent, raw=True) == sent
    assert world.saved() == {}


@SIZES
async def test_text_that_only_looks_like_json_is_passed_on(world, size):
    sent = text_result(f'{{"log": "{wrapped(sample("png", size))}\nDone with it"}}')
    assert await result_of(world, sent, raw=True) == sent
