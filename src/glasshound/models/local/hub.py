"""Where a checkpoint's files come from: a folder, or the Hugging Face hub through the model store."""

import errno
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Protocol

import httpx2
from huggingface_hub import constants, get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, LocalEntryNotFoundError, OfflineModeIsEnabled

from glasshound.core.errors import GlasshoundError
from glasshound.core.files import expand_user
from glasshound.core.settings import Settings
from glasshound.models.local.menu import HUB_ID, hub_id_of, menu_item
from glasshound.models.local.worker import InferenceJob

ABANDONED_SECONDS = 3600
DOWNLOADS = ".glasshound-downloads"  # in a model's folder: the files that Glasshound fetched, one to a line


class ModelSource(Protocol):
    name: str
    settings: Settings

    def cached(self, file: str) -> Path | None:
        """Return the file if it is on this machine."""

    def fetch(self, file: str) -> Path | None:
        """Return the file, downloading it if need be, or None if the checkpoint lacks it."""


def locate(name: str, settings: Settings, job: InferenceJob) -> ModelSource:
    """`name` is a folder or, if there is no such folder, a name on the menu or a hub id."""
    folder = expand_user(name)
    if name and os.path.isdir(folder):  # noqa: PTH112 - Path.is_dir raises on a name that is too long
        return Folder(str(folder.resolve()), settings)
    if menu_item(name) or (HUB_ID.fullmatch(name) and not os.path.lexists(folder)):
        return Hub(name, settings, job)
    raise GlasshoundError("local.no_folder", source=name)


def require_file(source: ModelSource, file: str) -> Path:
    if path := source.fetch(file):
        return path
    raise GlasshoundError("local.missing_file", source=source.name, file=file)


def store_of(settings: Settings) -> Path:
    """Return the download folder, which has the layout of a Hugging Face cache."""
    return expand_user(settings.model_store or constants.HF_HUB_CACHE).absolute()


def folder_in(store: Path, hub_id: str) -> Path:
    return store / f"models--{hub_id.replace('/', '--')}"


class Folder:
    def __init__(self, name: str, settings: Settings | None = None) -> None:
        self.name, self.settings = name, settings or Settings()

    def cached(self, file: str) -> Path | None:
        path = Path(self.name, file)
        return path if path.is_file() else None

    fetch = cached


class Hub:
    def __init__(self, name: str, settings: Settings, job: InferenceJob) -> None:
        self.name, self.settings = hub_id_of(name), settings
        self._job, self._store = job, store_of(settings)
        self._folder = folder_in(self._store, self.name)
        self._commit = item.revision if (item := menu_item(name)) else None  # otherwise, the first file pins it
        self._exists = False

    def cached(self, file: str) -> Path | None:
        found = self._look_up(file)
        return self._pin(found) if isinstance(found, str) else None

    def fetch(self, file: str) -> Path | None:
        return self._download(file) if self._look_up(file) is None else self.cached(file)

    def _look_up(self, file: str) -> object:
        """Return a path, None if the store knows nothing of the file, or a marker if the hub lacks it."""
        with self._converting_errors():
            return try_to_load_from_cache(self.name, file, self._store, self._commit)

    def _download(self, file: str) -> Path | None:
        # Xet downloads run in native threads, which Stop cannot reach.
        constants.HF_HUB_DISABLE_XET = True
        with self._converting_errors():
            if (size := self._size(file)) is None:
                self._mark_absent(file)
                return None
            self._make_room(size)
            bar: Any = self._progress_bar(size)
            path = hf_hub_download(self.name, file, revision=self._commit, cache_dir=self._store, tqdm_class=bar)
            pinned = self._pin(path)
            with (self._folder / DOWNLOADS).open("a", encoding="utf-8") as downloads:
                downloads.write(f"{self._commit}/{file}\n")
            return pinned

    def _mark_absent(self, file: str) -> None:
        """Record it as huggingface_hub does, so that a stored model needs no network."""
        mark = self._folder / ".no_exist" / str(self._commit) / file
        with suppress(OSError):  # a store may be read-only
            mark.parent.mkdir(parents=True, exist_ok=True)
            mark.touch()

    def _pin(self, path: str) -> Path:
        self._commit = path.rpartition(f"{self._folder.name}/snapshots/")[2].partition("/")[0]
        self._exists = True
        return Path(path)

    def _size(self, file: str) -> int | None:
        """Return None if the hub lacks the file. This reports a dead network at once, where a download would retry."""
        url = hf_hub_url(self.name, file, revision=self._commit)
        try:
            return get_hf_file_metadata(url, timeout=constants.HF_HUB_ETAG_TIMEOUT).size or 0
        except HfHubHTTPError as error:
            if error.response.status_code == 404 and self._exists:
                return None
            raise

    def _make_room(self, size: int) -> None:
        self._store.mkdir(parents=True, exist_ok=True)
        # huggingface_hub neither resumes nor removes what a killed download left.
        for part in self._folder.glob("blobs/*.incomplete"):
            if time.time() - part.stat().st_mtime > ABANDONED_SECONDS:
                part.unlink(missing_ok=True)
        if shutil.disk_usage(self._store).free < size:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def _progress_bar(self, size: int) -> object:
        """Return a substitute for the tqdm class that reports to the job."""
        done = 0

        def update(count: int) -> None:
            nonlocal done
            done += count
            self._job.progress("download", done, size or None)

        update(0)
        return lambda **_: nullcontext(SimpleNamespace(update=update))

    @contextmanager
    def _converting_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, httpx2.HTTPError, HFValidationError) as error:
            raise self._failure(error) from error

    def _failure(self, error: BaseException) -> GlasshoundError:
        match error:
            case LocalEntryNotFoundError(__cause__=BaseException() as cause):
                return self._failure(cause)
            case HFValidationError():
                return GlasshoundError("local.no_folder", source=self.name)
            case OfflineModeIsEnabled():
                return GlasshoundError("local.offline", source=self.name)
            case HfHubHTTPError(response=httpx2.Response(status_code=401 | 403 as status)):
                return GlasshoundError("local.refused", source=self.name, status=status)
            case HfHubHTTPError(response=httpx2.Response(status_code=404)):
                return GlasshoundError("local.not_on_hub", source=self.name)
            case HfHubHTTPError(response=response):
                return GlasshoundError("local.hub_failed", source=self.name, status=response.status_code)
            case OSError(strerror=str(cause)):
                return GlasshoundError("local.cannot_store", source=self.name, cause=cause, cache=self._store)
        return GlasshoundError("local.no_network", source=self.name, hub=constants.ENDPOINT, cause=error)
