"""Standing instructions for agents: the user's and the project's AGENTS.md, and the rules kept for other agents."""

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from copy import copy
from functools import cached_property
from itertools import accumulate, takewhile
from pathlib import Path
from typing import NamedTuple

from glasshound.core.checkouts import main_checkout, project_top, repository_of
from glasshound.core.claude_settings import machine_files, managed_file
from glasshound.core.errors import GlasshoundError
from glasshound.core.files import expand_user, has_git, home, read_config_json, read_prose, real_path
from glasshound.core.frontmatter import items_of
from glasshound.core.i18n import LocalizedMessage
from glasshound.core.messages import PromptSection
from glasshound.core.other_agents import ItemState, SetupItem, claude_home
from glasshound.core.secrets import is_secret_file
from glasshound.core.settings import Settings
from glasshound.core.trust import CLAUDE_SETTINGS, Trust
from glasshound.extensions import rule_files as forms
from glasshound.extensions.rule_files import existing, find_agents_md
from glasshound.permissions.active_rules import ActiveRestrictions

# Folders of other people's code or of caches, whether or not an ignore rule says so.
VENDORED = ("node_modules", "bower_components", "site-packages", ".venv", "venv", ".tox", "__pycache__")
MAX_HOPS = 4  # of imports, as in Claude Code
WINDOW_SHARE = 1 / 4  # of the system prompt's rules, beyond which only each folder's first file is added
_NO_RULES = frozenset((*VENDORED, "vendor", "third_party", ".git"))
_NOT_READ_FOR_ITSELF = (".glasshound", ".claude")  # their files belong to the folder above
_MARKDOWN = (".md", ".mdc")
_UNLISTED = "More rules, for which there is no room here. Read those that bear on the task:"


class RuleFile(NamedTuple):
    file: Path
    text: str
    folder: Path  # where it applies
    globs: tuple[str, ...] = ()  # if any, it applies only to these files there
    is_first: bool = False  # of its folder


class Rulebook:
    """The rules of one turn. Those in `sections` hold everywhere, and `for_places` gives the rest."""

    def __init__(
        self, folder: Path, settings: Settings, restrictions: ActiveRestrictions | None = None, window: int = 0
    ) -> None:
        """`window` is the model's, if that is known."""
        self._folder = folder
        self._reader = reader = _Reader(folder, settings.other_agents, restrictions or ActiveRestrictions(folder))
        reader.read_users()
        for place in reversed((folder, *folder.parents)):
            if place.is_relative_to(reader.root):
                reader.read_folder(place)
        self._scoped = [rule for rule in reader.rules if rule.globs]
        self.sections = self._fitted([rule for rule in reader.rules if not rule.globs], window)
        self.items, self.warnings = list(reader.items.values()), reader.warnings

    def for_places(self, places: Collection[Path]) -> tuple[list[RuleFile], dict[Path, list[LocalizedMessage]]]:
        """Return the rules that work in these places brings, outermost first, and the warnings of each folder."""
        rules, warnings = list(self._scoped), {}
        for folder in _folders_to(self._folder, places):
            nested = self._reader.fork()
            nested.read_folder(folder)
            rules += nested.rules[len(self._reader.rules) :]
            warnings[folder] = nested.warnings
        return [rule for rule in rules if not rule.globs or any(_covers(rule, place) for place in places)], warnings

    def _fitted(self, rules: list[RuleFile], window: int) -> list[PromptSection]:
        room = 4 * WINDOW_SHARE * window - sum(len(rule.text.encode()) for rule in rules if rule.is_first)  # in bytes
        sections, left_out = [], []
        for rule in rules:
            size = 0 if rule.is_first else len(rule.text.encode())
            if window and size > max(room, 0):
                left_out.append(self._reader.name_of(rule.file))
            else:
                sections.append(PromptSection(f"rules:{rule.file}", rule.text))
                room -= size
        if left_out:
            files = ", ".join(left_out)
            self._reader.warnings.append(LocalizedMessage("rules.no_room", {"files": files, "window": window}))
            sections.append(PromptSection("rules", f"{_UNLISTED} {files[:2000]}"))
        return sections


