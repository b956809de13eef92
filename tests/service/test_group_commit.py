"""Requests to the embedded service that come together share a transaction."""

import asyncio

import pytest

from fanin.backends.settings import Settings
from fanin.schemas.errors import Unavailable
from fanin.schemas.jsontext import dumps
from fanin.schemas.nodes import parse_node
from fanin.service.embedded.service import EmbeddedService
from tests.support import event, node

ADD = {"op": "apply", "databaseId": "d", "key": "k", "operationType": "increment", "values": [1]}


@pytest.fixture
async def service(tmp_path):
    service = EmbeddedService(Settings(data=tmp_path))
    await service.apply([parse_node(node())])
    yield service
    await service.close()


async def test_each_request_of_one_transaction_gets_its_own_answer(service):
    statements = []
    await service.call(service.core._database.set_trace_callback, statements.append)
    sending = [service.send([dumps(event("A", n)), dumps(event("B", n))]) for n in range(20)]
    asking = [service.command(dumps(ADD)) for _ in range(20)]
    replies = await asyncio.gather(
        *(own for pair in zip(sending, asking, strict=True) for own in pair)
    )
    assert [reply.decoded() for reply in replies[1::2]] == list(range(1, 21))
    assert sum(own.startswith("UPDATE clock") for own in statements) == 1
    assert [(await service.execution("n", str(n))).outcome for n in range(20)] == ["merged"] * 20


async def test_a_request_that_is_given_up_takes_no_other_with_it(service):
    first, second = (asyncio.create_task(service.send([dumps(event("A", n))])) for n in range(2))
    await asyncio.sleep(0)
    first.cancel()
    await second
    assert await service.execution("n", "1")


async def test_all_requests_of_a_transaction_that_fails_are_told(service):
    execute = service.core._database.execute
    await service.call(execute, "PRAGMA query_only = ON")
    sending = [service.send([dumps(event("A", n))]) for n in range(3)]
    failures = await asyncio.gather(*sending, return_exceptions=True)
    assert [type(own) for own in failures] == [Unavailable] * 3
    await service.call(execute, "PRAGMA query_only = OFF")
    await service.send([dumps(event("A", "later"))])
    assert await service.waiting_counts() == {"n": 1}
