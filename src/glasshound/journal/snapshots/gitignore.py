"""Git's ignore rules, which hold without git and outside a repository too.

pathspec is not used, as its regular expressions hang on a pattern with many stars, and any project can ship one.
"""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fnmatch import translate
from functools import cached_property, lru_cache
from pathlib import Path

from glasshound.core.files import MAX_CONFIG_BYTES, expand_user, has_git
from glasshound.core.git import Git
from glasshound.journal.snapshots.store import digest_of

_BYTES = "latin-1"  # git matches bytes, and this gives each a character
_KEY = 3  # the length of the pieces of text that patterns are indexed by
_FEW = 100  # patterns that are quicker to try in turn than to look up
_CLASSES = {"digit": "0-9", "alpha": "a-zA-Z", "alnum": "a-zA-Z0-9", "upper": "A-Z", "lower": "a-z", "space": " \t"}


@dataclass(frozen=True)
class _Pattern:
    globs: tuple[str, ...]  # one for each name in a path; `**` stands for any number of them
    negated: bool
    folders_only: bool
    literal: str  # text that every path it matches contains

    @cached_property
    def _parts(self) -> list[re.Pattern[str] | None]:
        return [None if glob == "**" else re.compile(translate(_for_fnmatch(glob))) for glob in self.globs]

    def matches(self, names: Sequence[str]) -> bool:
        reached = {0}
        for part in self._parts:
            if part:
                reached = {count + 1 for count in reached if count < len(names) and part.match(names[count])}
            elif reached:
                reached = set(range(min(reached), len(names) + 1))
        return len(names) in reached


class _IgnoreFile:
    """The patterns of one file. They are indexed by their literal text, so a path is tried against only a few."""

    def __init__(self, base: bytes, text: bytes) -> None:
        self.base, self.text = base.rstrip(b"/") + b"/", text

    @cached_property
    def _patterns(self) -> list[_Pattern]:
        lines = self.text.removeprefix(b"\xef\xbb\xbf").decode(_BYTES).split("\n")
        return [pattern for line in reversed(lines) if (pattern := _pattern(line.removesuffix("\r")))]

    @cached_property
    def _index(self) -> dict[str, list[int]]:
        """Each pattern's place, under the least used piece of its literal text, or under "" if that is too short."""
        index: dict[str, list[int]] = defaultdict(list)
        for place, pattern in enumerate(self._patterns):
            index[min(_keys(pattern.literal), key=lambda key: len(index.get(key, ())), default="")].append(place)
        return dict(index)

    def _candidates(self, text: str) -> list[_Pattern]:
        if len(self._patterns) <= _FEW:
            return self._patterns
        places = [place for key in self._index.keys() & ["", *_keys(text)] for place in self._index[key]]
        return [self._patterns[place] for place in sorted(places)]

    def verdict(self, path: bytes, is_folder: bool) -> bool | None:
        text = path.removeprefix(self.base).decode(_BYTES)
        for pattern in self._candidates(text):
            if pattern.literal in text and (is_folder or not pattern.folders_only) and pattern.matches(text.split("/")):
                return not pattern.negated
        return None


@dataclass(frozen=True)
class IgnoreRules:
    """The ignore rules that apply in one folder. Paths are absolute."""

    lists: tuple[_IgnoreFile, ...] = ()  # the nearest first
    tracked: frozenset[bytes] = frozenset()  # what git tracks in spite of them, and the folders on the way there
    all_ignored: bool = False
    digest: str = "none"

    def ignores(self, path: bytes, is_folder: bool) -> bool:
        return path not in self.tracked and self._matches(path, is_folder)

    def inside(self, folder: bytes, has_repository: bool, has_list: bool) -> "IgnoreRules":
        rules = self
        if has_repository:
            rules = _of_repository(Path(os.fsdecode(folder)))
        elif folder in self.tracked and self._matches(folder, True):
            rules = replace(self, all_ignored=True, digest=self.digest + "!")
        return rules.with_list(folder, Path(os.fsdecode(folder), ".gitignore")) if has_list else rules

    def with_list(self, base: bytes, file: Path) -> "IgnoreRules":
        if not (text := _read(file)):
            return self
        digest = digest_of(b"\0".join([self.digest.encode(), base, text]))
        return replace(self, lists=(_IgnoreFile(base, text), *self.lists), digest=digest)

    def _matches(self, path: bytes, is_folder: bool) -> bool:
        verdicts = (patterns.verdict(path, is_folder) for patterns in self.lists)
        return self.all_ignored or next((verdict for verdict in verdicts if verdict is not None), False)


