import json

import trio

from ..support.client import eventually
from ..support.http import fetch


async def login(world, url, *options, **env):
    """Run `login`, approving the tab if it opens one."""
    tab = len(world.tabs)

    async def approve():
        await eventually(lambda: len(world.tabs) > tab)
        with trio.CancelScope(shield=True):
            world.last_page = await fetch(world.tabs[tab])

    async with trio.open_nursery() as nursery:
        nursery.start_soon(approve)
        done = await world.run("login", url, *options, **env)
        nursery.cancel_scope.cancel()
    return done


def stored(world):
    return json.loads((world.state / "credentials.json").read_text())


def only_sign_in(world):
    [entry] = stored(world)["mcp-remote-trio"]["sign_ins"].values()
    return entry["sign_in"]


def expire(world, authority):
    document = stored(world)
    for entry in document["mcp-remote-trio"]["sign_ins"].values():
        entry["sign_in"]["expires_at"] = 1
    (world.state / "credentials.json").write_text(json.dumps(document))
    authority.access.clear()


def change_tokens(authority, change):
    issue = authority._token

    def changed(exchange, form):
        status, answer = issue(exchange, form)
        return status, change(answer) if status == 200 else answer

    authority._token = changed


async def works(world, gateway, *options, **env):
    client = await world.connect(gateway, *options, ARCADE_AUTO_LOGIN="0", **env)
    return (await client.call("echo", a=1)).get("structuredContent") == {"a": 1}
