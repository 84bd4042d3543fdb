"""The trust check. A project's files can run code or change settings only once the user trusts their content.

An item of GUARDED is trusted as a whole. A grant is one line that the user was shown, such as an allow rule, and it
holds while the rest of its file changes.

Other agents' items also count in the folders above, up to the top of the repository, as in `../.mcp.json`. Each is
trusted in the folder that holds it, and grants are kept at the top, so one answer serves every subfolder.
"""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from glasshound.core.checkouts import main_checkout, other_checkouts, project_top
from glasshound.core.errors import GlasshoundError
from glasshound.core.files import home, may_be_within, read_config_json, read_config_text, real_path, update_config_text
from glasshound.core.other_agents import claude_home

# Each can run code, start a server, replace an agent, redirect a model or widen a permission.
_OWN = (
    *(".glasshound/plugins", ".glasshound/agents", ".glasshound/glasshound.cfg", ".glasshound/mcp_servers.json"),
    ".glasshound/hooks.json",
)
CLAUDE_SETTINGS = (".claude/settings.json", ".claude/settings.local.json")  # as items, they stand for their hooks
_WITH_SERVERS = (".codex/config.toml", "opencode.json", "opencode.jsonc")  # only their MCP servers are read
SERVER_FILES = (".mcp.json", ".vscode/mcp.json", ".cursor/mcp.json", *_WITH_SERVERS)
_OTHERS = (*CLAUDE_SETTINGS, ".claude/agents", *SERVER_FILES)
GUARDED = (*_OWN, *_OTHERS)
_UP = "../"
MAX_FILES, MAX_BYTES = 5000, 50_000_000
# Language servers run any of a project's code, so this grant is of the folder, and no change to a file ends it.
SERVERS = "language_servers"


def trust_file() -> Path:
    return home() / "trusted.json"


def project_files(folder: Path) -> Path | None:
    """A project's `.glasshound`, unless that is the home, as it is for someone who works in `~`."""
    own = folder / ".glasshound"
    return None if real_path(own) == real_path(home()) else own


