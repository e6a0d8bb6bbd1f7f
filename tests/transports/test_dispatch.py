"""Routing the gateway's messages, below the process and on virtual time."""

import json

import pytest
import trio
import trio.testing

from mcp_remote_trio.blobs.message_buffer import END_BYTES, Envelope, MessageBuffer, guess_envelope
from mcp_remote_trio.common.open_files import OpenFiles
from mcp_remote_trio.common.tasks import Supervisor
from mcp_remote_trio.errors import BridgeError, RpcError
from mcp_remote_trio.net.urls import Url
from mcp_remote_trio.protocol.messages import Request
from mcp_remote_trio.protocol.versions import SUBSCRIPTION_KEY
from mcp_remote_trio.transports.in_flight import OutgoingCalls
from mcp_remote_trio.transports.message_router import PipeMessageRouter

LARGE = "QUJD" * 100_000


class Client:
    def __init__(self):
        self.notes, self.questions = [], []
        self.is_reading = trio.Event()

    async def notify(self, note):
        self.notes.append(note)

    async def ask(self, request):
        await self.is_reading.wait()
        self.questions.append(request)
        request.on_forwarded()
        await trio.sleep(10)
        return {}


class Pipe:
    def __init__(self, nursery):
        self.answers, self.client = [], Client()
        self.dispatcher = PipeMessageRouter(
            Url.parse("ws://localhost"), Supervisor(nursery), OutgoingCalls(), self._send
        )
        self.dispatcher.standing_caller = self.client

    async def _send(self, answer):
        self.answers.append(answer)

    def begin(self, method="tools/call", caller=None, **fields):
        return self.dispatcher.calls.begin(Request(method, **fields), caller or self.client)

    async def receive(self, **message):
        with MessageBuffer(2**20) as buffer:
            await buffer.add(json.dumps({"jsonrpc": "2.0"} | message).encode())
            await self.dispatcher.take(buffer)


@pytest.fixture
def pipe(nursery):
    return Pipe(nursery)


@pytest.mark.parametrize("spelling", [int, str, float])
async def test_a_reply_finds_its_call_however_the_id_is_written(pipe, spelling):
    with pipe.begin(), pipe.begin() as second:
        await pipe.receive(id=spelling(second.id), result="mine")
        assert await second.result() == "mine"


async def test_the_first_reply_stands(pipe):
    with pipe.begin() as call:
        await pipe.receive(id=call.id, result=1)
        await pipe.receive(id=call.id, result=2)
        assert await call.result() == 1


async def test_an_error_with_no_id_goes_to_the_only_call(pipe):
    with pipe.begin() as call:
        await pipe.receive(id=None, error={"code": 1, "message": "no"})
        with pytest.raises(RpcError):
            await call.result()


async def test_an_error_with_no_id_is_not_guessed_among_several_calls(pipe):
    with pipe.begin() as first, pipe.begin() as second:
        await pipe.receive(id=None, error={"code": 1, "message": "no"})
        assert not (first.is_settled or second.is_settled)


async def test_an_unreadable_notification_costs_no_call_its_result(pipe):
    with pipe.begin() as call:
        await pipe.receive(method="notifications/message", params={"data": float("nan")})
        assert not call.is_settled


async def test_an_unreadable_reply_fails_only_its_own_call(pipe):
    with pipe.begin() as first, pipe.begin() as second:
        await pipe.receive(id=first.id, result={"method": float("nan")})
        assert not second.is_settled
        with pytest.raises(BridgeError, match="NaN"):
            await first.result()


async def test_an_unreadable_question_is_refused_so_that_the_gateway_does_not_wait(pipe):
    await pipe.receive(id="q", method="roots/list", params={"a": float("nan")})
    await trio.testing.wait_all_tasks_blocked()
    assert [(answer["id"], answer["error"]["code"]) for answer in pipe.answers] == [("q", -32700)]


async def test_the_reader_waits_until_a_question_is_on_its_way_to_the_client(pipe, autojump_clock):
    with trio.move_on_after(100) as waiting:
        await pipe.receive(id="q", method="roots/list")
    assert waiting.cancelled_caught


async def test_the_reader_does_not_wait_for_the_answer(pipe, autojump_clock):
    pipe.client.is_reading.set()
    await pipe.receive(id="q", method="roots/list")
    assert pipe.answers == []
    await trio.sleep(11)
    assert pipe.answers == [{"jsonrpc": "2.0", "id": "q", "result": {}}]


