"""Finds a checkpoint before torch is imported, which takes seconds, so that a wrong name is refused at once."""

from glasshound.core.lazy import load
from glasshound.core.settings import Settings
from glasshound.models.local.checkpoint import open_checkpoint
from glasshound.models.local.hub import locate
from glasshound.models.local.runner import Runner
from glasshound.models.local.worker import InferenceJob

_BACKENDS = "glasshound.models.local.backends"


def open_transformers(source: str, settings: Settings, job: InferenceJob) -> Runner:
    if settings.device:  # a wrong one must not cost a download
        _device(settings)
    checkpoint = open_checkpoint(locate(source, settings, job))
    backend = load(f"{_BACKENDS}.transformers.backend:TransformersBackend", "local")
    return Runner(checkpoint.family, checkpoint.vocabulary, backend(checkpoint, _device(settings), settings.dtype, job))


def _device(settings: Settings) -> object:
    return load(f"{_BACKENDS}.transformers.backend:choose_device", "local")(settings.device)
