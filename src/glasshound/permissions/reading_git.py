"""Git commands that only read. Git is first asked which files it would show, since its objects hold every file."""

import os
import re
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from glasshound.core.files import real_path
from glasshound.core.git import Git, GitError
from glasshound.permissions.harmless import Argument, arguments_of, look_up
from glasshound.permissions.reading_access import NeedsApproval, ReadAccess, harmless_arguments, list_names

# With other values these check signatures, merge files, or start git in a submodule, whose settings we have not read.
_SETTINGS = (
    *("log.showSignature=false", "gpg.program=false", "gpg.ssh.program=false", "gpg.x509.program=false"),
    *("log.diffMerges=separate", "status.submoduleSummary=false"),
    "core.splitIndex=false",  # a copy of the index would get a shared part in the repository
    "mailmap.file=",  # it may be any file
)
# `git diff` rewrites the index whatever GIT_OPTIONAL_LOCKS says, so it gets a copy. $0 is the index.
_WITH_INDEX_COPY = (
    "copy=$(mktemp -d) || exit; trap 'rm -rf \"$copy\"' EXIT; trap exit TERM; "
    '[ ! -e "$0" ] || cp -p "$0" "$copy/index" || exit; GIT_INDEX_FILE="$copy/index" "$@"'
)
_PATCH = {"-p", "-u", "-U", "-W", "--patch", "--unified", "--function-context", "--check", "--word-diff"}
_PATCH |= {"--color-words", "--histogram", "--patience", "--minimal"}
_SUMMARY = {"-s", "--no-patch", "--stat", "--numstat", "--shortstat", "--name-only", "--name-status", "--raw"}
_LAYOUT = {"--oneline", "--format", "--pretty", "--graph", "--color", "--relative", "--summary", "--quiet"}
_LAYOUT |= {"--exit-code", "--decorate", "-b", "-w", "--ignore-all-space", "--ignore-space-change"}
_PICKAXE = {"-S", "-G"}
_STATUS = re.compile(r"\s*([ACDMRTUX]|[CR]\d{3}|[ADMR]{2})")  # what --name-status prints before a name
_COUNTS = {"-NUM", "-n", "--max-count", "--skip"}
_MAY_HOLD_A_PASSWORD = re.compile(r"(?<!ssh)://\S*[@?]")


class SafeGit(NamedTuple):
    argv: list[str]
    environment: dict[str, str]
    opens_files: bool = False


def safe_git(words: Sequence[str], folder: Path, access: ReadAccess) -> SafeGit:
    """Raises NeedsApproval unless the command only reads what the model may read."""
    rest = list(words[1:])
    while rest[:1] in (["--no-pager"], ["-P"], ["--no-optional-locks"]) or (rest[:1] == ["-C"] and rest[1:]):
        if rest.pop(0) == "-C":
            folder = real_path(folder / rest.pop(0))
    count, usage = look_up(["git", *rest])
    if not usage.reads:
        raise NeedsApproval("unknown", " ".join(["git", *rest[:1]]))
    if not access.in_project(folder):
        raise NeedsApproval("file", str(folder))
    access.require_readable(folder)
    arguments = harmless_arguments(["git", *rest])
    try:
        return _Repository(folder, access).safe_command(rest[: count - 1], arguments)
    except (GitError, OSError) as error:
        raise NeedsApproval("unknown", "git") from error


