"""Text documents and slides, through anydoc: Word, PowerPoint, OpenDocument, RTF and EPUB."""

import itertools
import re
from collections.abc import Iterator
from typing import Any

from ..pages import Section, Unreadable
from . import Source
from .marking import with_marks

_SLIDE = re.compile(r"\[(Slide \d+)[^\]]*\]")
# What anydoc leaves out of the formats that `marking` cannot open.
_LEFT_OUT = {
    "doc": "[In this old format, headers and comments are not read, nor changes or superscripts marked.]",
    "ppt": "[In this old format, slides are not numbered, and charts and comments are not read.]",
    "rtf": "[In RTF, headers and comments are not read.]",
}
_ROMAN = {1000: "m", 900: "cm", 500: "d", 400: "cd", 100: "c", 90: "xc", 50: "l", 40: "xl", 10: "x"}
_ROMAN |= {9: "ix", 5: "v", 4: "iv", 1: "i"}


def parse(content: bytes, kind: str | None) -> Any:
    try:
        import anydoc
    except ImportError:
        raise Unreadable("needs the library firecrawl-anydoc, which has no build for Windows on Arm.") from None
    try:
        return anydoc.to_document(content, kind)  # type: ignore[arg-type]
    except anydoc.EncryptedError:
        raise Unreadable("is encrypted, and needs a password.") from None
    except anydoc.ResourceLimitError:
        raise Unreadable("is over the limit of 128 MiB of XML, or of two million elements.") from None
    except anydoc.MalformedError:
        raise Unreadable(
            "is damaged" + (", or is from Word 95 or earlier." if kind == "doc" else " or incomplete.")
        ) from None
    except anydoc.UnsupportedError as error:
        raise Unreadable(f"is in a variant of its format that cannot be read here ({error}).") from None


def sections_of(source: Source, kind: str) -> Iterator[Section]:
    source.stream.seek(0)
    document = parse(with_marks(source.stream.read(), kind), kind)
    is_slides = kind in ("pptx", "ppt", "odp")
    texts = [text_of([block], "Notes: " if is_slides else "> ") for block in document.blocks]
    yield Section("", [f"{_LEFT_OUT[kind]}\n"] if kind in _LEFT_OUT else [])
    title = ""
    for index, (block, text) in enumerate(zip(document.blocks, texts, strict=True)):
        if is_slides and (slide := _SLIDE.search(text)):
            following = "".join(texts[index + 1 : index + 2]).lstrip("# ").partition("\n")[0]
            title = slide[1] if _SLIDE.search(following) or not following else f"{slide[1]}: {following}"
        elif block.kind == "heading" and block.level <= 2 and kind not in ("pptx", "odp"):
            title = " ".join(text.lstrip("#").split()) or title
        heading = text.partition("\n")[0] if block.kind == "table" else ""
        if text.strip():
            yield Section(text=[f"{text}\n"], title=title, heading=heading)
    yield Section(
        text=[f"[^{note.id}]: {text_of(note.blocks)}\n" for note in document.notes],
        title="Notes" if document.notes else "",
    )


def text_of(blocks: list[Any], quote_mark: str = "> ") -> str:
    return "\n".join(filter(None, (_block_text(block, quote_mark) for block in blocks)))


def _block_text(block: Any, quote_mark: str) -> str:
    match block.kind:
        case "heading":
            return f"{'#' * block.level} {_inline_text(block.content)}"
        case "paragraph":
            return _inline_text(block.content)
        case "list":
            items = enumerate(block.list.items, block.list.start)
            lines = (
                f"{item.marker_label or _marker(block.list.marker, number)} {text_of(item.blocks)}"
                for number, item in items
            )
            return "\n".join(line.replace("\n", "\n  ") for line in lines)
        case "table":
            return "\n".join(
                f"| {' | '.join(_cell_text(slot, number) for slot in row)} |"
                for number, row in enumerate(block.table.grid)
            )
        case "block_quote":
            return quote_mark + text_of(block.blocks)
        case "math":
            return f"$${block.text}$$"
    return block.text or "---"


def _cell_text(slot: Any, row_number: int) -> str:
    if slot.kind == "covered":
        return "[merged left]" if slot.origin_row == row_number else "[merged up]"
    return text_of(slot.cell.blocks).replace("|", "\\|").replace("\n", "\\n")


def _marker(style: str, number: int) -> str:
    if style == "bullet":
        return "-"
    text = str(number)
    if style.endswith("alpha") and number > 0:
        text = chr(ord("a") + (number - 1) % 26) * (1 + (number - 1) // 26)
    elif style.endswith("roman") and 0 < number < 4000:
        text = ""
        for value, letters in _ROMAN.items():
            count, number = divmod(number, value)
            text += letters * count
    return f"{text.upper() if style.startswith('upper') else text}."


def _inline_text(inlines: list[Any]) -> str:
    pieces = []
    for is_struck, group in itertools.groupby(inlines, key=lambda item: item.kind == "text" and item.style.strike):
        text = "".join(map(_one_inline, group))
        pieces.append(f"~~{text}~~" if is_struck and text.strip() else text)
    return "".join(pieces)


def _one_inline(item: Any) -> str:
    match item.kind:
        case "link":
            text = _inline_text(item.content)
            return (
                text if item.target.kind == "anchor" or item.target.value == text else f"[{text}]({item.target.value})"
            )
        case "image":
            return f"[picture: {' '.join(item.alt.split())}]" if item.alt else "[picture]"
        case "note_ref":
            return f"[^{item.note_id}]"
        case "line_break":
            return "\n"
        case "math":
            return f"${item.text}$"
        case "checkbox":
            return "[x]" if item.checked else "[ ]"
    return item.text or ""
