"""Fixtures for the tests of local models. A test that uses `member` needs the `torch` marker."""

import asyncio
import json

import pytest

from glasshound.core.messages import Sampling, UserMessage
from glasshound.models.base import ModelRequest

TEMPLATES = ("gemma4_v5", "gemma4_v10", "qwen3_5_think", "qwen3_5_nothink")


@pytest.fixture
def reconfigure(tiny):
    def change(**values):
        config = tiny / "config.json"
        config.write_text(json.dumps(json.loads(config.read_text()) | values))

    return change


@pytest.fixture(scope="session", params=TEMPLATES)
def member(request, members):
    return members(request.param)


class Step(list):
    """The events of one step."""

    def all(self, type):
        return [event for event in self if event.type == type]

    def one(self, type):
        (event,) = self.all(type)
        return event

    @property
    def ids(self):
        return [token.id for token in self.all("token")]


@pytest.fixture
def ask():
    def run(model, *messages, system=(), tools=(), files=None, **sampling):
        messages = [UserMessage(message) if isinstance(message, str) else message for message in messages]
        request = ModelRequest(system, messages, tools, Sampling(**{"max_new_tokens": 8} | sampling), files)

        async def collect():
            return Step([event async for event in model.stream(request)])

        return asyncio.run(collect())

    return run
