"""Presigned requests against SeaweedFS, signed by botocore. `.ci/run` installs both and sets WEED_BIN."""

import json
import os
import subprocess

import pytest
import trio

from ..support.client import text_of
from ..support.world import assert_offline
from .conftest import LARGE
from .server import EXTENSION, digest_of, said

pytestmark = pytest.mark.skipif("WEED_BIN" not in os.environ, reason="needs SeaweedFS")
KEYS = {"accessKey": "dummy", "secretKey": "dummy-secret"}
OBJECT = {"Bucket": "staging", "Key": "a b+é.pdf"}


@pytest.fixture
async def s3(world):
    import botocore.config
    import botocore.exceptions
    import botocore.session

    assert_offline()
    identities = {"identities": [{"name": "test", "credentials": [KEYS], "actions": ["Admin", "Read", "Write"]}]}
    options = {
        "ip": "127.0.0.1",
        "dir": world.scratch,
        "master.telemetry": "false",
        "master.volumeSizeLimitMB": 64,
        "volume.minFreeSpace": 0,
        "filer.localSocket": "filer.sock",
        "s3.localSocket": "s3.sock",
        "s3.config": world.file("s3.json", json.dumps(identities).encode()),
    }
    command = [os.environ["WEED_BIN"], "server", "-s3", *(f"-{name}={value}" for name, value in options.items())]
    await world.spawn(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    config = botocore.config.Config(signature_version="s3v4", proxies={}, retries={"max_attempts": 0})
    s3 = botocore.session.Session().create_client(
        "s3",
        region_name="us-east-1",
        endpoint_url="http://127.0.0.1:8333",
        aws_access_key_id=KEYS["accessKey"],
        aws_secret_access_key=KEYS["secretKey"],
        config=config,
    )
    with trio.fail_after(90):
        while True:
            try:
                await trio.to_thread.run_sync(lambda: s3.create_bucket(Bucket=OBJECT["Bucket"]))
                break
            except botocore.exceptions.EndpointConnectionError:
                await trio.sleep(0.3)
    yield s3
    s3.close()


@pytest.mark.parametrize("era", ["handshake"])
async def test_presigned_requests_work_and_altered_ones_do_not(world, gateway, connect, large, s3):
    client = await connect(MCP_REMOTE_DOWNLOAD_HOSTS="127.0.0.1:8333")

    def confirm(call):
        stored = s3.get_object(**OBJECT)["Body"].read()
        s3.delete_object(**OBJECT)
        return said("Stored." if stored == LARGE else "Wrong bytes.")

    async def upload(target):
        request = {"resultType": "upload_required", "requestState": "state"}
        request["uploads"] = [{"fileId": "file-1", "credentials": "omit"} | target]
        gateway.tools["save"] = lambda call: confirm(call) if "requestState" in call.params else request, True
        return text_of(await client.call("save", file_path=large))

    url = s3.generate_presigned_url("put_object", OBJECT | {"ContentType": "application/pdf"})
    assert await upload({"url": url, "headers": {"Content-Type": "application/pdf"}}) == "Stored."
    assert "HTTP 403" in await upload({"url": url, "headers": {"Content-Type": "text/plain"}})

    post = s3.generate_presigned_post(**OBJECT, Conditions=[["content-length-range", len(LARGE), len(LARGE)]])
    for changes, words in (({}, "Stored."), ({"x-amz-signature": "0" * 64}, "HTTP 403")):
        fields = [{"name": name, "value": value} for name, value in (post["fields"] | changes).items()]
        form = {"fields": fields, "fileField": "file"}
        assert words in await upload({"url": post["url"], "method": "POST", "form": form})

    s3.put_object(**OBJECT, Body=LARGE)
    url = s3.generate_presigned_url("get_object", OBJECT)
    file = {"mimeType": "application/pdf", "size": len(LARGE), "digest": digest_of(LARGE), "credentials": "omit"}
    downloads = [file | {"name": "good.pdf", "url": url}, file | {"name": "bad.pdf", "url": f"{url[:-4]}0000"}]
    gateway.add_tool("export", lambda call: said("Exported.", _meta={EXTENSION: {"downloads": downloads}}), raw=True)
    assert "HTTP 403" in text_of(await client.call("export"))
    assert world.saved() == {"good.pdf": LARGE}


async def test_an_ordinary_tools_presigned_put_and_form_reach_the_store(world, s3):
    gateway, path = await world.gateway(), str(world.file("a.pdf", LARGE))
    facts = {"content_type": {"type": "string"}, "size": {"type": "integer"}}

    def presigned_put(call):
        signed = OBJECT | {"ContentType": call.arguments["content_type"], "ContentLength": call.arguments["size"]}
        return {"upload_url": s3.generate_presigned_url("put_object", signed) + call.arguments.get("spoil", "")}

    def presigned_post(call):
        post = s3.generate_presigned_post(
            **OBJECT, Conditions=[["content-length-range", *[call.arguments["size"]] * 2]]
        )
        post["fields"]["x-amz-signature"] += call.arguments.get("spoil", "")
        return post

    gateway.add_tool("get_upload_url", presigned_put, facts)
    gateway.add_tool("create_presigned_post", presigned_post, facts)
    client = await world.connect(gateway, MCP_REMOTE_DOWNLOAD_HOSTS="127.0.0.1:8333")
    for tool in ("get_upload_url", "create_presigned_post"):
        assert "Uploaded a.pdf" in text_of(await client.call(tool, file_path=path))
        assert s3.get_object(**OBJECT)["Body"].read() == LARGE
        s3.delete_object(**OBJECT)
        assert "HTTP 403" in text_of(await client.call(tool, file_path=path, spoil="0"))
