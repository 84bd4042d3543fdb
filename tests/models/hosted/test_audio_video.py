import base64

import pytest

from glasshound.core.messages import Media, UserMessage
from support.asking import PNG
from support.providers import Gemini


@pytest.mark.parametrize("mock", [Gemini], indirect=True)
@pytest.mark.parametrize("media_type", ["audio/wav", "audio/mpeg", "video/mp4", "video/webm"])
def test_gemini_takes_sound_and_video_unasked(mock, talk, media_type):
    talk.messages = [UserMessage("What is this?", (Media("file", media_type, "digest"),))]
    talk.step()
    assert talk.model.input_modalities == {"image", "audio", "video"}
    sent = mock.last["contents"][0]["parts"][1]["inlineData"]
    assert set(sent.values()) == {media_type, base64.urlsafe_b64encode(PNG).decode()}