def rules_above(folder: Path) -> IgnoreRules:
    """Return the parent folders' rules, or no rules if they ignore the folder itself, as a dotfiles repository does."""
    rules = IgnoreRules()
    if root := next(filter(has_git, folder.parents), None):
        for inner in reversed([inner for inner in (folder, *folder.parents) if root in inner.parents]):
            rules = rules.inside(bytes(inner.parent), inner.parent == root, has_list=True)
            if rules.ignores(bytes(inner), True):
                return IgnoreRules()
    return rules


def is_listed(patterns: Sequence[str], path: str) -> bool:
    """Whether an ignore file with these lines would hide a file, or a folder on the way to it."""
    listed, names = _IgnoreFile(b"", os.fsencode("\n".join(patterns))), os.fsencode(path).strip(b"/").split(b"/")
    return any(listed.verdict(b"/".join(names[:end]), end < len(names)) for end in range(1, len(names) + 1))


def path_matcher(line: str) -> Callable[[str], bool]:
    """As `is_listed`, for one pattern, and by characters. Raises ValueError for one that could match nothing."""
    brackets = re.findall(r"\[[^\[\]]+\]", re.sub(r"\\.", "", line))
    is_reversed = any(first > last for bracket in brackets for first, last in re.findall(r"(.)-(.)", bracket[1:-1]))
    if is_reversed or not (pattern := _pattern(line)):
        raise ValueError(line)

    def matches(path: str) -> bool:
        names = path.split("/") if pattern.literal in path else []
        return any(pattern.matches(names[:end]) for end in range(len(names), 0, -1))

    return matches


def _of_repository(root: Path) -> IgnoreRules:
    own = root / os.fsdecode(_read(root / ".git").removeprefix(b"gitdir:").strip() or b".git")
    common = own / os.fsdecode(_read(own / "commondir").strip())
    try:
        version = (own / "index").stat().st_mtime_ns
    except OSError:
        version = 0
    personal, tracked = _ask_git(root, version, _read(root / ".gitignore"))
    personal = personal or Path(os.environ.get("XDG_CONFIG_HOME") or expand_user("~/.config"), "git", "ignore")
    rules = IgnoreRules(tracked=tracked, digest=digest_of(b"\0".join(sorted(tracked))))
    return rules.with_list(bytes(root), personal).with_list(bytes(root), common / "info" / "exclude")


@lru_cache(maxsize=256)
def _ask_git(root: Path, *_versions: object) -> tuple[Path | None, frozenset[bytes]]:
    """Return the user's global ignore file, and the tracked paths that the rules match."""
    git = Git(root)
    personal = git.setting("core.excludesfile")
    names = git.try_run("ls-files", "-z", "--cached", "--ignored", "--exclude-standard", timeout=10).split("\0")[:-1]
    paths = [Path(name) for name in names]
    tracked = {bytes(root / step) for path in paths for step in (path, *path.parents[:-1])}
    return root / expand_user(personal) if personal else None, frozenset(tracked)


def _read(file: Path) -> bytes:
    try:
        if not file.is_file():
            return b""
        with file.open("rb") as opened:
            return opened.read(MAX_CONFIG_BYTES)
    except OSError:
        return b""


def _pattern(line: str) -> _Pattern | None:
    bare = line.rstrip(" ")
    line = bare + " " if bare.endswith("\\") and bare != line else bare
    glob = line.removeprefix("!").removesuffix("/")
    if line.startswith("#") or not glob.strip("/"):
        return None
    names = glob.removeprefix("/").split("/") if "/" in glob else ["**", glob]
    if names[-1] == "**":
        names.append("*")
    # `a/**/b` matches `a/b`, so the slashes beside a `**` are not literal. A bracket's contents are passed over.
    literals = re.split(r"/?\*\*/?|\\.|\[.*\]|[*?[\\]", glob.removeprefix("/"))
    return _Pattern(tuple(names), line.startswith("!"), line.endswith("/"), max(literals, key=len))


def _keys(text: str) -> list[str]:
    return [text[start : start + _KEY] for start in range(len(text) - _KEY + 1)]


def _for_fnmatch(glob: str) -> str:
    glob = re.sub(r"\[:(\w+):\]", lambda found: _CLASSES.get(found[1], found[0]), glob)
    return re.sub(r"\\([*?[])|\\(.)|\[\^", lambda found: f"[{found[1]}]" if found[1] else found[2] or "[!", glob)