class _Repository:
    def __init__(self, folder: Path, access: ReadAccess) -> None:
        self._folder, self._access = folder, access
        self._git = Git(folder, environment=access.environment)
        places = self._git.try_run("rev-parse", "--show-toplevel", "--absolute-git-dir").split("\n")
        self._exists = len(places) == 2
        self._top, self._git_dir = map(Path, places) if self._exists else (folder, folder)

    def safe_command(self, command: list[str], arguments: list[Argument]) -> SafeGit:
        if not self._exists:
            return self._command("rev-parse", "--show-toplevel")  # git says what is wrong
        self._require_own()
        self._require_no_links()
        if command == ["stash", "show"]:
            command, arguments = ["diff"], _stash_as_diff(arguments)
        name, options = command[0], {one.option for one in arguments}
        for operand in (one.value for one in arguments if not one.option):
            # Given a path outside its repository, `git diff` compares any two files.
            path = self._folder / operand
            if not all(one.is_relative_to(self._top) for one in (real_path(path), Path(os.path.normpath(path)))):
                raise NeedsApproval("file", operand)
            if name == "blame" or not operand.startswith((":!", ":^", ":(exclude)")):
                self._access.require_readable(path)
        words = [*command, *_words(arguments)]
        if name == "grep":
            return self._grep(arguments)
        if name in ("ls-files", "ls-tree") and self._access.is_denied:
            self._require_no_denied_names(command, arguments)
        if name == "blame":
            self._revisions(arguments)
            return self._command(*words)._replace(opens_files=True)
        if name in ("diff", "show") or (name == "log" and options & (_PATCH | _PICKAXE)):
            return self._diff(name, arguments)
        if name in ("remote", "config") and any(
            map(_MAY_HOLD_A_PASSWORD.search, self._names(self._command(*words))[0])
        ):
            raise NeedsApproval("file", str(self._git_dir / "config"))
        return self._command(*words)

    def _command(self, name: str, *arguments: str, settings: Sequence[str] = ()) -> SafeGit:
        argv, environment = self._git.command(name, *arguments)
        options = [word for setting in (*_SETTINGS, *settings) for word in ("-c", setting)]
        argv = ["git" if self._access.is_sandboxed else argv[0], "-C", str(self._folder), *options, *argv[1:]]
        if name == "diff":
            argv = ["/bin/sh", "-c", _WITH_INDEX_COPY, str(self._git_dir / "index"), *argv]
        return SafeGit(argv, environment)

    def _require_own(self) -> None:
        """A repository can name any folder as its work tree, and a `.git` file or link any repository as its own."""
        entry = self._top / ".git"
        nearest = next((one for one in (self._folder, *self._folder.parents) if os.path.lexists(one / ".git")), None)
        is_submodule = any(self._git_dir.is_relative_to(above / ".git") for above in self._top.parents)
        is_worktree = self._named_in("gitdir") == entry
        if self._named_in("commondir") not in (None, self._git_dir.parent.parent):
            raise NeedsApproval("file", str(self._git_dir))
        if nearest != self._top or not (self._git_dir == entry or is_submodule or is_worktree):
            raise NeedsApproval("file", str(self._git_dir))

    def _require_no_links(self) -> None:
        """Git quotes the lines that it cannot parse in its own files, such as `info/grafts`."""
        for root in {self._git_dir, self._named_in("commondir") or self._git_dir}:
            for path in (path for pattern in ("*", "*/*", "objects/info/*") for path in root.glob(pattern)):
                is_never_quoted = "hooks" in (path.name, path.parent.name) or path == root / "info/exclude"
                if path.is_symlink() and not is_never_quoted and not real_path(path).is_relative_to(root):
                    raise NeedsApproval("file", str(real_path(path)))

    def _named_in(self, name: str) -> Path | None:
        """Return the path that a file of the git folder holds."""
        file = self._git_dir / name
        return real_path(self._git_dir / os.fsdecode(file.read_bytes()).strip()) if file.is_file() else None

    def _diff(self, name: str, arguments: list[Argument]) -> SafeGit:
        options = {one.option for one in arguments}
        self._revisions(arguments, may_name_files=name == "show")
        command = self._command(name, *_words(arguments))
        if options & _SUMMARY and not options & (_PATCH | _PICKAXE):
            return command
        # Whether a search matches tells of a file's contents too, so every file that it could look at counts.
        dropped = _PATCH | _SUMMARY | _LAYOUT | (_PICKAXE | _COUNTS if options & _PICKAXE else set())
        # The listing must cover the commits that are shown, which a filter of files or the order of a graph may choose.
        dropped |= _COUNTS if "--diff-filter" in options else set()
        order = ["--parents", *([] if "--date-order" in options else ["--topo-order"])] if "--graph" in options else []
        kept = [one for one in arguments if one.option not in dropped]
        if name == "show" and (files := [one for one in _before_paths(kept) if ":" in one.value]):
            if len(files) == len(_before_paths(kept)):
                return command._replace(opens_files=True)
            kept = [one for one in kept if one not in files]
        layout = ["--name-status", "-z", "--no-color", *([] if name == "diff" else ["--format=", *order])]
        listing = self._command(name, *layout, *_words(kept), settings=["diff.relative=false"])
        hidden, status = self._hidden_in(listing)
        if hidden and name == "log" and options & _PICKAXE and "--follow" not in options:  # a search skips them
            before, after = self._excluding(hidden, arguments)
            command = self._command(name, *before, *_words(arguments), *after)
            listing = self._command(name, *layout, *before, *_words(kept), *after, settings=["diff.relative=false"])
            hidden, status = self._hidden_in(listing)
        if hidden:
            raise NeedsApproval("file", str(self._top / hidden[0]))
        return (listing if status else command)._replace(opens_files=True)  # the listing fails with git's own message

    def _hidden_in(self, listing: SafeGit) -> tuple[list[str], int]:
        names, status = self._names(listing)
        return self._hidden(one for one in names if not _STATUS.fullmatch(one)), status

    def _excluding(self, names: list[str], arguments: list[Argument]) -> tuple[list[str], list[str]]:
        """Return the words to put before and after the arguments of `git log`, so that it leaves out these files."""
        excluded, operands = _excluded(names), [one for one in arguments if not one.option]
        first = _before_paths(arguments)
        if operands != first or any("*" in one.value or os.path.lexists(self._folder / one.value) for one in first):
            return [], excluded
        # With any path, git would drop the side branches of some merges.
        return ["--full-history"], [*([] if any(one.option == "--" for one in arguments) else ["--"]), ":/", *excluded]

    def _grep(self, arguments: list[Argument]) -> SafeGit:
        revisions = self._revisions(arguments)
        chosen = _words(one for one in arguments if one.option in ("", "--", "--cached"))

        def hidden(*excluded: str) -> list[str]:
            listing = self._command("grep", "-l", "-z", "-a", "--no-color", "--full-name", "-e", "", *chosen, *excluded)
            names, _ = self._names(listing)
            return self._hidden(name.partition(":")[2] if revisions else name for name in names)

        excluded = _excluded(hidden())
        if excluded and (left := hidden(*excluded)):
            raise NeedsApproval("file", str(self._top / left[0]))
        searching = [one for one in arguments if one.option not in ("", "--", "--cached")]
        options = [word for one in searching for word in (("-e", one.value) if one.option == "PATTERN" else one.words)]
        if not any(one.option in ("PATTERN", "-e") for one in searching):
            raise NeedsApproval("unknown", "git grep")
        return self._command("grep", *options, *chosen, *excluded)._replace(opens_files=True)

    def _require_no_denied_names(self, command: list[str], arguments: list[Argument]) -> None:
        self._revisions(arguments)
        names, _ = self._names(self._command(*command, "-z", "--full-name", *_words(arguments)))
        for path in (f"{self._top}/{name.rpartition(chr(9))[2]}" for name in names):
            if self._access.is_denied and self._access.is_denied(path):
                raise NeedsApproval("file", path)

    def _revisions(self, arguments: list[Argument], may_name_files: bool = False) -> list[str]:
        """Return the operands that name commits. Refuse any other object, as its path is unknown."""
        names = []
        for operand in (one.value for one in _before_paths(arguments)):
            revision, has_path, path = operand.partition(":")
            if re.search(r"[\n\r]|(?<!@)\{|\{[^}]*(\.\.|$)", revision) or (has_path and not may_name_files):
                raise NeedsApproval("unknown", operand)
            if has_path and (":" in path or path.startswith("/") or ".." in revision):
                raise NeedsApproval("unknown", operand)
            if has_path:
                file = (self._folder if path.startswith(("./", "../")) else self._top) / path
                self._access.require_readable(Path(os.path.normpath(file)))
            names += [re.sub(r"^\^|\^([!@]|-\d*)$", "", one) for one in re.split(r"\.\.\.?", revision) if one]
        question = "".join(f"{name}^{{}}\n" for name in ["HEAD", *names])
        kinds = self._git.run("cat-file", "--batch-check=%(objecttype)", stdin=os.fsencode(question)).splitlines()
        for name, kind in zip(["HEAD", *names], kinds, strict=True):
            if kind != b"commit" and not kind.endswith(b" missing"):
                raise NeedsApproval("unknown", name)
        return [name for name, kind in zip(names, kinds[1:], strict=True) if kind == b"commit"]

    def _names(self, listing: SafeGit) -> tuple[set[str], int]:
        return list_names(listing.argv, self._folder, listing.environment)

    def _hidden(self, names: Iterable[str]) -> list[str]:
        """Return those of the repository's files that the model may not read."""

        @cache
        def real_folder(name: str) -> Path | None:
            return real_path(self._top / name) if self._access.may_read(self._top / name / "any") else None

        def is_hidden(name: str) -> bool:
            parent, _, last = name.rpartition("/")
            folder = real_folder(parent)
            return not folder or any(map(self._access.is_hidden, {f"{folder}/{last}", f"{self._top}/{name}"}))

        return sorted(filter(is_hidden, names))


def _stash_as_diff(arguments: list[Argument]) -> list[Argument]:
    stash = next((one.value for one in arguments if not one.option), "0")
    stash = f"stash@{{{stash}}}" if stash.isdecimal() else stash
    options = _words(one for one in arguments if one.option) or ["--stat"]
    return arguments_of(["git", "diff", *options, f"{stash}^", stash, "--"])


def _excluded(names: Iterable[str]) -> list[str]:
    return [f":(top,exclude,literal){name}" for name in names]


def _words(arguments: Iterable[Argument]) -> list[str]:
    return [word for one in arguments for word in one.words]


def _before_paths(arguments: Iterable[Argument]) -> list[Argument]:
    """Return the operands before `--`, which may be revisions."""
    return [one for one in takewhile(lambda one: one.option != "--", arguments) if not one.option]
