"""Checking audio and video files, converting them to forms that every provider takes, and decoding them."""

import io
import wave
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import av
from av.container import InputContainer
from av.video.reformatter import VideoReformatter
from PIL import Image

from glasshound.core.errors import GlasshoundError
from glasshound.core.files import check_attachment

MAX_FILE_BYTES = 50_000_000
MAX_SECONDS = 600
MAX_FRAME_PIXELS = 10_000_000  # 4K fits
MIN_SECONDS = 0.1  # of sound
SENT_RATE = 16_000  # samples a second, which is what models listen at
# By FFmpeg's name for the format. Those left out include playlists, which would open other files and addresses.
_VIDEOS = {"mov": "video/mp4", "matroska": "video/webm", "avi": "video/x-msvideo", "mpeg": "video/mpeg"}
_FORMATS = (*_VIDEOS, "wav", "mp3", "flac", "ogg", "aac", "aiff")
_TIMED = ("mov", "matroska", "flac")  # these state their length, where for others FFmpeg may guess it
# Tags need not be UTF-8. PyAV 19 knows that, and no longer takes this argument.
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.partition(".")[0]) < 19 else {}


class MediaFile(NamedTuple):
    data: bytes
    media_type: str
    seconds: float


class VideoLength(NamedTuple):
    frames: int
    seconds: float


def prepare_audio_video(path: Path, with_picture: bool) -> MediaFile:
    """Video is sent unchanged. Audio becomes WAV unless it is MP3, as some providers take nothing else."""
    try:
        check_attachment(path, path, MAX_FILE_BYTES)
        data = path.read_bytes()
        with _opened(data) as file:
            form, is_video = file.format.name.partition(",")[0], with_picture and bool(file.streams.video)
        if form in _TIMED:
            _refuse_truncated(path, data)
        if is_video and form in _VIDEOS:
            return MediaFile(data, _VIDEOS[form], _checked_video(path, data))
        samples = _checked_sound(path, data)
    except (OSError, av.FFmpegError, ValueError) as error:
        raise GlasshoundError("attach.bad_recording", path=path, cause=cause_of(error)) from error
    seconds = len(samples) / 2 / SENT_RATE
    return MediaFile(data, "audio/mpeg", seconds) if form == "mp3" else MediaFile(_wav(samples), "audio/wav", seconds)


def cause_of(error: Exception) -> str:
    return str(getattr(error, "strerror", None) or error)


def samples_of(data: bytes, rate: int) -> Iterator[bytes]:
    """Yield the audio as chunks of mono 16-bit samples."""
    resampler = av.AudioResampler("s16", "mono", rate)
    with _opened(data) as file:
        for frame in file.decode(audio=0) if file.streams.audio else ():
            yield from map(_bytes_of, resampler.resample(frame))
        yield from map(_bytes_of, resampler.resample(None))


def video_length(data: bytes) -> VideoLength:
    """Count the packets, because a header may omit the length or state it wrongly."""
    with _opened(data) as file:
        stream = file.streams.video[0]
        packets = (packet for packet in file.demux(stream) if packet.size and not packet.is_discard)
        times = [packet.pts if packet.pts is not None else packet.dts for packet in packets]
        known = [time for time in times if time is not None] or [0]
        last_frame = 1 / (stream.guessed_rate or 1)
        return VideoLength(len(times), float((max(known) - min(known)) * (stream.time_base or 0) + last_frame))


def frames_of(data: bytes, indexes: Collection[int], check: Callable[[], None]) -> Iterator[tuple[float, Image.Image]]:
    """Yield the time and upright image of the frames at these indexes. `check` is called for every frame decoded."""
    with _opened(data) as file:
        stream, start = file.streams.video[0], None
        stream.codec_context.thread_type = "AUTO"
        # PyAV's own converter lives as long as this thread, and a process forked meanwhile hangs while freeing it.
        converter = VideoReformatter()
        for index, frame in enumerate(file.decode(stream)):
            check()
            time = index / (stream.guessed_rate or 1) if frame.pts is None else frame.pts * (frame.time_base or 0)
            start = time if start is None else start
            if index in indexes:
                picture: Image.Image = converter.reformat(frame, format="rgb24").to_image()  # type: ignore[no-untyped-call]
                yield float(time - start), picture.rotate(frame.rotation, expand=True)


@contextmanager
def _opened(data: bytes) -> Iterator[InputContainer]:
    options = {"format_whitelist": ",".join(_FORMATS)}
    with av.open(io.BytesIO(data), "r", container_options=options, **_ANY_TAGS) as file:
        yield file


def _check_length(path: Path, seconds: float) -> None:
    if seconds > MAX_SECONDS + 1:  # encoders pad a little
        raise GlasshoundError("attach.too_long", path=path, limit=MAX_SECONDS)


def _checked_video(path: Path, data: bytes) -> float:
    length = video_length(data)
    _check_length(path, length.seconds)
    with _opened(data) as file:
        stream = file.streams.video[0]
        if stream.codec_context is None or not length.frames:
            raise GlasshoundError("attach.empty_recording", path=path)
        if stream.codec_context.width * stream.codec_context.height > MAX_FRAME_PIXELS:
            raise GlasshoundError("attach.too_many_pixels", path=path, limit=MAX_FRAME_PIXELS)
        # Decoding every frame would keep the user waiting, and the others depend on these.
        key_frames = (packet for packet in file.demux(stream) if packet.is_keyframe or not packet.size)
        if not sum(len(packet.decode()) for packet in key_frames):
            raise GlasshoundError("attach.empty_recording", path=path)
    return length.seconds


def _refuse_truncated(path: Path, data: bytes) -> None:
    """Refuse a truncated file: it still opens, and its header still states the full length."""
    with _opened(data) as file:
        packets = (packet for packet in file.demux() if packet.time_base and packet.pts is not None)
        end = max((((p.pts or 0) + (p.duration or 0)) * (p.time_base or 0) for p in packets), default=None)
        if end is not None and end < 0.9 * (file.duration or 0) / av.time_base - 0.5:
            raise GlasshoundError("attach.cut_short", path=path)


def _checked_sound(path: Path, data: bytes) -> bytearray:
    samples = bytearray()
    for piece in samples_of(data, SENT_RATE):
        samples += piece
        _check_length(path, len(samples) / 2 / SENT_RATE)
    if len(samples) / 2 / SENT_RATE < MIN_SECONDS:
        raise GlasshoundError("attach.empty_recording", path=path)
    return samples


def _bytes_of(frame: av.AudioFrame) -> bytes:
    return bytes(frame.planes[0])[: 2 * frame.samples]  # a plane is padded


def _wav(samples: bytearray) -> bytes:
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as file:
        file.setparams((1, 2, SENT_RATE, 0, "NONE", ""))
        file.writeframes(samples)
    return buffer.getvalue()
