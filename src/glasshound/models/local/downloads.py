"""The model store: downloading ahead of a turn, listing and deleting."""

import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from huggingface_hub import DeleteCacheStrategy

from glasshound.core.errors import GlasshoundError, needs_extra
from glasshound.core.settings import Settings
from glasshound.models.local.backends.registry import LLAMA_CPP, backend_for
from glasshound.models.local.checkpoint import fetch_weights, model_type_of, processor_settings, profile_of, recognise
from glasshound.models.local.families.registry import FAMILIES
from glasshound.models.local.hub import DOWNLOADS, Folder, folder_in, locate, store_of
from glasshound.models.local.menu import drafter_of, hub_id_of, menu_item
from glasshound.models.local.worker import InferenceJob, Worker

logging.getLogger("huggingface_hub").setLevel(logging.CRITICAL)  # failures arrive as exceptions


class StoredModel(NamedTuple):
    hub_id: str
    place: Path
    size: int  # in bytes

    @property
    def unfinished(self) -> bool:
        """Known only for the menu's models, since other programs may store theirs in the same folder."""
        if not (item := menu_item(self.hub_id)):
            return False
        for snapshot in self.place.glob(f"snapshots/{item.revision or '*'}"):
            with suppress(GlasshoundError):
                return not fetch_weights(Folder(str(snapshot)))
        return True

    @property
    def is_ours(self) -> bool:
        """Whether Glasshound downloaded all of it. Another program's model may be the only copy."""
        snapshots = self.place / "snapshots"
        try:
            downloaded = (self.place / DOWNLOADS).read_text("utf-8", "replace").splitlines()
        except OSError:
            return False
        present = {str(path.relative_to(snapshots)) for path in snapshots.rglob("*") if not path.is_dir()}
        return present <= set(downloaded)


def stored_models(settings: Settings) -> list[StoredModel]:
    store = store_of(settings)
    hub_ids = (place.name.removeprefix("models--").replace("--", "/") for place in store.glob("models--*/"))
    folders = {hub_id: folder_in(store, hub_id) for hub_id in sorted(hub_ids, key=str.lower)}
    return [StoredModel(hub_id, place, _size(place)) for hub_id, place in folders.items()]


def pull(name: str, settings: Settings, job: InferenceJob) -> Iterator[tuple[str, int]]:
    """Download all that a turn with these settings needs. Yield each checkpoint's name and size."""
    names: list[str | None] = [name]
    if settings.speculation in ("draft_model", "mtp"):
        names.append(settings.draft_model or drafter_of(name, settings.speculation))
    for hub_id in map(hub_id_of, filter(None, names)):
        yield hub_id, sum(file.stat().st_size for file in _fetch(hub_id, settings, job))


async def is_downloadable(name: str, settings: Settings) -> bool:
    """Check by fetching one small file. Other failures than a refusal, such as a dead network, are raised."""
    try:
        await Worker().result(lambda job: model_type_of(locate(name, settings, job)), lambda _: None)
    except GlasshoundError as error:
        if error.code not in ("local.refused", "local.not_on_hub"):
            raise
        return False
    return True


def remove(name: str, settings: Settings, confirm: Callable[[StoredModel], bool]) -> StoredModel:
    """Delete a model. The name only selects among stored models, and is never used as a path.

    `confirm` is called before deleting anything that Glasshound did not download.
    """
    store, hub_id = store_of(settings), hub_id_of(name)
    matches = [model for model in stored_models(settings) if model.hub_id.lower() == hub_id.lower()]
    if not (model := min(matches, key=lambda model: model.hub_id != hub_id, default=None)):  # the exact case first
        raise GlasshoundError("store.not_stored", name=name, store=store)
    if not (model.is_ours or confirm(model)):
        raise GlasshoundError("store.kept", name=model.hub_id)
    if model.place.is_symlink():
        model.place.unlink()
    else:  # huggingface_hub also frees the shared files that only this model uses
        nothing = frozenset[Path]()
        DeleteCacheStrategy(model.size, nothing, nothing, frozenset({model.place}), nothing, cache_dir=store).execute()
    if model.place.exists():  # huggingface_hub only logs a failure
        raise GlasshoundError("store.not_removed", place=model.place)
    return model


def _fetch(name: str, settings: Settings, job: InferenceJob) -> list[Path]:
    if backend_for("local", name) == LLAMA_CPP:
        with needs_extra(LLAMA_CPP.extra):
            from glasshound.models.local.backends.llama_cpp.gguf import fetch_gguf
        return fetch_gguf(name, settings, job)
    source = locate(name, settings, job)
    # An MTP drafter belongs to no family, and needs no vocabulary.
    model_type = model_type_of(source)
    if not (model_type.endswith("_assistant") or model_type in {family.mtp_model_type for family in FAMILIES}):
        recognise(source)
        for kind in profile_of(source)[1]:
            try:
                processor_settings(source, kind)
            except GlasshoundError as error:
                if error.code != "local.missing_file":  # without the file, the model still takes text
                    raise
    return fetch_weights(source)


def _size(place: Path) -> int:
    """A snapshot's files are mostly links to blobs, and each blob counts once."""
    sizes = {}
    for file in place.rglob("*"):
        with suppress(OSError):  # a download may be moving it
            if file.is_file():
                sizes[file.resolve()] = file.stat().st_size
    return sum(sizes.values())