def setup_items(folder: Path, settings: Settings) -> list[SetupItem]:
    """List the rules files of a folder, of those above it and of the user, with what becomes of each."""
    items = Rulebook(folder, settings).items
    listed, root = {item.file for item in items}, repository_of(folder) or folder
    above = [file for place in root.parents for file in existing(place, (*forms.CLAUDE_MD, forms.LOCAL))]
    reason = LocalizedMessage("rules.above")
    left = [file for file in above if settings.other_agents and file not in listed]
    return [*items, *(SetupItem("rules", str(file), file, "unused", reason) for file in left)]


class _Reader:
    """Reads files and their imports into `rules`, each text once, and accounts for every file in `items`."""

    def __init__(self, folder: Path, other_agents: bool, restrictions: ActiveRestrictions) -> None:
        self._folder, self._other_agents, self._restrictions = folder, other_agents, restrictions
        self.root = repository_of(folder) or folder
        # A worktree has no copy of a file that git does not track.
        self._tops = [self.root, *filter(None, [main_checkout(self.root)])]
        self._is_in_dotfiles = project_top(folder) != self.root
        self.rules: list[RuleFile] = []
        self.items: dict[Path, SetupItem] = {}
        self.warnings: list[LocalizedMessage] = []
        self._read_as: dict[tuple[Path, tuple[str, ...]], Path] = {}  # by real path and globs

    def fork(self) -> "_Reader":
        """Return a reader that goes on from here, and leaves this one as it is."""
        other = copy(self)
        other.rules, other.items, other.warnings, other._read_as = list(self.rules), {}, [], dict(self._read_as)
        return other

    def read_users(self) -> None:
        if not self._other_agents:
            self._read_one_of([*filter(None, [find_agents_md(home())])], [], self._folder, is_users=True)
            return
        for file in filter(os.path.isfile, [managed_file(forms.CLAUDE_MD[0])]):
            self._read(RuleFile(file, "", self._folder, is_first=True), is_users=True)
        self._read_one_of(*forms.users_files(), self._folder, is_users=True)
        for file in forms.markdown_files(claude_home() / "rules"):
            self._read(RuleFile(file, "", self._folder), is_users=True, has_scope=True)

    def read_folder(self, place: Path) -> None:
        twins = [top / place.relative_to(self.root) for top in self._tops]
        together, replaced = next(filter(any, map(self._main_files, twins)), ([], []))
        self._read_one_of(together, [*replaced, *existing(place, forms.FALLBACKS if self._other_agents else ())], place)
        if not self._other_agents:
            return
        # Beside a CLAUDE.md with text of its own, the rules for Cursor or Copilot mostly say the same again.
        with_text = (rule.file.name for rule in self.rules if rule.file in together)
        used = next((name for name in with_text if name in forms.CLAUDE_MD), None)
        for name in forms.RULE_FOLDERS:
            for file in forms.markdown_files(f"{place}/{name}", _MARKDOWN):
                if name in (forms.RULE_FOLDERS[0], used := used or name):
                    self._read(RuleFile(file, "", place), has_scope=True)
                else:
                    self._note(file, "unused", "rules.replaced", other=used)
        if local := next((file for twin in twins for file in existing(twin, [forms.LOCAL])), None):
            self._read(RuleFile(local, "", place))

    def name_of(self, file: Path) -> str:
        return str(file.relative_to(self._folder) if file.is_relative_to(self._folder) else file)

    def _main_files(self, folder: Path) -> tuple[list[Path], list[Path]]:
        """Return the files that are read together, and those that one of them replaces."""
        override = existing(folder, [forms.OVERRIDE] if self._other_agents else ())
        own = folder / ".glasshound"
        ours = next(existing(own, (*forms.AGENTS_MD, forms.CLAUDE_MD[0])), None) if os.access(own, os.F_OK) else None
        ranked = [file for file in (ours, *override, find_agents_md(folder)) if file]
        if not self._other_agents:
            return [*ranked, *existing(folder, forms.CLAUDE_MD[:1])][:1], []
        return [*ranked[:1], *existing(folder, forms.CLAUDE_MD)], ranked[1:]

    def _read_one_of(self, together: list[Path], others: list[Path], place: Path, is_users: bool = False) -> None:
        """Read the files that go together, or else the first of the others."""
        files = together or others[:1]
        for file in files:
            self._read(RuleFile(file, "", place, is_first=file is files[0]), is_users)
        for file in others:
            if file not in self.items:
                self._note(file, "unused", "rules.replaced", other=self.name_of(files[0]))

    def _read(self, rule: RuleFile, is_users: bool = False, has_scope: bool = False, hops: int = 0) -> None:
        file, real = rule.file, real_path(rule.file)
        if first := self._read_as.get((real, ())) or self._read_as.get((real, rule.globs)):
            if file not in self.items:
                self._note(file, "used", "rules.same", other=self.name_of(first))
            return
        if self._is_excluded(file, is_users):
            self._note(file, "unused", "rules.excluded")
            return
        try:
            self._check(rule, real, is_users, is_import=hops > 0)
            text = read_prose(file)
            if has_scope:
                scope, text = forms.split_scope(text, file)
                if scope.on_request:
                    self._note(file, "unused", "rules.on_request")
                    return
                rule = rule._replace(globs=scope.globs)
        except GlasshoundError as error:
            self._warn(file, LocalizedMessage(error.code, error.data))
            return
        self._read_as[real, rule.globs] = file
        if not (self._other_agents and (hops == 0 or real.suffix.lower() in _MARKDOWN)):
            self._add(rule._replace(text=text.strip()))
            return
        text = forms.without_comments(text).strip()
        names = forms.imports_in(text)
        only_imports = bool(names) and text.split() == [f"@{name}" for name in names]
        self._add(rule._replace(text="" if only_imports else text))
        for name in names:
            self._import(name, rule._replace(is_first=rule.is_first and only_imports and not names[1:]), is_users, hops)

    def _import(self, name: str, parent: RuleFile, is_users: bool, hops: int) -> None:
        bases = (real_path(parent.file).parent, parent.file.parent)
        paths = [Path(os.path.normpath(base / expand_user(name))) for base in bases]
        file, source = next(filter(os.path.isfile, paths), None), self.name_of(parent.file)
        if not file:
            if name.lower().endswith(_MARKDOWN):  # anything else may be a person or a package
                reason = LocalizedMessage("rules.missing", {"path": name, "source": source})
                # A shared file often imports a personal one, which not everybody has.
                self._warn(paths[0], reason, quietly=name.startswith("~") or ".local." in name)
        elif hops == MAX_HOPS:
            if file not in self.items:
                self._warn(file, LocalizedMessage("rules.too_deep", {"path": name, "source": source, "limit": hops}))
        else:
            self._read(parent._replace(file=file), is_users, hops=hops + 1)

    def _check(self, rule: RuleFile, real: Path, is_users: bool, is_import: bool) -> None:
        """Raise for a file that may not be sent to the provider."""
        file, is_markdown = rule.file, real.suffix.lower() in _MARKDOWN
        # A repository of dotfiles holds the whole home, which a download somewhere in it has no claim to.
        tops = [self._folder, rule.folder] if self._is_in_dotfiles else self._tops
        is_inside = any(map(real.is_relative_to, tops))
        if not (is_users or is_import or (is_inside and (is_markdown or real.name in forms.FALLBACKS))):
            raise GlasshoundError("turn.rules_link", path=file)
        if is_import:
            # Markdown is what people import from a program's folder such as ~/.claude, where the rest is private.
            secret = any(is_secret_file(one, one.parent if is_markdown else self.root) for one in {file, real})
            if secret or ".git" in map(str.lower, real.parts):
                raise GlasshoundError("rules.secret", path=self.name_of(file))
        if (is_import or not (is_users or rule.is_first)) and self._is_unreadable(file, real):
            raise GlasshoundError("rules.denied", path=self.name_of(file))
        if is_import and not (is_users or is_inside or Trust(self._folder).granted([_grant(real)])):
            raise GlasshoundError("rules.outside", path=str(real))

    def _is_unreadable(self, *paths: Path) -> bool:
        if not (restrictions := self._restrictions.all()):
            return False
        from glasshound.permissions.check import unreadable_paths

        return bool((covers := unreadable_paths(restrictions)) and any(covers(str(path)) for path in paths))

    def _is_excluded(self, file: Path, is_users: bool) -> bool:
        """A project cannot switch off the user's own rules, and nobody the administrator's."""
        if file == managed_file(forms.CLAUDE_MD[0]):
            return False
        users, projects = self._excludes
        return bool(globs := users if is_users else users + projects) and forms.matches(globs, str(file))

    @cached_property
    def _excludes(self) -> tuple[list[str], list[str]]:
        if not self._other_agents:
            return [], []
        projects = [file for top in {self._folder, *self._tops} for file in existing(top, CLAUDE_SETTINGS)]
        return list(_excludes_in(machine_files())), list(_excludes_in(projects))

    def _add(self, rule: RuleFile) -> None:
        earlier = [other.text for other in self.rules if other.globs in ((), rule.globs)]
        if text := forms.without_repeats(rule.text, earlier):
            self.rules.append(rule._replace(text=text))
        if text != rule.text:
            self._note(rule.file, "used", "rules.near_copy" if text else "rules.copy")
        elif rule.globs:
            self._note(rule.file, "used", "rules.scoped", globs=", ".join(rule.globs))
        else:
            self.items[rule.file] = SetupItem("rules", self.name_of(rule.file), rule.file)

    def _note(self, file: Path, state: ItemState, code: str, **data: object) -> None:
        self.items[file] = SetupItem("rules", self.name_of(file), file, state, LocalizedMessage(code, data))

    def _warn(self, file: Path, reason: LocalizedMessage, quietly: bool = False) -> None:
        grant = _grant(real_path(file)) if reason.code == "rules.outside" else None
        state: ItemState = "untrusted" if grant else "unused"
        self.items[file] = SetupItem("rules", self.name_of(file), file, state, reason, grant)
        self.warnings += [] if quietly else [reason]