async def test_a_withdrawn_question_gets_no_answer(pipe, autojump_clock):
    pipe.client.is_reading.set()
    await pipe.receive(id="q", method="roots/list")
    await pipe.receive(method="notifications/cancelled", params={"requestId": "q"})
    await trio.sleep(11)
    assert pipe.answers == []


async def test_progress_goes_to_the_call_that_has_its_token(pipe):
    other = Client()
    with pipe.begin(caller=other, params={"_meta": {"progressToken": "t"}}):
        await pipe.receive(method="notifications/progress", params={"progressToken": "t"})
    assert len(other.notes) == 1
    assert pipe.client.notes == []


async def test_a_subscription_that_the_gateway_cancels_ends_under_the_clients_id(pipe):
    with pipe.begin("subscriptions/listen", id="theirs") as call:
        await pipe.receive(method="notifications/cancelled", params={"requestId": call.id})
        assert [note.params for note in pipe.client.notes] == [{"requestId": "theirs"}]
        assert (await call.result())["_meta"] == {SUBSCRIPTION_KEY: "theirs"}


async def test_a_large_replys_spool_is_held_by_its_request_alone(pipe):
    with OpenFiles() as files:
        with pipe.begin(files=files) as call:
            await pipe.receive(id=call.id, result=LARGE)
            await call.result()
        [spool] = files.held
        assert spool.holders == 1
    assert spool.holders == 0


async def test_a_large_reply_that_no_request_will_own_is_read_into_memory(pipe):
    with pipe.begin() as call:
        await pipe.receive(id=call.id, result=LARGE)
        assert await call.result() == LARGE


@pytest.mark.parametrize(
    ("message", "envelope"),
    [
        (b'{"jsonrpc":"2.0","id":1,"result":{"method":"x","id":9%s}}', Envelope(1, False)),
        (b'{"result":{"a":1%s},"id":"b","jsonrpc":"2.0"}', Envelope("b", False)),
        (b'{"params":{"a":1%s},"method":"x"}', Envelope(None, True)),
        (b'{"method":"x","params":{"a":1%s,"id":3}}', Envelope(None, True)),
        (b' { "id" : 4 , "method" : "x" , "params" : [%s', Envelope(4, True)),
        (b"not json%s", Envelope(None, False, looks_like_json=False)),
    ],
)
async def test_what_the_ends_of_an_unreadable_message_tell(message, envelope):
    message %= b" " * 1000
    assert guess_envelope(message[:END_BYTES], message[-END_BYTES:]) == envelope


@pytest.mark.parametrize("method", ["tools/call", "tools/list", "prompts/list"])
async def test_an_unknown_method_with_no_id_is_not_one_of_the_tools(pipe, method):
    with pipe.begin(method) as call:
        await pipe.receive(id=None, error={"code": -32601, "message": "Method not found"})
        assert call.is_settled == (method == "prompts/list")


async def test_an_error_with_no_id_is_not_about_a_subscription_that_is_open(pipe):
    with pipe.begin("subscriptions/listen") as subscription, pipe.begin() as call:
        acknowledgement = {"_meta": {SUBSCRIPTION_KEY: subscription.id}}
        await pipe.receive(method="notifications/subscriptions/acknowledged", params=acknowledgement)
        await pipe.receive(id=None, error={"code": -32600, "message": "Invalid request"})
        assert call.is_settled
        assert not subscription.is_settled


@pytest.mark.parametrize(("fields", "reason"), [({}, "neither a result"), ({"error": "Out of ink"}, "Out of ink")])
async def test_a_reply_that_is_no_json_rpc_fails_its_call(pipe, fields, reason, autojump_clock):
    with pipe.begin() as call, trio.fail_after(1):
        await pipe.receive(id=call.id, **fields)
        with pytest.raises(BridgeError, match=reason):
            await call.result()


async def test_a_question_that_is_no_json_rpc_is_refused(pipe):
    await pipe.receive(jsonrpc="1.0", id="q", method="roots/list")
    await trio.testing.wait_all_tasks_blocked()
    assert [(answer["id"], answer["error"]["code"]) for answer in pipe.answers] == [("q", -32600)]
