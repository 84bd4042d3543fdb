"""Load skills: folders with a SKILL.md, or the same text from a plugin. If two share a name, the first wins."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Notice
from glasshound.core.files import expand_user, home, read_config_text, real_path
from glasshound.core.frontmatter import split_frontmatter
from glasshound.core.i18n import well_formed
from glasshound.core.plugins.dispatch import Hooks
from glasshound.core.plugins.registry import Notify
from glasshound.core.secrets import is_secret_file
from glasshound.core.settings import Settings
from glasshound.core.trust import project_files

PACKAGE = Path(__file__).resolve().parents[2]
BUILT_IN = PACKAGE / "extensions/skills/built_in"
MAX_NAME, MAX_DESCRIPTION = 64, 1024
FILE_NAMES = ("SKILL.md", "skill.md", "Skill.md", "SKILL.MD")
_FALSE = ("false", "no", "off", "n", "0")
_NAME = re.compile(rf"\w[\w.-]{{0,{MAX_NAME - 1}}}")


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    body: str
    origin: str  # its SKILL.md, or `plugin:NAME`
    folder: Path | None = None  # resolved
    tags: tuple[str, ...] = ()
    version: str = ""
    author: str = ""
    for_model: bool = True  # whether the model is told of it, and may activate it
    for_user: bool = True  # whether `/NAME` runs it

    def files(self) -> Iterator[Path]:
        """Skips hidden files, and links that lead outside."""
        if not self.folder:
            return
        for parent, folders, names in os.walk(self.folder):
            folders[:] = sorted(name for name in folders if name[0] != "." and name != "__pycache__")
            for file in (Path(parent, name) for name in sorted(names) if name[0] != "."):
                is_skill_file = parent == str(self.folder) and file.name in FILE_NAMES
                if not is_skill_file and real_path(file).is_relative_to(self.folder):
                    yield file


def find_skills(folder: Path, settings: Settings, hooks: Hooks, warn: Notify) -> dict[str, Skill]:
    ranked = [
        *(skill for place, project in _search_paths(folder, settings) for skill in _in_folder(place, project, warn)),
        *_from_plugins(hooks),
        *(replace(s, body=s.body.replace("{package}", str(PACKAGE))) for s in _in_folder(BUILT_IN, None, warn)),
    ]
    found: dict[str, Skill] = {}
    for skill in ranked:
        winner = found.setdefault(skill.name, skill)
        if winner is not skill and not (skill.folder and skill.folder == winner.folder):
            warn(Notice("skills.shadowed", {"name": skill.name, "loser": skill.origin, "winner": winner.origin}))
    return found


def normalize_skill_name(text: str) -> str:
    return "-".join(text.lower().split())


def skill_file(folder: Path) -> Path | None:
    return next((folder / name for name in FILE_NAMES if os.path.isfile(folder / name)), None)  # noqa: PTH113 (never raises)


def from_file(file: Path) -> Skill:
    fields, body = split_frontmatter(read_config_text(file), file)
    return from_fields(fields, body, str(file), file.parent.name, real_path(file.parent))


def from_fields(fields: Mapping[str, Any], body: str, origin: str, fallback: str, folder: Path | None) -> Skill:
    name = normalize_skill_name(_one_line(fields.get("name")) or fallback)
    description = _one_line(fields.get("description"))
    if not _NAME.fullmatch(name):
        raise GlasshoundError("skills.bad_name", path=origin, name=name[:100], limit=MAX_NAME)
    if not description:
        raise GlasshoundError("skills.no_description", path=origin)
    if len(description) > MAX_DESCRIPTION:
        description = description[: MAX_DESCRIPTION - 1] + "…"
    given = fields.get("tags")
    tags = map(_one_line, given if isinstance(given, list | tuple) else _one_line(given).split(","))
    metadata = fields["metadata"] if isinstance(fields.get("metadata"), dict) else {}  # where Agent Skills has them
    version, author = (_one_line(fields.get(key) or metadata.get(key)) for key in ("version", "author"))
    return Skill(
        name=name,
        description=description,
        body=body.strip(),
        origin=origin,
        folder=folder,
        tags=tuple(filter(None, tags)),
        version=version,
        author=author,
        for_model=not _flag(fields, "disable-model-invocation", default=False),
        for_user=_flag(fields, "user-invocable", default=True),
    )


def _flag(fields: Mapping[str, Any], key: str, *, default: bool) -> bool:
    """Anything but a clear "no" counts as yes, so that a typo cannot expose a skill to the model."""
    value = fields.get(key, fields.get(key.replace("-", "_")))
    return default if value in (None, "") else _one_line(value).lower() not in _FALSE


def _one_line(value: object) -> str:
    """A value with line breaks could pass for another entry of the prompt."""
    return well_formed(" ".join(str(value).split())) if isinstance(value, str | int | float) else ""


def user_skills_folder() -> Path:
    return home() / "skills"


def _search_paths(folder: Path, settings: Settings) -> Iterator[tuple[Path, Path | None]]:
    """Yield each folder of skills with the project that it must stay inside, if it belongs to one."""
    for given in settings.skill_directories:
        place = expand_user(given)
        yield folder / place, None if place.is_absolute() or ".." in place.parts else real_path(folder)
    yield user_skills_folder(), None
    if own := project_files(folder):
        yield own / "skills", real_path(folder)
    yield folder / "skills", real_path(folder)


def _in_folder(place: Path, project: Path | None, warn: Notify) -> Iterator[Skill]:
    try:
        names = sorted(entry.name for entry in place.iterdir() if not entry.name.startswith("."))
    except (FileNotFoundError, NotADirectoryError):
        return
    except OSError as error:
        warn(Notice("core.unreadable", {"path": str(place), "cause": error.strerror}))
        return
    for file in filter(None, (skill_file(place / name) for name in names)):
        try:
            if project and not _stays_inside(file, project):
                raise GlasshoundError("skills.links_out", path=file)
            yield from_file(file)
        except GlasshoundError as error:
            warn(Notice(error.code, error.data))


def _stays_inside(file: Path, project: Path) -> bool:
    """A cloned repository could link a skill to private files, and so have them sent to a provider."""
    own = real_path(home())
    in_home = own not in project.parents and any(real_path(path).is_relative_to(own) for path in (file, file.parent))
    inside = real_path(file).is_relative_to(project) and real_path(file.parent).is_relative_to(project)
    return inside and not in_home and not is_secret_file(real_path(file))


def _from_plugins(hooks: Hooks) -> list[Skill]:
    skills = []
    for plugin, entries, _ in reversed(hooks.collect("register_skills")):
        for entry in entries:
            with hooks.plugin_boundary(plugin, "register_skills"):
                skills.append(_from_entry(entry, f"plugin:{plugin.name}"))
    return skills


def _from_entry(entry: Mapping[str, Any], origin: str) -> Skill:
    """The entry's own name and description outrank those in its text."""
    folder, name = None, ""
    if path := entry.get("skill_md_path"):
        file = Path(path).expanduser().resolve(strict=True)
        fields, body = split_frontmatter(read_config_text(file), file)
        folder, name = file.parent, file.parent.name
    elif "skill_md" in entry:
        fields, body = split_frontmatter(entry["skill_md"], Path(origin))
    else:
        fields, body = {key.lower(): value for key, value in entry["frontmatter"].items()}, entry["body"]
    return from_fields({**fields, **{key: value for key, value in entry.items() if value}}, body, origin, name, folder)
