"""HTTP headers as lists of name and value pairs, as they go on the wire. No I/O."""

from .. import NAME, __version__

# Received names are in lower case. Received values are decoded as Latin-1, so their bytes can be recovered.
Headers = list[tuple[str, str]]

USER_AGENT = f"{NAME}/{__version__}"


def merged(*layers: Headers) -> Headers:
    """Merge header lists. Where a name repeats, in any case, the last value wins."""
    by_name = {name.lower(): (name, value) for layer in layers for name, value in layer}
    return list(by_name.values())


def by_name(received: Headers) -> dict[str, str]:
    """Return received headers as a dict. Repeated fields are joined with commas (RFC 9110, section 5.3)."""
    fields: dict[str, str] = {}
    for name, value in received:
        if name in fields:
            fields[name] += f", {value}"
        else:
            fields[name] = value
    return fields


def media_type_of(content_type: str) -> str:
    """Return the media type without parameters: "Text/HTML; charset=utf-8" gives "text/html"."""
    return content_type.partition(";")[0].strip().lower()


def as_utf8(value: str) -> str:
    """Decode a received value as UTF-8, as browsers do. Many servers put raw UTF-8 in a location or a file name."""
    return value.encode("latin-1").decode(errors="replace")
