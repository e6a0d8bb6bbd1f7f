"""Tables of several shapes, as a database or a REST API would return them. None holds a file."""

import base64
import functools
import json
import random
import uuid

_PROSE = "the order shipped late and customer asked for a refund so we sent new part with data file thanks"


def _order(number, rng):
    return {
        "id": number,
        "uuid": str(uuid.UUID(int=rng.getrandbits(128))),
        "name": f"Customer {number}",
        "email": f"customer{number}@example.com",
        "status": rng.choice(["open", "paid", "shipped"]),
        "amount": round(rng.uniform(0, 1000), 2),
        "created_at": f"2026-03-{rng.randint(1, 28):02}T05:06:07Z",
        "url": f"https://shop.example.com/orders/{number}",
        "tags": rng.sample(["gift", "express", "repeat", "trade"], 2),
        "text": " ".join(rng.choices(_PROSE.split(), k=8)),
        "address": {"city": rng.choice(["Zürich", "Leeds", "Osaka"]), "zip": str(rng.randint(1000, 9999))},
    }


def _setting(number, rng):
    """Its keys are those that a file's record would have."""
    value = rng.choice(["true", "QUJD", "north", str(rng.getrandbits(40))])
    return {"name": f"option_{number}.txt", "size": len(value), "value": value, "encoding": "utf-8", "data": "none"}


def _package(number, rng):
    digests = {"sha256": rng.randbytes(32).hex(), "integrity": f"sha512-{base64.b64encode(rng.randbytes(64)).decode()}"}
    return {"name": f"lib{number}", "signature": base64.b64encode(rng.randbytes(256)).decode()} | digests


def _product(number, rng):
    links = {
        f"{kind}_url": f"https://cdn.example.com/{kind}/{rng.getrandbits(64):x}.png" for kind in ("image", "thumb")
    }
    return {"sku": f"A-{number}", "download_url": f"https://shop.example.com/sheets/{number}.pdf"} | links


def _cells(number, rng):
    return [number, rng.choice(["Leeds", "Osaka"]), round(rng.uniform(0, 1000), 2), rng.random() < 0.5, None]


SHAPES = {"orders": _order, "settings": _setting, "digests": _package, "links": _product, "cells": _cells}


def _both_copies(payload):
    both = {"content": [{"type": "text", "text": json.dumps(payload)}], "structuredContent": payload}
    return json.dumps(both, ensure_ascii=False, separators=(",", ":")).encode()


@functools.cache
def table(size, shape="orders"):
    rng, make = random.Random(size), SHAPES[shape]
    row_bytes = len(_both_copies([make(number * 999, rng) for number in range(100)])) / 100
    return {"data": [make(number, rng) for number in range(int(size / row_bytes))]}


@functools.cache
def result(size, shape):
    """About `size` bytes, with the table twice: as JSON text, and as structure."""
    return _both_copies(table(size, shape))
