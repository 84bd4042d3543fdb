"""Reads and checks a batch's file of tasks."""

import os
import re
from pathlib import Path
from typing import Annotated

import msgspec
import pyjson5
from msgspec import Meta, Struct
from msgspec.structs import replace

from glasshound.core.errors import GlasshoundError
from glasshound.core.files import expand_user, read_config_text, stray_escape
from glasshound.core.i18n import Lang, well_formed
from glasshound.engine.session import MAX_PROMPT

MAX_BYTES = 50_000_000
MAX_ERRORS = 20
_URL = re.compile(r"\w[\w+.-]*://|[\w.-]+@[\w.-]+:")


class Task(Struct, frozen=True, omit_defaults=True):
    prompt: str
    id: str = ""
    folder: str = ""
    git: str = ""
    ref: str = ""
    check: str = ""
    timeout: Annotated[float, Meta(gt=0, le=1e7)] | None = None  # seconds, for the turn and again for the check


def read_tasks(path: Path, lang: Lang) -> list[Task]:
    """Report all bad lines at once."""
    if not path.exists():
        raise GlasshoundError("attach.no_file", path=path)
    tasks, lines, errors = list[Task](), dict[str, int](), list[str]()
    for number, line in enumerate(read_config_text(path, MAX_BYTES).split("\n"), 1):
        if not line.strip() or line.lstrip().startswith(("//", "#")):
            continue
        try:
            task = _task(line, number, path.absolute().parent)
            if lines.setdefault(task.id, number) != number:
                raise GlasshoundError("batch.same_id", id=task.id, line=lines[task.id])
            tasks.append(task)
        except GlasshoundError as error:
            errors.append(f"{path}:{number}: {error.worded(lang)}")
            if len(errors) == MAX_ERRORS:
                break
    if errors:
        raise GlasshoundError("batch.bad_file", faults="\n".join(errors))
    if not tasks:
        raise GlasshoundError("batch.no_tasks", path=path)
    return tasks


def _task(line: str, number: int, base: Path) -> Task:
    try:
        raw = msgspec.convert(pyjson5.decode(line.strip().removesuffix(",")), dict[str, object])
        given = {name.strip().lower(): value for name, value in raw.items() if value is not None}
        if unknown := given.keys() - Task.__struct_fields__:
            known = ", ".join(Task.__struct_fields__)
            raise GlasshoundError("batch.unknown_field", name=min(unknown)[:50], known=known)
        texts = {name: well_formed(value).strip() for name, value in given.items() if isinstance(value, str)}
        id = texts.get("id", given.get("id", ""))
        id = number if id == "" else id
        given |= texts | {"id": str(id) if isinstance(id, int | float) else id}
        task = msgspec.convert(given, Task, strict=False)
    except pyjson5.Json5Exception as error:
        raise GlasshoundError("batch.not_json") from error
    except msgspec.ValidationError as error:
        raise GlasshoundError("batch.bad_line", cause=error) from error
    if stray := stray_escape(line):
        raise GlasshoundError("core.stray_escape", escape=stray[0])
    if not 0 < len(task.prompt) <= MAX_PROMPT:
        raise GlasshoundError("batch.no_prompt", limit=MAX_PROMPT)
    if _URL.match(task.folder) and not task.git:
        task = replace(task, git=task.folder, folder="")
    if (task.folder and task.git) or (task.ref and not task.git):
        raise GlasshoundError("batch.two_sources")
    if task.git and not _URL.match(task.git):
        return replace(task, git=_folder(task.git, base))
    return replace(task, folder=_folder(task.folder, base)) if task.folder else task


def _folder(raw: str, base: Path) -> str:
    if not os.path.isdir(base / expand_user(raw)):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
        raise GlasshoundError("batch.no_folder", path=raw[:200])
    return str((base / expand_user(raw)).resolve())
