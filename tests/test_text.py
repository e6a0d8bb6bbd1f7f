"""What is remembered about names."""

import random

from mcp_remote_trio.common.text import cache_by_name

from .support.in_process import bridge_to, bytes_kept_by


def test_a_name_that_repeats_is_worked_out_once_however_long():
    asked = []
    length_of = cache_by_name(lambda name: asked.append(name) or len(name))
    question = "How likely are you to recommend us? " * 50
    assert [length_of(question) for _ in range(3)] == [1800] * 3
    assert asked == [question]


def test_a_name_that_was_forgotten_gets_the_same_answer():
    upper = cache_by_name(str.upper)
    names = [f"name{number}" for number in range(30_000)] * 2
    assert list(map(upper, names)) == [name.upper() for name in names]


async def test_results_whose_keys_are_paragraphs_are_not_kept(world):
    gateway, rng = await world.gateway(), random.Random(0)
    gateway.add_tool("translate", lambda call: {rng.randbytes(2000).hex(" ", 8): "done" for _ in range(10)})
    async with bridge_to(gateway) as host:
        await host.open()
        await host.call("translate").get()

        async def translate():
            for _ in range(20):
                await host.call("translate").get()

        assert await bytes_kept_by(translate) < 5 * 2**20
