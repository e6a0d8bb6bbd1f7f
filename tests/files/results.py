"""Contents for a tool's result, and what the bridge makes of one."""

import base64
import random
import re

HEADS = {"pdf": b"%PDF-1.4\n", "png": b"\x89PNG\r\n\x1a\n", "xlsx": b"PK\x03\x04", "txt": b"words\n", "html": b"<html>"}
ENDINGS = {"pdf": b"%%EOF\n", "png": b"IEND\xaeB`\x82", "xlsx": b"PK\x05\x06" + bytes(18)}


def text_result(*texts):
    return {"content": [{"type": "text", "text": text} for text in texts]}


def b64(content):
    return base64.b64encode(content).decode()


def sample(kind, size):
    ending = ENDINGS.get(kind, b"")
    body = b"text " * (size // 5) if kind == "txt" else random.Random(kind).randbytes(size - len(ending))
    return HEADS[kind] + body + ending


def stand_in_in(text, path):
    return re.search(rf"{re.escape(str(path))}#embedded-[0-9a-f]{{12}}", text)[0]


async def result_of(world, payload, raw=False, tool="tool", **env):
    gateway = await world.gateway()
    gateway.add_tool(tool, lambda call: payload, raw=raw)
    return await (await world.connect(gateway, **env)).call(tool)
