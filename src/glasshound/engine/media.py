"""Pictures, sound and video, made fit for the model that is to read them."""

from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from glasshound.core.events import Notice
from glasshound.core.messages import Media, MediaKind
from glasshound.core.seams import load
from glasshound.core.words import GlasshoundError
from glasshound.journal.recorder import Recorder
from glasshound.models.model import Model, takes

SUFFIXES: dict[MediaKind, tuple[str, ...]] = {
    "image": (".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".tif", ".tiff"),
    "audio": (".wav", ".mp3", ".flac", ".ogg", ".oga", ".opus", ".m4a", ".aac", ".aif", ".aiff", ".weba"),
    "video": (".mp4", ".m4v", ".mov", ".webm", ".mkv", ".avi", ".mpg", ".mpeg"),
}
REFUSALS = {"image": "attach.no_vision", "audio": "attach.no_hearing", "video": "attach.no_video"}
Tell = Callable[[Notice], object]


def kind_of(path: Path) -> MediaKind | None:
    return next((kind for kind, suffixes in SUFFIXES.items() if path.suffix.lower() in suffixes), None)


def keep_media(recorder: Recorder, path: Path, kind: MediaKind, model: Model, tell: Tell) -> Media:
    media, data = fitted(path, kind, model, tell)
    return replace(media, digest=recorder.journal.put_blob(recorder.session, data))


def keep_image(recorder: Recorder, path: Path, model: Model, tell: Tell) -> Media:
    return keep_media(recorder, path, "image", model, tell)


def fitted(path: Path, kind: MediaKind, model: Model, tell: Tell) -> tuple[Media, bytes]:
    """The digest is left to whoever stores the bytes."""
    return _image(path, model, tell) if kind == "image" else _recording(path, kind, model)


def _image(path: Path, model: Model, tell: Tell) -> tuple[Media, bytes]:
    if "image" not in model.reads:
        raise GlasshoundError(REFUSALS["image"], path=path.name)
    data, media_type, shrunk = load("glasshound.core.images:fit_image")(path)
    if shrunk:
        tell(Notice("attach.shrunk", {"name": path.name}))
    return Media(path.name, media_type, ""), data


def _recording(path: Path, kind: MediaKind, model: Model) -> tuple[Media, bytes]:
    if not {kind, "audio"} & model.reads:  # a video file may hold only sound, as a browser's recordings do
        raise GlasshoundError(REFUSALS[kind], path=path.name)
    data, media_type, seconds = load("glasshound.core.recordings:fit_recording", "media")(path, kind == "video")
    media = Media(path.name, media_type, "", round(seconds, 2))
    if media.kind not in model.reads:
        raise GlasshoundError(REFUSALS[media.kind], path=path.name)
    if not takes(model, media):
        raise GlasshoundError("attach.too_long_to_hear", path=path.name, seconds=seconds, limit=model.longest_sound)
    return media, data
