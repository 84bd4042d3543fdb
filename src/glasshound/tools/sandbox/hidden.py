"""Find the secrets files in the folders that a sandbox mounts, so that it can hide them."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from glasshound.core.secrets import is_secret_file

# ruff: noqa: PTH116 (this walks all of /usr, and pathlib would triple the time)
_SKIPPED = (".git", "__pycache__")
_PACKAGE_FOLDERS = frozenset(("node_modules", "site-packages"))
_CLOCK_TICK_NS = 2 * 10**9  # the coarsest that a file system has
_MAX_PEM_BYTES = 1_000_000


class _Listing(NamedTuple):
    changed_at: int
    folders: tuple[str, ...]
    secrets: tuple[str, ...]


# A folder is listed again only once it has changed, so every search after the first costs one stat for each folder.
_listings: dict[tuple[str, str], _Listing] = {}
_hidden_before: set[tuple[int, int]] = set()  # devices and inodes


def secrets_under(root: Path) -> set[Path]:
    """Find files, and folders such as `.ssh`, at any depth. A link counts as its target."""
    found = {Path(os.path.realpath(path)) for path in _walk(str(root))}
    return {path for path in found if root in path.parents and _may_hold_secret(path)}


def secrets_in_project(root: Path) -> set[Path]:
    """Skip files in installed packages, which `npm ci` must be able to remove. One moved there stays hidden."""
    hidden = set()
    for path in secrets_under(root):
        with suppress(FileNotFoundError):
            status = path.stat()
            identity = (status.st_dev, status.st_ino)
            if identity in _hidden_before or _PACKAGE_FOLDERS.isdisjoint(path.relative_to(root).parts):
                _hidden_before.add(identity)
                hidden.add(path)
    return hidden


def _walk(root: str) -> Iterator[str]:
    pending = [root]
    while pending:
        try:
            listing = _listing(pending.pop(), root)
        except OSError:  # it has gone, or the user cannot list it
            continue
        pending += listing.folders
        yield from listing.secrets


def _listing(folder: str, root: str) -> _Listing:
    changed_at = os.stat(folder).st_ctime_ns
    if (known := _listings.get((root, folder))) and known.changed_at == changed_at:
        return known
    folders, secrets = [], []
    with os.scandir(folder) as entries:
        for entry in entries:
            if not entry.is_dir(follow_symlinks=False):
                secrets += [entry.path] if is_secret_file(entry.path, root) and entry.is_file() else []
            elif is_secret_file(f"{entry.path}/any", root):  # unlike a package that is called `credentials`
                secrets.append(entry.path)
            elif entry.name not in _SKIPPED:
                folders.append(entry.path)
    listing = _Listing(changed_at, tuple(folders), tuple(secrets))
    if time.time_ns() - changed_at > _CLOCK_TICK_NS:  # else it could change again and keep the same time
        _listings[root, folder] = listing
    return listing


def _may_hold_secret(path: Path) -> bool:
    """Most `.pem` files are public certificates, and TLS needs them."""
    try:
        if path.suffix.lower() != ".pem" or path.is_dir():
            return path.is_dir() or path.stat().st_size > 0
        with path.open("rb") as file:
            content = file.read(_MAX_PEM_BYTES)
    except OSError:  # it has gone, or the sandbox cannot read it either
        return False
    return b"PRIVATE KEY" in content or b"-----BEGIN " not in content