class Trust:
    """One project's trust. Content is hashed at each check, so a change takes effect at once."""

    def __init__(self, folder: Path, other_agents: bool = True) -> None:
        """Without `other_agents`, their files count as absent."""
        self.folder, self.other_agents = folder, other_agents

    def present(self) -> list[str]:
        return [item for item in self.with_those_above(GUARDED) if self._project_has(item)]

    @cached_property
    def top(self) -> Path:
        return project_top(self.folder)

    def with_those_above(self, items: Sequence[str]) -> list[str]:
        """Return the items, and then other agents' among them as they are named in each folder above."""
        levels = range(1, len(self.folder.parts) - len(self.top.parts) + 1)
        return [*items, *(_UP * level + item for level in levels for item in items if item in _OTHERS)]

    def holder(self, item: str) -> tuple["Trust", str]:
        """Return the trust of the folder that holds an item, and the item's name there."""
        if not item.startswith(_UP):
            return self, item
        return Trust(self.folder.parent, self.other_agents).holder(item.removeprefix(_UP))

    def trusted(self, item: str) -> Path | None:
        """Return the path of an item of GUARDED, if it exists and is unchanged since the user trusted it."""
        if item.startswith(_UP):
            return Trust.trusted(*self.holder(item))
        if not os.path.lexists(f"{self.folder}/{item}"):  # git copies no untracked item, but its guards must hold here
            return Trust(self._main, self.other_agents).trusted(item) if self._main else None
        if not self._project_has(item):
            return None
        return self.folder / item if any(self._matches(item, folder) for folder in self._checkouts()) else None

    def pending(self) -> list[str]:
        return [item for item in self.present() if not self.trusted(item)]

    def require(self, item: str) -> None:
        if not self.trusted(item):
            raise GlasshoundError("plugins.untrusted", items=item)

    def digest(self, item: str, as_in: Path | None = None) -> str | None:
        """Hash an item, or what a copy of it in `as_in` would hash to. Return None if it is too large or unreadable."""
        if item.startswith(_UP):
            return Trust.digest(*self.holder(item))
        if item in CLAUDE_SETTINGS:  # Claude Code rewrites the file whenever it saves an allow rule
            with suppress(GlasshoundError):
                settings = read_config_json(self.folder / item)
                return _hash(json.dumps([settings.get("hooks"), settings.get("disableAllHooks")], sort_keys=True))
        return self._digest_of_files(item, as_in)

    def _digest_of_files(self, item: str, as_in: Path | None) -> str | None:
        whole, size = hashlib.sha256(), 0
        try:
            for count, file in enumerate(self.files(item), 1):
                if count > MAX_FILES or (size := size + file.stat().st_size) > MAX_BYTES:
                    return None
                name = as_in / file.relative_to(self.folder) if as_in else file
                whole.update(os.fsencode(name) + b"\0" + hashlib.sha256(file.read_bytes()).digest())
        except OSError:
            return None
        return whole.hexdigest()

    def files(self, item: str) -> Iterator[Path]:
        top, visited = Path(os.path.normpath(self.folder / item)), set()
        if top.is_file():
            yield top
        for parent, folders, names in os.walk(top, followlinks=True):
            looped = (target := os.path.realpath(parent)) in visited
            visited.add(target)
            folders[:] = [] if looped else sorted(set(folders) - {".git"})
            files = (Path(parent, name) for name in sorted(names))
            yield from (file for file in files if file.is_file() and not _is_bytecode(file))

    def grant(self, items: Iterable[str], digests: dict[str, str | None] | None = None) -> None:
        """Trust these items. `digests` are of the content that the user was shown, in case it has changed since."""
        granted = {item: (digests or {}).get(item) or self.digest(item) for item in items}
        if unread := [item for item, digest in granted.items() if digest is None]:
            raise GlasshoundError("plugins.too_much_to_trust", item=unread[0], files=MAX_FILES, size=MAX_BYTES)
        for item, digest in granted.items():
            holder, name = self.holder(item)
            holder._save({**holder._granted(), name: digest})

    def granted(self, grants: Iterable[str]) -> list[str]:
        """Return those that the user has given. Paths in a grant start at `top`, so that it holds in worktrees."""
        if not (grants := list(grants)):
            return []
        given = {key for folder in Trust(self.top)._checkouts() for key in Trust(folder)._granted()}
        return [grant for grant in grants if _grant_key(grant) in given]

    def add_grants(self, grants: Iterable[str]) -> None:
        top = Trust(self.top)
        top._save({**top._granted(), **dict.fromkeys(map(_grant_key, grants), "allowed")})

    def can_run_servers(self) -> bool:
        """A grant for the user's home, or a folder above it, would cover every clone and download."""
        return not may_be_within(real_path(Path.home()), self.folder) and self._is_a_project

    def runs_servers(self) -> bool:
        return any(Trust(folder)._granted().get(SERVERS) == "allowed" for folder in self._checkouts())

    def grant_servers(self) -> None:
        self._save({**self._granted(), SERVERS: "allowed"})

    def revoke(self) -> None:
        for place in (place for place in (self.folder, *self.folder.parents) if place.is_relative_to(self.top)):
            for folder in Trust(place)._checkouts():
                Trust(folder)._save({})

    @cached_property
    def _main(self) -> Path | None:
        return main_checkout(self.folder)

    @cached_property
    def _is_a_project(self) -> bool:
        return project_files(self.folder) is not None

    def _checkouts(self) -> Iterator[Path]:
        """A grant in one worktree of a repository holds in the others, for the same content."""
        yield self.folder
        yield from other_checkouts(self.folder)

    def _matches(self, item: str, granted_in: Path) -> bool:
        if not (granted := Trust(granted_in)._granted().get(item)):
            return False
        if granted == self.digest(item, granted_in):
            return True
        return item in CLAUDE_SETTINGS and granted == self._digest_of_files(item, granted_in)  # as it was once stored

    def _project_has(self, item: str) -> bool:
        if item.startswith(_UP):
            return Trust._project_has(*self.holder(item))
        if not (os.access(f"{self.folder}/{item}", os.F_OK) and self._is_a_project):
            return False
        if item in _OWN:
            return True
        if not self.other_agents or self._is_users_own(item):
            return False
        try:
            if item in CLAUDE_SETTINGS:
                return bool(read_config_json(self.folder / item).get("hooks"))
            return item not in _WITH_SERVERS or "mcp" in read_config_text(self.folder / item)
        except GlasshoundError:
            return True

    def _is_users_own(self, item: str) -> bool:
        """For someone who works in `~`. A link does not count, as a project could point one at anything."""
        return item != CLAUDE_SETTINGS[1] and (self.folder / item).parent == claude_home()

    def _granted(self) -> dict[str, str | None]:
        granted = read_config_json(trust_file()).get(str(self.folder))
        return granted if isinstance(granted, dict) else {}

    def _save(self, granted: dict[str, str | None]) -> None:
        def change(_: str) -> str:
            projects = {**read_config_json(trust_file()), str(self.folder): granted}
            return json.dumps({folder: items for folder, items in projects.items() if items}, indent=2) + "\n"

        update_config_text(trust_file(), change)


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()


def _grant_key(grant: str) -> str:
    """Only a hash is stored, since a grant may hold a secret, as the value of a variable does."""
    return f"grant {_hash(grant)}"


def _is_bytecode(file: Path) -> bool:
    """Other tools write these, and Glasshound never runs one."""
    return file.parent.name == "__pycache__" and file.suffix == ".pyc"
