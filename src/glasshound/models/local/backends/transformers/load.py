"""Finds a checkpoint before the slow import of torch, so that a wrong name is refused at once."""

from glasshound.core.settings import Settings
from glasshound.models.local.checkpoint import open_checkpoint
from glasshound.models.local.hub import locate
from glasshound.models.local.runner import Runner
from glasshound.models.local.worker import InferenceJob


def open_transformers(source: str, settings: Settings, job: InferenceJob) -> Runner:
    if settings.device:  # refuse a wrong device before the download
        from glasshound.models.local.backends.transformers.backend import choose_device

        choose_device(settings.device)
    checkpoint = open_checkpoint(locate(source, settings, job))
    from glasshound.models.local.backends.transformers.backend import TransformersBackend, choose_device

    backend = TransformersBackend(checkpoint, choose_device(settings.device), settings.dtype, job)
    return Runner(checkpoint.family, checkpoint.vocabulary, backend)