def _grant(imported: Path) -> str:
    return f"import {imported}"


def _excludes_in(files: Iterable[Path]) -> Iterator[str]:
    for file in files:
        with suppress(GlasshoundError):  # the reader of its permissions reports it
            yield from items_of(read_config_json(file).get("claudeMdExcludes"))


def _covers(rule: RuleFile, place: Path) -> bool:
    is_file_there = place.is_relative_to(rule.folder) and not os.path.isdir(place)  # noqa: PTH112 (never raises)
    return is_file_there and forms.matches(rule.globs, str(place.relative_to(rule.folder)))


def _folders_to(project: Path, places: Iterable[Path]) -> list[Path]:
    """Return the folders on the way from the project, whose own rules are in the system prompt, to each place."""
    folders: dict[Path, None] = {}
    for place in places:
        names = place.relative_to(project).parts if place.is_relative_to(project) else ()
        way = accumulate(takewhile(lambda name: name not in _NO_RULES, names), Path.joinpath, initial=project)
        folders |= dict.fromkeys(way)
    folders.pop(project, None)
    return [folder for folder in folders if folder.name not in _NOT_READ_FOR_ITSELF and os.path.isdir(folder)]  # noqa: PTH112


def is_ignored(folder: Path, project: Path) -> bool:
    """Whether git's ignore rules hide a folder of the project. A file of rules may itself be ignored, and count."""
    from glasshound.journal.snapshots.gitignore import rules_above

    rules, above = rules_above(project), project
    for name in folder.relative_to(project).parts:
        rules = rules.inside(bytes(above), has_git(above), has_list=True)
        if name != ".glasshound" and rules.ignores(bytes(above := above / name), is_folder=True):
            return True
    return False
