"""Media in a request, held to the same checks and limits as an attachment."""

import hashlib
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from glasshound.core.messages import Json, Media, MediaKind
from glasshound.core.words import GlasshoundError
from glasshound.engine.endpoint.errors import Refusal
from glasshound.engine.media import fitted
from glasshound.models.model import Model

MOST_BYTES = 200_000_000


class Uploads:
    """Every request of a conversation sends its files again, so the latest are not decoded twice."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._checked: dict[tuple[MediaKind, str], tuple[Media, bytes]] = {}  # oldest first

    def check(self, kind: MediaKind, data: bytes, place: str) -> tuple[Media, bytes]:
        """The file as the model is to get it."""
        key = (kind, _digest(data))
        found = self._checked.pop(key) if key in self._checked else self._fitted(kind, data, place)
        self._checked[key] = found
        while sum(len(data) for _, data in self._checked.values()) > MOST_BYTES:
            del self._checked[next(iter(self._checked))]
        return found

    def _fitted(self, kind: MediaKind, data: bytes, place: str) -> tuple[Media, bytes]:
        with TemporaryDirectory() as folder:
            (path := Path(folder, kind)).write_bytes(data)
            try:
                media, data = fitted(path, kind, self._model, lambda _: None)
            except GlasshoundError as error:
                about: Json = error.data | {"path": f"`{place}`"}
                if "cause" in about:  # a library's words, which may name the file too
                    about["cause"] = str(about["cause"]).replace(str(path), place)
                raise Refusal(error.code, place, **about) from error
        return replace(media, digest=_digest(data)), data


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
