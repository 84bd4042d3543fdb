"""A late step does no work for the earlier ones, and keeps nothing of them."""

import gc
from dataclasses import replace

import httpx2
import pytest

from glasshound.core.messages import Media, UserMessage
from support.asking import PNG
from support.providers import Anthropic, Chat, Responses

pytestmark = pytest.mark.parametrize("mock", [Chat, Anthropic, Responses], indirect=True)


def test_a_message_is_converted_once_even_if_the_history_is_edited(mock, talk):
    loaded, request = [], talk.request
    talk.request = lambda: replace(request(), load_media=lambda digest: loaded.append(digest) or PNG)
    talk.messages.append(UserMessage("See.", (Media("shot.png", "image/png", "digest"),)))
    talk.step(), talk.step()
    del talk.messages[0]
    talk.step()
    assert loaded == ["digest"]
    assert "Begin." not in str(mock.last)


def test_a_recorded_request_is_not_changed_by_later_ones(mock, talk):
    recorded = []
    for _ in range(3):
        talk.step()
        recorded.append(talk.events[0].body)
        del talk.messages[-2]  # so that the next prompt follows a prompt
    assert recorded == [request.body for request in mock.received]


def test_a_sent_request_is_freed_without_a_collection(mock, talk, request):
    def count():
        return sum(type(one) is httpx2.Request for one in gc.get_objects())

    talk.step()
    gc.disable()
    request.addfinalizer(gc.enable)
    before = count()
    talk.step(), talk.step()
    assert count() == before
