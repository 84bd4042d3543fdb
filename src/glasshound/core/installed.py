"""Tells installed packages and programs from a project's own files."""

import os
from pathlib import Path

_FOLDERS = frozenset(("node_modules", ".venv"))
_RUN_AT_START = frozenset(("sitecustomize", "usercustomize"))  # by Python, from anywhere on its import path
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")


def is_installed(path: Path, project: Path) -> bool:
    """Whether a language server may run this file of the project as a part of itself."""
    parts = [part.casefold() for part in path.relative_to(project).parts]
    if _FOLDERS.intersection(parts) or "pyvenv.cfg" in parts or "/venv/bin/" in f"/{'/'.join(parts)}":
        return True
    if any(part.partition(".")[0] in _RUN_AT_START for part in parts):
        return True
    return any(map(_is_environment, path.parents[: max(len(parts) - 1, 0)])) or (
        parts[:1] in (["bin"], ["lib"]) and _is_environment(project)  # `python -m venv .`
    )


def _is_environment(folder: Path) -> bool:
    return any(os.path.lexists(folder / mark) for mark in _ENVIRONMENT_MARKS)
