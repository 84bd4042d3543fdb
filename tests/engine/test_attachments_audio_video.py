"""Sound and video as attachments: what is kept, what is sent to a hosted model, and what is refused."""

import base64
import io
import json
import random
import wave

import pytest

from glasshound.core.errors import GlasshoundError
from glasshound.core.media.audio_video import frames_of
from glasshound.journal.store import Journal
from support.driving import drive
from support.media import sound, video


def allow(rig, **fields):
    catalog = json.loads((rig.home / "extra_models.json").read_text())
    rig.write(rig.home / "extra_models.json", json.dumps({"scripted": catalog["scripted"] | fields}))


def sent(rig, name, content):
    allow(rig, audio=True, video=True)
    (media,) = drive(rig, attach=[rig.write(name, content)])[0].media
    return media, rig.model.requests[-1]["messages"][-1]["content"][-1]


@pytest.mark.parametrize(
    ("name", "form", "codec", "rate"),
    [
        ("a.wav", "wav", "pcm_f32le", 44_100),
        ("a.FLAC", "flac", "flac", 22_050),
        ("a.m4a", "ipod", "aac", 44_100),
        ("a.aac", "adts", "aac", 44_100),
        ("a.aiff", "aiff", "pcm_s16be", 8000),
        ("a.opus", "ogg", "libopus", 48_000),
        ("from a browser.webm", "webm", "libopus", 48_000),
        ("misnamed.mp3", "flac", "flac", 16_000),
    ],
)
def test_sound_is_sent_as_plain_wav(rig, name, form, codec, rate):
    media, part = sent(rig, name, sound(2, format=form, codec=codec, rate=rate, layout="stereo"))
    assert (media.kind, part["input_audio"]["format"]) == ("audio", "wav")
    with wave.open(io.BytesIO(base64.b64decode(part["input_audio"]["data"]))) as file:
        assert file.getparams()[:3] == (1, 2, 16_000)
        assert file.getnframes() / 16_000 == pytest.approx(2, abs=0.1) == media.seconds


def test_tags_need_not_be_utf_8(rig):
    data = sound(2, format="wav", codec="pcm_s16le")
    assert b"Lavf" in data and sent(rig, "a.wav", data.replace(b"Lavf", "中文".encode("big5")))[0].seconds == 2


def test_mp3_is_sent_as_it_is(rig):
    data = sound(format="mp3", codec="libmp3lame")
    assert sent(rig, "a.mp3", data)[1]["input_audio"] == {"data": base64.b64encode(data).decode(), "format": "mp3"}


@pytest.mark.parametrize(
    ("name", "form", "codec", "media_type"),
    [
        ("a.mp4", "mp4", "libx264", "video/mp4"),
        ("a.MOV", "mov", "libx264", "video/mp4"),
        ("a.webm", "webm", "libvpx", "video/webm"),
        ("a.mkv", "matroska", "libx264", "video/webm"),
        ("a.avi", "avi", "mpeg4", "video/x-msvideo"),
        ("a.mpg", "mpeg", "mpeg2video", "video/mpeg"),
    ],
)
def test_video_is_sent_as_it_is(rig, name, form, codec, media_type):
    data = video(25, rate=25, format=form, codec=codec)
    media, part = sent(rig, name, data)
    assert part == {
        "type": "video_url",
        "video_url": {"url": f"data:{media_type};base64,{base64.b64encode(data).decode()}"},
    }
    assert media.seconds == pytest.approx(1, abs=0.1)
    assert [time for time, _ in frames_of(data, {0, 10}, lambda: None)] == pytest.approx([0, 0.4])


def test_a_phone_s_video_is_turned_upright():
    ((_, lying),), ((_, upright),) = (frames_of(video(1, size=(96, 64), rotation=turn), {0}, list) for turn in (0, 90))
    assert upright.size == (64, 96) and upright.getpixel((0, 95)) == lying.getpixel((0, 0))


def test_a_file_is_stored_once_however_often_it_is_attached(rig):
    data = video()
    first, second = (sent(rig, name, data)[0] for name in ("a.mp4", "b.mp4"))
    with Journal() as journal:
        assert first.digest == second.digest and journal.blob(first.digest) == data


def halved(data):
    return data[: len(data) // 2]


BAD = {
    "junk.mp4": (lambda: random.Random(0).randbytes(5000), "cannot be read as sound or video"),
    "empty.wav": (bytes, "cannot be read as sound or video"),
    "half.mp4": (lambda: halved(video()), "cannot be read as sound or video"),
    "half.mkv": (lambda: halved(video(40, format="matroska")), "ends before its header says"),
    "half.flac": (lambda: halved(sound(9, format="flac", codec="flac")), "ends before its header says|cannot be read"),
    "half.weba": (lambda: halved(sound(9, format="webm", codec="libopus", rate=48_000)), "ends before"),
    "playlist.mp4": (lambda: b"ffconcat version 1.0\nfile other.mp4\n", "cannot be read as sound or video"),
    "click.wav": (lambda: sound(0.01), "no sound as long as 0.1 s"),
    "silent film.m4a": (video, "no sound as long as 0.1 s"),
    "long.wav": (lambda: sound(610, rate=1000), "more than 600 s"),
    "long.mp4": (lambda: video(610, size=(16, 16), rate=1), "more than 600 s"),
    "sharp.avi": (lambda: video(1, size=(4096, 2560), format="avi", codec="mpeg4"), "10,000,000 pixels"),
    "heavy.mp4": (lambda: bytes(50_000_001), "50,000,000 bytes"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_damaged_or_oversized_file_is_refused_before_the_turn(rig, name):
    make, cause = BAD[name]
    rig.write("other.mp4", video())
    with pytest.raises(GlasshoundError, match=cause) as caught:
        sent(rig, name, make())
    with Journal() as journal:
        assert name in str(caught.value) and not rig.model.requests and not journal.sessions()


@pytest.mark.parametrize(
    ("fields", "name", "cause"),
    [
        ({}, "a.wav", "cannot hear sound"),
        ({"audio": True}, "a.mp4", "cannot watch video"),
        ({"type": "custom_anthropic", "audio": True}, "a.wav", "cannot hear sound"),
        ({"type": "custom_openai_responses", "video": True}, "a.mp4", "cannot watch video"),
        ({"type": "custom_gemini", "video": False}, "a.mp4", "cannot watch video"),
    ],
)
def test_a_kind_that_the_entry_or_its_protocol_lacks_is_refused(rig, fields, name, cause):
    allow(rig, **fields)
    with pytest.raises(GlasshoundError, match=cause):
        drive(rig, attach=[rig.write(name, sound() if name == "a.wav" else video())])
    assert not rig.model.requests


def test_a_model_that_cannot_hear_reads_a_note_where_a_sound_was(rig):
    allow(rig, audio=True)
    session = drive(rig, attach=[rig.write("a.wav", sound())])[0].session
    allow(rig, audio=False)
    drive(rig, resume=session)
    assert "a.wav was left out" in rig.sent("user")[0] and "input_audio" not in json.dumps(rig.model.requests[-1])
