"""Where base64 ends in prose. Any four characters decode, so a wrong guess would save a short file."""

import base64
import hashlib
import random
import textwrap

import pytest

from mcp_remote_trio.blobs.decoding import decode_base64
from mcp_remote_trio.files.downloads.base64_runs import Run, run_at
from mcp_remote_trio.files.media import has_format_trailer

from ..support import samples
from ..support.samples import b64
from .results import result_of, sample, text_result

pytestmark = pytest.mark.tables_in_process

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
            assert run_at(encoded + after, 0) == Run(len(encoded)), encoded[-width:]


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
        "\nSent",
    ],
)
def test_what_follows_a_full_line_is_not_part_of_it(after):
    encoded = wrapped(PNG[: 57 * 100])
    assert run_at(encoded + after, 0) == Run(len(encoded))


@pytest.mark.parametrize(
    "after",
    [
        f"\n```\n```\n{UNPADDED[4:80]}",
        f"\n\n{UNPADDED[4:80]}",
        f"\n* {UNPADDED[4:80]}",
        f"\n文档: {UNPADDED[4:80]}",
        "\n\nEXIF metadata omitted.",
        "\n\nPage text (truncated): Welcome",
        "\n...and that is all",
        '" alt="Truncated cone">',
        ' "Sales, truncated")',
    ],
)
async def test_a_file_that_ends_as_it_should_is_saved_whatever_follows(world, after):
    content = samples.picture(60, 60)
    await result_of(world, text_result(HEADING + wrapped(content) + after), raw=True)
    assert world.saved() == {"a.png": content}


async def test_two_files_with_no_word_between_them_are_both_saved(world):
    contents = [samples.picture(60, 60), samples.pdf("Words")]
    await result_of(world, text_result(HEADING + "\n\n".join(map(b64, contents))), raw=True)
    assert sorted(world.saved().values()) == sorted(contents)


SVG = b'<?xml version="1.0"?><svg>%s</svg>' % (b"<g/>" * 300)
REAL_FILES = {kind: samples.picture(60, 60, kind) for kind in ("PNG", "JPEG", "GIF", "WEBP", "BMP")}
REAL_FILES |= {"PDF": samples.pdf("Words"), "workbook": samples.workbook(first=[[1]]), "SVG": SVG}


def ends_well(content):
    decoded = decode_base64(b64(content))
    return has_format_trailer(decoded.head, decoded.tail, decoded.size)


@pytest.mark.parametrize("kind", REAL_FILES)
def test_only_all_of_a_file_ends_as_it_should(kind):
    content = REAL_FILES[kind].rstrip(b"\n") if kind == "PDF" else REAL_FILES[kind]
    sizes = [size for size in range(len(content) + 1) if ends_well(content[:size])]
    assert sizes == [len(content)]


def test_a_zip_may_end_with_a_comment():
    commit = b"0123456789" * 4  # As `git archive` writes.
    content = samples.archive(a="text")[:-2] + len(commit).to_bytes(2, "little") + commit
    assert ends_well(content)


async def test_a_word_for_a_cut_inside_a_name_is_no_sign(world):
    rows = b"id,name\n" + b"1,Pears\n" * 200
    await result_of(world, text_result(f"Contents of discontinued.csv (base64):\n{b64(rows)}"), raw=True)
    assert world.saved() == {"discontinued.csv": rows}


async def test_an_escaped_quote_ends_a_data_uri(world):
    page = f'<p style="background: url(&quot;data:image/png;base64,{UNPADDED}&quot;)">'
    await result_of(world, text_result(page), raw=True)
    assert list(world.saved().values()) == [PNG]


@pytest.mark.parametrize("side", [60, 400], ids=["in memory", "spooled"])
async def test_a_pages_picture_is_saved_though_the_page_was_cut(world, side):
    content = samples.picture(side, side)
    page = f"![](data:image/png;base64,{b64(content)})\n\nThe page was truncated."
    await result_of(world, text_result(page), raw=True)
    assert list(world.saved().values()) == [content]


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
    "a notice between rules": f"{HEADING}{UNPADDED[:5000]}\n--- Output truncated ---",
    "a notice in a sentence": f"{HEADING}{UNPADDED[:5000]}\n\n---\n**Note:** the output has been truncated.",
    "a tag": f"{HEADING}{UNPADDED[:5000]}<truncated>",
    "the rest": f"{HEADING}{UNPADDED[:5000]}\n[rest omitted]",
    "a heading with a count": f"Contents of a.png (base64, first 5,000 characters):\n{UNPADDED[:5000]}",
    "a notice after padding": f"{HEADING}{b64(PNG[:4096])}\n[Showing 4096 of 9009 bytes]",
    "dots early in a line": f"{HEADING}{wrapped(PNG[: 57 * 40])}\nab...",
    "an entity": f'<img src="data:image/png;base64,{UNPADDED[:5000]}&#43;{UNPADDED[5001:]}">',
    "padded pieces": f"{HEADING}{b64(PNG[:4096])}\n{b64(PNG[4096:])}",
    "paragraphs": f"{HEADING}{UNPADDED[:5000]}\n\n{UNPADDED[5000:]}",
}
for gap in (" \n", "  \n", "\\\n", "\r", "\n// ", "\n * ", '",\n"'):
    UNREADABLE[f"lines parted by {gap!r}"] = HEADING + wrapped(PNG).replace("\n", gap)


@pytest.mark.parametrize("form", UNREADABLE)
async def test_base64_that_is_cut_or_goes_on_in_another_form_is_left(world, form):
    sent = text_result(UNREADABLE[form])
    assert await result_of(world, sent, raw=True) == sent
    assert world.saved() == {}


@SIZES
async def test_text_that_only_looks_like_json_is_passed_on(world, size):
    sent = text_result(f'{{"log": "{wrapped(sample("png", size))}\nDone with it"}}')
    assert await result_of(world, sent, raw=True) == sent
