"""Wraps llama.cpp's C API for loading a model and reporting errors."""

import ctypes
import os
import re
import weakref
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llama_cpp as llama

from glasshound.core.errors import GlasshoundError
from glasshound.models.local.worker import Stopped

ERROR_LEVEL = 4
ALL_LAYERS = -1
_errors: deque[str] = deque(maxlen=8)


@llama.llama_log_callback  # type: ignore[untyped-decorator]
def _log(level: int, text: bytes, _: object) -> None:
    """Keep llama.cpp's log off the terminal. Save its errors, since it gives their causes in no other way."""
    if level == ERROR_LEVEL:
        _errors.append(text.decode(errors="replace"))


llama.llama_log_set(_log, ctypes.c_void_p())
llama.llama_backend_init()


def last_error() -> str:
    """Return the first error since the last call. The later ones only repeat it."""
    first = _errors[0] if _errors else "?"
    _errors.clear()
    return re.sub(r"^(\w+: )?(error loading model: )?", "", first).strip().rstrip(".")


def is_stopped(check: Callable[[], None]) -> bool:
    """For use in a C callback, which cannot raise."""
    try:
        check()
    except Stopped:
        return True
    return False


def owned(owner: object, handle: Any, free: Callable[[Any], None]) -> Any:
    """Free the handle with its owner, but never at exit, when the worker may still be using it."""
    weakref.finalize(owner, free, handle).atexit = False
    return handle


class LlamaModel:
    def __init__(self, path: Path, progress: Callable[[float], None], **options: int) -> None:
        parameters = llama.llama_model_default_params()
        for name, value in options.items():
            setattr(parameters, name, value)
        keep_going = llama.llama_progress_callback(lambda share, _: not is_stopped(lambda: progress(share)))
        parameters.progress_callback = keep_going
        _errors.clear()
        if not (handle := llama.llama_model_load_from_file(os.fsencode(path), parameters)):
            progress(0)  # raises if the job was stopped
            raise GlasshoundError("gguf.damaged", path=path, cause=last_error())
        self.handle = owned(self, handle, llama.llama_model_free)

    def metadata(self, key: str) -> str:
        """Empty if the file has no such key."""
        size = llama.llama_model_meta_val_str(self.handle, key.encode(), b"", 0) + 1
        buffer: Any = ctypes.create_string_buffer(max(size, 1))
        llama.llama_model_meta_val_str(self.handle, key.encode(), buffer, len(buffer))
        return str(buffer.value.decode(errors="replace"))


def placement_on(device: str | None) -> dict[str, int]:
    """Return the options that put weights on the device. With no GPU named, llama.cpp uses them all."""
    name = (device or "").strip().lower()
    gpu = re.fullmatch(r"(?:cuda|mps|gpu)(?::(\d{1,2}))?", name)
    if name not in ("", "cpu") and not (gpu and llama.llama_supports_gpu_offload()):
        raise GlasshoundError("gguf.no_gpu" if gpu else "gguf.bad_device", device=device)
    if name == "cpu" or not llama.llama_supports_gpu_offload():
        return {"n_gpu_layers": 0, "split_mode": llama.LLAMA_SPLIT_MODE_NONE, "main_gpu": -1}
    only_one = {"split_mode": llama.LLAMA_SPLIT_MODE_NONE, "main_gpu": int(gpu[1])} if gpu and gpu[1] else {}
    return {"n_gpu_layers": ALL_LAYERS, **only_one}
