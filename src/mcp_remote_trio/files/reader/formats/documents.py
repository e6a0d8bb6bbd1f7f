"""Reads text documents and slides through anydoc: Word, PowerPoint, OpenDocument, RTF and EPUB.

There are three steps:

1. `with_marks` writes into the document's own text what anydoc would drop silently: tracked changes, comments, headers,
   superscripts and where each slide starts. Unmarked, a change from 10,000 to 90,000 would read as settled, and 10³ as
   103.
2. `parse` has anydoc turn the document into blocks.
3. `text_of` renders those blocks as Markdown-like text.
"""

import copy
import io
import itertools
import posixpath
import re
import zipfile
from collections.abc import Iterator
from typing import Any

from lxml import etree

from ..pages import Section, Unreadable
from . import Source

_PARSER = etree.XMLParser(resolve_entities=False, huge_tree=True)
_RAISED = str.maketrans("0123456789+-", "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻")
_LOWERED = str.maketrans("0123456789+-", "₀₁₂₃₄₅₆₇₈₉₊₋")
_DRAWINGS = {"chart": "[chart]", "relIds": "[diagram]", "videoFile": "[video]", "audioFile": "[sound]"}
_MAX_PART_BYTES = 128 * 2**20

_SLIDE = re.compile(r"\[(Slide \d+)[^\]]*\]")
# Notices of what anydoc leaves out of the formats that `with_marks` cannot fully mark.
_LEFT_OUT = {
    "doc": "[In this old format, headers and comments are not read, nor changes or superscripts marked.]",
    "ppt": "[In this old format, slides are not numbered, and charts and comments are not read.]",
    "rtf": "[In RTF, headers and comments are not read.]",
}
_ROMAN = {1000: "m", 900: "cm", 500: "d", 400: "cd", 100: "c", 90: "xc", 50: "l", 40: "xl", 10: "x"}
_ROMAN |= {9: "ix", 5: "v", 4: "iv", 1: "i"}


