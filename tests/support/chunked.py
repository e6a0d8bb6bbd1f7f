"""A gateway that gives one large file in chunks or in pages, as Arcade's drive tools do."""

import base64
import random

import trio

from .gateway import arcade_result

STEP = 100_000
CONTENT = random.Random(7).randbytes(20 * STEP + 1)
DOWNLOAD, CHUNK, PAGED = "GoogleDrive_DownloadFile", "GoogleDrive_DownloadFileChunk", "MicrosoftOnedrive_DownloadFile"
ABOUT = {"id": "id1", "name": "film", "mimeType": "video/mp4", "size": len(CONTENT)}
NOTICE = ABOUT | {"requires_chunked_download": True, "total_size_bytes": len(CONTENT), "recommended_chunk_size": STEP}


def chunk(arguments):
    start = arguments["start_byte"]
    content = base64.b64encode(CONTENT[start : start + arguments["chunk_size"]]).decode()
    place = {"chunk_start_byte": start, "total_size_bytes": len(CONTENT), "is_final_chunk": False}
    return {"name": "film.mp4", "content": content} | place


def page_of(arguments, key="content", stop_early=False):
    start, most = arguments.get("offset", 0), min(arguments.get("max_bytes", 16384), 900_000)
    content = CONTENT[start : start + most]
    final = start + most >= len(CONTENT) or (stop_early and start > 0)
    sizes = {"total_size": len(CONTENT), "bytes_returned": len(content)}
    paging = {"is_final": final, "next_offset": None if final else start + most}
    return {"file_name": "a.bin", key: base64.b64encode(content).decode()} | sizes | paging


async def drive(world, spoil=None, era="handshake", transport="json"):
    """`spoil` may replace the result for a chunk."""
    gateway = await world.gateway(era, transport)
    gateway.running, gateway.peaks = 0, []

    async def serve_chunk(call):
        gateway.running += 1
        gateway.peaks.append(gateway.running)
        await trio.sleep(random.Random(call.arguments["start_byte"]).uniform(0.05, 0.1))
        gateway.running -= 1
        return (spoil and spoil(call.arguments)) or arcade_result(chunk(call.arguments))

    gateway.add_tool(DOWNLOAD, lambda call: NOTICE | {"message": "Use download_file_chunk."})
    gateway.add_tool(CHUNK, serve_chunk, raw=True)
    return gateway
