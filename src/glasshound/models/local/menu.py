"""The checkpoints in `menu.toml`, and the one to recommend to a user who has no API key."""

import math
import os
import re
import subprocess
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
MAX_GIGABYTES = 10  # more is too much for a first download, and too slow on a CPU
CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


class MenuItem(NamedTuple):
    name: str
    hub_id: str
    gigabytes: float
    exact: bool = False
    revision: str | None = None
    draft_model: str | None = None
    mtp: str | None = None
    recommend: bool = False
    fallback: bool = False

    @property
    def size(self) -> str:
        return f"{'' if self.exact else '~'}{self.gigabytes} GB"


_LINES = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
MENU = tuple(MenuItem(name, **line) for name, line in _LINES.items())
FALLBACK = next(item for item in MENU if item.fallback)


def menu_item(name: str) -> MenuItem | None:
    """Find an item by its name or its hub id."""
    return next((item for item in MENU if name.strip().lower() in (item.name, item.hub_id.lower())), None)


def hub_id_of(name: str) -> str:
    return item.hub_id if (item := menu_item(name)) else name


def drafter_of(name: str, speculation: str) -> str | None:
    item = menu_item(name)
    return item and (item.mtp if speculation == "mtp" else item.draft_model)


def recommended() -> MenuItem:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, ValueError):  # no container limit
        memory = min(memory, int(CONTAINER_LIMIT.read_text()))
    return largest_fitting(memory / 1e9, _gpu_memory())


def largest_fitting(memory: float, gpu_memory: float = math.inf) -> MenuItem:
    """Sizes are in gigabytes. A CPU may hold weights at twice their size, and other things need room too."""
    sizes = sorted((item for item in MENU if item.recommend), key=lambda item: item.gigabytes)
    room = min(memory / 3, gpu_memory / 1.5, MAX_GIGABYTES)
    return [sizes[0], *(item for item in sizes if item.gigabytes <= room)][-1]


def _gpu_memory() -> float:
    """Ask nvidia-smi, as torch takes seconds to load. Apple's GPUs share the main memory."""
    query = ["nvidia-smi", "--id=0", "--query-gpu=memory.total", "--format=csv,noheader,nounits"]
    with suppress(OSError, ValueError, subprocess.SubprocessError):
        return int(subprocess.run(query, capture_output=True, check=True, timeout=3).stdout) * 2**20 / 1e9
    return math.inf