class Package:
    """An Office or OpenDocument file, which is a zip of XML parts. The parts can be edited in memory."""

    def __init__(self, content: bytes) -> None:
        self.archive = zipfile.ZipFile(io.BytesIO(content))
        self._names = {name.lower(): name for name in self.archive.namelist()}
        self._parsed: dict[str, Any] = {}

    def name_of(self, part: str) -> str | None:
        """Return the zip's own name for a part, matched without case, or None if there is no such part."""
        return self._names.get(part.lower())

    def xml(self, part: str) -> Any:
        """Return a part's root element, or an empty element if the part is missing or too large.

        The element is cached, and `rewritten` includes any changes that are made to it.
        """
        name = self.name_of(part)
        if name is None or self.archive.getinfo(name).file_size > _MAX_PART_BYTES:
            return etree.Element("missing")
        if name not in self._parsed:
            self._parsed[name] = etree.fromstring(self.archive.read(name), _PARSER)
        return self._parsed[name]

    def related(self, part: str, *kinds: str) -> dict[str, str]:
        """Return the parts that a part refers to as one of these kinds, by the id of each reference."""
        folder, name = posixpath.split(part)
        return {
            item.get("Id"): posixpath.normpath(posixpath.join("/", folder, item.get("Target", "")))[1:]
            for item in self.xml(posixpath.join(folder, "_rels", f"{name}.rels")).iter("{*}Relationship")
            if item.get("Type", "").rpartition("/")[2] in kinds
        }

    def main_part(self, usual: str) -> str:
        """Return the name of the main document part, or `usual` if the package does not declare one."""
        return next(iter(self.related("", "officeDocument").values()), usual)

    def rewritten(self) -> bytes:
        """Return the zip with its changes, and with no bytes of any picture, which anydoc would only keep in memory."""
        result = io.BytesIO()
        with zipfile.ZipFile(result, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for name in self._names.values():
                if name in self._parsed:
                    archive.writestr(name, etree.tostring(self._parsed[name]))
                else:
                    is_media = "/media/" in name or name.startswith("Pictures/")
                    archive.writestr(name, b"\0" if is_media else self.archive.open(name).read(_MAX_PART_BYTES + 1))
        return result.getvalue()


def attribute(element: Any, name: str) -> str:
    """Return an attribute's value, in whatever namespace. Strict Office files have other namespaces than usual."""
    values = (value for key, value in (() if element is None else element.items()) if key.rpartition("}")[2] == name)
    return str(next(values, ""))


def plain_text(element: Any) -> str:
    """Return an element's text on one line, with a space between paragraphs."""
    paragraphs = list(element.iter("{*}p")) or [element]
    return " ".join(" ".join("".join(item.itertext()) for item in paragraphs).split())


def is_on(switch: Any) -> bool:
    """Return True if an Office toggle element, such as `<w:strike/>`, is present and its `val` does not turn it off."""
    return switch is not None and attribute(switch, "val") not in ("0", "false", "off")


def with_marks(content: bytes, kind: str) -> bytes:
    """Return a document with marks such as `[deleted: ...]` written into its text.

    An encrypted document, or one in a format that cannot be edited here, is returned unchanged.
    """
    if kind == "rtf":
        # A group's control words may come in any order, and its text follows the last.
        content = re.sub(rb"(?<!\\)\\super(?![a-z])(?: ?\\[a-z]+-?\d*)*+ ?(?![{}\\])", rb"\g<0>^", content)
        return re.sub(rb"(?<!\\)\\deleted(?![a-z])", rb"\\strike", content)
    if kind not in ("docx", "pptx", "odt", "odp"):
        return content
    package = Package(content)
    if package.xml("META-INF/manifest.xml").find(".//{*}encryption-data") is not None:
        return content
    {"docx": _mark_word, "pptx": _mark_slides}.get(kind, _mark_open_document)(package)
    return package.rewritten()


def _shifted(text: str, is_raised: bool) -> str:
    """Return text as a superscript or subscript. A raised "3" becomes "³", and a raised "th" becomes "^(th)"."""
    if not text.strip():
        return text
    if re.fullmatch(r"[0-9+-]+", text):
        return text.translate(_RAISED if is_raised else _LOWERED)
    return f"{'^' if is_raised else '_'}({text})"


def _make(like: Any, *tags: str, text: str) -> Any:
    """Return elements nested in that order, in the namespace of `like`, with the text in the innermost."""
    elements = [etree.Element(f"{{{etree.QName(like).namespace}}}{tag}") for tag in tags]
    for outer, inner in zip(elements, elements[1:], strict=False):  # noqa: RUF007
        outer.append(inner)
    elements[-1].text = text
    return elements[0]


def _mark_word(package: Package) -> None:
    """Append a Word document's headers and footers to its body, and mark the body, footnotes and endnotes."""
    main = package.main_part("word/document.xml")
    body = package.xml(main).find("{*}body")
    seen = set()
    for kind in ("header", "footer"):
        for root in map(package.xml, package.related(main, kind).values()):
            if plain_text(root) and plain_text(root) not in seen:
                seen.add(plain_text(root))
                for element in root.iter("{*}hyperlink", "{*}blip", "{*}imagedata"):
                    element.attrib.clear()  # Its relationship ids would point elsewhere in the main part.
                body.extend([_make(body, "p", "r", "t", text=f"[{kind.capitalize()}]"), *root])
    comments = {
        attribute(comment, "id"): f"[comment by {attribute(comment, 'author') or 'someone'}: {plain_text(comment)}]"
        for part in package.related(main, "comments").values()
        for comment in package.xml(part).iter("{*}comment")
    }
    for part in (main, *package.related(main, "footnotes", "endnotes").values()):
        _mark_word_part(package.xml(part), comments)


def _mark_word_part(root: Any, comments: dict[str, str]) -> None:
    """Mark the tracked changes, superscripts, subscripts, hidden text and non-text elements in one Word part."""
    for change in list(root.iter("{*}ins", "{*}del", "{*}moveTo", "{*}moveFrom")):
        if change.find(".//{*}r") is not None:
            is_new = etree.QName(change).localname in ("ins", "moveTo")
            change.tag = _make(root, "ins", text="").tag
            change.insert(0, _make(root, "r", "t", text="[inserted: " if is_new else "[deleted: "))
            change.append(_make(root, "r", "t", text="]"))
    for text in root.iter("{*}delText"):
        text.tag = _make(root, "t", text="").tag
    for style in root.iter("{*}vertAlign", "{*}vanish"):
        run, value = style.getparent().getparent(), attribute(style, "val")
        for text in run.findall("{*}t"):
            if value in ("superscript", "subscript"):
                text.text = _shifted(text.text or "", value == "superscript")
            elif style.tag.endswith("vanish") and is_on(style):
                text.text = f"[hidden: {text.text or ''}]"
    for element, mark in list(_marks_in_word(root, comments)):
        run = element if element.tag.endswith("}r") else next(element.iterancestors("{*}r"), None)
        if run is None:
            element.addprevious(_make(root, "p", "r", "t", text=mark))
        else:
            step = next(item for item in (element, *element.iterancestors()) if item.getparent() is run)
            step.addprevious(_make(root, "t", text=mark))


def _marks_in_word(root: Any, comments: dict[str, str]) -> Iterator[tuple[Any, str]]:
    """Yield each comment reference, symbol, form field and drawing, with the text that should stand for it."""
    tags = ("commentReference", "noBreakHyphen", "sym", "checkBox", "ddList", "altChunk", *_DRAWINGS)
    for element in root.iter(*(f"{{*}}{tag}" for tag in tags)):
        match tag := etree.QName(element).localname:
            case "commentReference":
                yield element, comments.get(attribute(element, "id"), "")
            case "noBreakHyphen":
                yield element, "-"
            case "sym":
                yield element, f"[symbol {attribute(element, 'char')} of {attribute(element, 'font')}]"
            case "checkBox":
                checked = element.find("{*}checked")
                yield element, "[x]" if is_on(element.find("{*}default") if checked is None else checked) else "[ ]"
            case "ddList":
                choices = [attribute(entry, "val") for entry in element.iter("{*}listEntry")]
                chosen = int(attribute(element.find("{*}result"), "val") or 0)
                yield element, "".join(choices[chosen : chosen + 1])
            case _:
                yield element, _DRAWINGS.get(tag, "[embedded document]")


def _mark_slides(package: Package) -> None:
    """Mark each PowerPoint slide with its number, and mark its superscripts, subscripts, drawings and comments."""
    main = package.main_part("ppt/presentation.xml")
    parts = package.related(main, "slide")
    for number, entry in enumerate(package.xml(main).iterfind("{*}sldIdLst/{*}sldId"), 1):
        part = next((parts[value] for key, value in entry.items() if key.endswith("}id") and value in parts), "")
        slide = package.xml(part)
        shapes = slide.find("{*}cSld/{*}spTree")
        if shapes is None:
            continue
        for style in slide.iter("{*}rPr"):
            if (baseline := style.get("baseline", "0")).strip("0%") and (
                text := style.getparent().find("{*}t")
            ) is not None:
                text.text = _shifted(text.text or "", not baseline.startswith("-"))
        for frame in list(shapes.iter("{*}graphicFrame", "{*}pic")):
            for drawing in frame.iter(*(f"{{*}}{tag}" for tag in _DRAWINGS)):
                frame.addprevious(_shape(slide, _DRAWINGS[etree.QName(drawing).localname]))
        for comments in map(package.xml, package.related(part, "comments").values()):
            shapes.extend(_shape(slide, f"[comment: {plain_text(comment)}]") for comment in comments.iter("{*}cm"))
        shapes.insert(0, _shape(slide, f"[Slide {number}{', hidden' if slide.get('show') in ('0', 'false') else ''}]"))


def _shape(slide: Any, text: str) -> Any:
    """Return a new text shape to insert into a slide."""
    shape = _make(slide, "sp", "txBody", text="")
    drawing_namespace = etree.QName(slide).namespace.replace("presentationml", "drawingml")
    shape[0].append(_make(etree.Element(f"{{{drawing_namespace}}}p"), "p", "r", "t", text=text))
    return shape


def _mark_open_document(package: Package) -> None:
    """Mark an OpenDocument file's superscripts, subscripts, changes, comments, slides, headers and footers."""
    root = package.xml("content.xml")
    like = next(root.iter("{*}p"), None)
    if like is None:
        return
    positions = {
        attribute(style.getparent(), "name"): attribute(style, "text-position").partition(" ")[0]
        for style in root.iter("{*}text-properties")
    }
    for span in root.iter("{*}span"):
        if (position := positions.get(attribute(span, "style-name"), "")).strip("0%"):
            span.text = _shifted(span.text or "", not position.startswith(("sub", "-")))
    deleted = {attribute(item.getparent(), "id"): plain_text(item) for item in root.iter("{*}deletion")}
    for element in list(root.iter("{*}annotation", "{*}change", "{*}change-start", "{*}change-end")):
        removed = deleted.get(attribute(element, "change-id"))
        marks = {"change": f"[deleted: {removed}]", "change-start": "[changed: ", "change-end": "]"}
        mark = marks.get(etree.QName(element).localname) or f"[comment: {plain_text(element)}]"
        element.addprevious(_make(like, "span", text=mark))
        element.clear(keep_tail=True)
    for number, page in enumerate(root.iterfind(".//{*}presentation/{*}page"), 1):
        frame = _make(page, "frame", "text-box", text="")
        frame.set(f"{{{etree.QName(page).namespace.replace('drawing', 'presentation')}}}class", "title")
        frame[0].append(_make(like, "p", text=f"[Slide {number}]"))
        page.insert(0, frame)
    for body in root.iterfind("{*}body/{*}text"):
        for part in package.xml("styles.xml").iter("{*}header", "{*}footer"):
            if plain_text(part):
                body.extend(
                    [_make(like, "p", text=f"[{etree.QName(part).localname.capitalize()}]"), *map(copy.copy, part)]
                )


def parse(content: bytes, kind: str | None) -> Any:
    """Parse a document with anydoc, and convert its errors into `Unreadable`. With no `kind`, anydoc detects it."""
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
    """Yield a section for each block of a document, titled by its slide or latest heading, and then the footnotes."""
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
    """Render anydoc's blocks as Markdown-like text. `quote_mark` is put before each block quote."""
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
    """Return a list item's marker in the given style, such as "-", "4.", "d." or "IV."."""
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
