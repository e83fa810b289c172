import asyncio

import pytest

from extender.kube.client import Api
from tests.kube.relay import Relay


@pytest.fixture
def relay(unscheduled, proxy):
    return Relay(proxy)


@pytest.fixture
async def relayed_api(relay):
    async with await Api.connect(relay.kubeconfig) as api:
        yield api


@pytest.fixture
async def background():
    """Starts a coroutine that is cancelled after the test, and must not have failed by then."""
    tasks = []

    def start(work):
        tasks.append(asyncio.create_task(work))
        return tasks[-1]

    yield start
    for task in tasks:
        task.cancel()
    outcomes = await asyncio.gather(*tasks, return_exceptions=True)
    assert [outcome for outcome in outcomes if isinstance(outcome, Exception)] == []
