"""Reads pictures through Pillow, and converts them to a format and size that the models' APIs accept."""

import base64
import io
from collections.abc import Iterator
from typing import IO, NamedTuple

from PIL import Image, ImageOps, UnidentifiedImageError

from ... import media
from ..limits import MAX_SIDE
from ..pages import Section
from . import Source, unknown_kind

# The only formats to open. Left to itself, Pillow would also run Ghostscript on what looks like PostScript.
_FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "TIFF", "BMP", "ICO", "AVIF")
_VIEWABLE_FORMATS = ("PNG", "JPEG", "GIF", "WEBP")
_JPEG_QUALITY = 80
_SHRINK = 0.75
_SMALLEST_SIDE = 16
# Disable Pillow's decompression bomb check, since the child process has its own memory limit.
Image.MAX_IMAGE_PIXELS = None


class Picture(NamedTuple):
    """An image to show to the model."""

    image: Image.Image
    # The file that the image was opened from, which may be sent unchanged. None for a rendered PDF page.
    source: IO[bytes] | None = None


def sections_of(source: Source, kind: str) -> Iterator[Section]:
    image = _open(source)
    # A TIFF's frames are the pages of a scan. An animation is shown by its first frame only.
    count = getattr(image, "n_frames", 1) if image.format == "TIFF" else 1
    for index in range(count):
        yield Section(f"{image.width} by {image.height} pixels", picture=index)


def open_picture(source: Source, index: int) -> Picture:
    image = _open(source)
    image.seek(index)
    return Picture(image, source.stream)


def as_image_block(picture: Picture, max_bytes: int, max_side: int = MAX_SIDE) -> dict[str, str]:
    """Return a picture as an MCP image block.

    A still PNG, JPEG, GIF or WebP within both limits is sent unchanged. Any other picture is re-encoded, with no side
    over `MAX_SIDE`.
    """
    data, image_format = _as_it_is(picture, max_bytes, max_side) or _smaller(picture.image, max_bytes)
    return {"type": "image", "mimeType": Image.MIME[image_format], "data": base64.b64encode(data).decode()}


def _open(source: Source) -> Image.Image:
    Image.init()
    try:
        return Image.open(source.stream, formats=[name for name in _FORMATS if name in Image.OPEN])
    except UnidentifiedImageError:
        raise unknown_kind(media.sniff(source.head)) from None


def _as_it_is(picture: Picture, max_bytes: int, max_side: int) -> tuple[bytes, str] | None:
    """Return the picture's original bytes and format if they can be sent unchanged, and otherwise None."""
    image, source = picture
    is_plain = image.format in _VIEWABLE_FORMATS and not getattr(image, "is_animated", False)
    if source is None or not is_plain or max(image.size) > max_side:
        return None
    image.load()  # Validate by decoding. A damaged picture would make the model's API refuse the whole conversation.
    source.seek(0)
    data = source.read(max_bytes + 1)
    return (data, str(image.format)) if len(data) <= max_bytes else None


def _smaller(image: Image.Image, max_bytes: int) -> tuple[bytes, str]:
    """Re-encode an image as PNG or JPEG, shrinking it until it fits `max_bytes`. Return the bytes and the format."""
    is_photo = image.format == "JPEG"
    image.draft("RGB", (MAX_SIDE, MAX_SIDE))  # A JPEG can be decoded at a fraction of its size.
    image = _on_white(ImageOps.exif_transpose(image))
    side = min(MAX_SIDE, max(image.size))
    # PNG keeps a screenshot's text sharp, so it has the first try.
    image_format = "JPEG" if is_photo else "PNG"
    while True:
        image.thumbnail((side, side))
        encoded = io.BytesIO()
        image.save(encoded, image_format, quality=_JPEG_QUALITY)
        if encoded.tell() <= max_bytes or side <= _SMALLEST_SIDE:
            return encoded.getvalue(), image_format
        if image_format == "JPEG":
            side = int(side * _SHRINK)
        image_format = "JPEG"


def _on_white(image: Image.Image) -> Image.Image:
    """Convert an image to RGB, with a white background behind any transparency."""
    if image.mode.startswith("I;16"):  # Converting would clip all but the darkest greys to white.
        image = image.point(lambda level: level / 256)
    if not image.has_transparency_data:
        return image.convert("RGB")
    background = Image.new("RGBA", image.size, "white")
    return Image.alpha_composite(background, image.convert("RGBA")).convert("RGB")
