"""Load skills: folders with a SKILL.md, or the same text from a plugin. If two share a name, the first wins."""

import dataclasses
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from glasshound.core.checkouts import project_top
from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Notice
from glasshound.core.files import expand_user, home, may_be_within, read_config_text, real_path
from glasshound.core.frontmatter import items_of, split_frontmatter
from glasshound.core.i18n import well_formed
from glasshound.core.other_agents import claude_home
from glasshound.core.plugins.dispatch import Hooks
from glasshound.core.plugins.registry import Notify
from glasshound.core.secrets import is_secret_file
from glasshound.core.settings import Settings
from glasshound.core.trust import project_files

PACKAGE = Path(__file__).resolve().parents[2]
BUILT_IN = PACKAGE / "extensions/skills/built_in"
MAX_NAME, MAX_DESCRIPTION = 64, 1024
FILE_NAMES = ("SKILL.md", "skill.md", "Skill.md", "SKILL.MD")
_OTHER_AGENTS = (".claude", ".agents")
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
    fields: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # its front matter
    in_project: bool = False  # if so, what widens a permission waits for trust
    is_command: bool = False

    def field(self, key: str) -> Any:
        return _field(self.fields, key)

    @property
    def forks(self) -> bool:
        """Whether a sub-agent follows it."""
        return _one_line(self.field("context")).lower() == "fork"

    @property
    def hint(self) -> str:
        """What to type after its name. YAML takes `[file]` for a list."""
        hint = self.field("argument-hint")
        return f"[{', '.join(map(_one_line, hint))}]" if isinstance(hint, list) else _one_line(hint)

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


class _Place(NamedTuple):
    folder: Path
    project: Path | None = None  # that its skills must stay inside
    is_foreign: bool = False  # another agent's, where the folder names a skill and every field is optional


def find_skills(folder: Path, settings: Settings, hooks: Hooks, warn: Notify) -> dict[str, Skill]:
    ranked = [
        *(skill for place in _search_paths(folder, settings) for skill in _in_folder(place, warn)),
        *_from_plugins(hooks),
        *(replace(s, body=s.body.replace("{package}", str(PACKAGE))) for s in _in_folder(_Place(BUILT_IN), warn)),
    ]
    found: dict[str, Skill] = {}
    for skill in ranked:
        winner = found.setdefault(skill.name, skill)
        if winner is not skill and not _is_copy(skill, winner):
            warn(Notice("skills.shadowed", {"name": skill.name, "loser": skill.origin, "winner": winner.origin}))
    return found


def _is_copy(skill: Skill, winner: Skill) -> bool:
    """People link or copy one skill into each agent's folder."""
    if skill.folder and skill.folder == winner.folder:
        return True
    return skill.body == winner.body and Path(skill.origin).parent.parent.parent.name in _OTHER_AGENTS


def project_folders(folder: Path) -> list[Path]:
    """Return the folder, and those above it up to the project's top."""
    upwards = [folder, *folder.parents]
    return upwards[: upwards.index(project_top(folder)) + 1]


def first_line(body: str) -> str:
    return body.strip().partition("\n")[0].lstrip("# ")


def normalize_skill_name(text: str) -> str:
    return "-".join(text.lower().split())


def skill_file(folder: Path) -> Path | None:
    return next((folder / name for name in FILE_NAMES if os.path.isfile(folder / name)), None)  # noqa: PTH113 (never raises)


def from_file(file: Path, is_foreign: bool = False, real_folder: Path | None = None) -> Skill:
    (fields, body), name = split_frontmatter(read_config_text(file), file), file.parent.name
    if is_foreign:
        fields["description"] = fields.get("description") or first_line(body)
        if _NAME.fullmatch(normalize_skill_name(name)):
            fields["name"] = name
    return from_fields(fields, body, str(file), name, real_folder or real_path(file.parent))


def from_fields(fields: Mapping[str, Any], body: str, origin: str, fallback: str, folder: Path | None) -> Skill:
    name = normalize_skill_name(_one_line(fields.get("name")) or fallback)
    description = _one_line(fields.get("description"))
    if not _NAME.fullmatch(name):
        raise GlasshoundError("skills.bad_name", path=origin, name=name[:100], limit=MAX_NAME)
    if not description:
        raise GlasshoundError("skills.no_description", path=origin)
    description = " ".join(filter(None, [description, _one_line(_field(fields, "when_to_use"))]))
    if paths := items_of(fields.get("paths")):
        description = f"(Only for files matching {_one_line(', '.join(paths))}) {description}"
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
        fields=fields,
    )


def _field(fields: Mapping[str, Any], key: str) -> Any:
    """People write `allowed-tools`, `allowed_tools` and `allowedTools`."""
    spellings = (key.replace("_", "-").replace("-", joint) for joint in ("-", "_", ""))
    return next((fields[one] for one in spellings if one in fields), None)


def _flag(fields: Mapping[str, Any], key: str, *, default: bool) -> bool:
    """Anything but a clear "no" counts as yes, so that a typo cannot expose a skill to the model."""
    value = _field(fields, key)
    return default if value in (None, "") else _one_line(value).lower() not in _FALSE


def _one_line(value: object) -> str:
    """A value with line breaks could pass for another entry of the prompt."""
    return well_formed(" ".join(str(value).split())) if isinstance(value, str | int | float) else ""


def user_skills_folder() -> Path:
    return home() / "skills"


def _search_paths(folder: Path, settings: Settings) -> Iterator[_Place]:
    project = real_path(folder)
    for given in settings.skill_directories:
        place = expand_user(given)
        yield _Place(folder / place, None if place.is_absolute() or ".." in place.parts else project)
    yield _Place(user_skills_folder())
    if own := project_files(folder):
        yield _Place(own / "skills", project)
    yield _Place(folder / "skills", project)
    if settings.other_agents:
        users, folders = [claude_home() / "skills", Path.home() / ".agents/skills"], project_folders(project)
        yield from (_Place(place, None, True) for place in users)
        places = (parent / name / "skills" for parent in folders for name in _OTHER_AGENTS)
        yield from (_Place(place, folders[-1], True) for place in places if place not in users)


def _in_folder(where: _Place, warn: Notify) -> Iterator[Skill]:
    place, project, is_foreign = where
    try:
        with os.scandir(place) as entries:
            is_link = {entry.name: entry.is_symlink() for entry in entries if not entry.name.startswith(".")}
    except (FileNotFoundError, NotADirectoryError):
        return
    except OSError as error:
        warn(Notice("core.unreadable", {"path": str(place), "cause": error.strerror}))
        return
    # Following links is slow enough to show at start-up, so it is done once for all the skills that have none.
    real_place = real_path(place)
    is_plain = real_place == place
    for name in sorted(is_link):
        if not (file := skill_file(place / name)):
            continue
        is_linked = is_link[name] or file.is_symlink()
        try:
            if project and (is_linked or not is_plain) and not _stays_inside(file, project):
                raise GlasshoundError("skills.links_out", path=file)
            skill = from_file(file, is_foreign, None if is_linked else real_place / name)
            yield replace(skill, in_project=True) if project else skill
        except GlasshoundError as error:
            warn(Notice(error.code, error.data))


def _stays_inside(file: Path, project: Path) -> bool:
    """A cloned repository could link a skill to private files, and so have them sent to a provider."""
    own, real = real_path(home()), [real_path(file), real_path(file.parent)]
    in_home = not may_be_within(project.parent, own) and any(may_be_within(path, own) for path in real)
    return all(path.is_relative_to(project) for path in real) and not in_home and not is_secret_file(real[0])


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
