"""What has the same format here, and is copied as it is."""

import ast
import filecmp
import shutil
import tempfile
import warnings
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from glasshound.core.files import home, read_typed, read_typed_json, update_typed
from glasshound.core.json_editing import edited
from glasshound.core.words import GlasshoundError
from glasshound.extensions.agents.agent import Agent
from glasshound.extensions.agents.built_in import AGENTS
from glasshound.extensions.agents.definitions import from_json, plain_name
from glasshound.extensions.code_puppy.importer.move import Move, visible
from glasshound.extensions.code_puppy.importer.servers import global_servers
from glasshound.extensions.code_puppy.shim import has
from glasshound.extensions.rules import rules_file_in
from glasshound.tools.constructor import shelf

_RULES = ("AGENTS.md", "AGENT.md", "agents.md", "agent.md")
_CLUTTER = ("__pycache__", ".DS_Store")


def import_agents(move: Move) -> dict[str, Agent]:
    """Returns, by name, the agents that are here afterwards, short of running any Python."""
    agents = {agent.name: agent for agent in AGENTS}
    for file in visible(home() / "agents", "*.json"):
        with suppress(GlasshoundError):
            agents.setdefault((agent := from_json(file)).name, agent)
    own = list(agents.values())
    for file in visible(move.data / "agents"):
        target = home() / "agents" / file.name
        with move.trying(file):
            if file.suffix.lower() != ".json":
                _copy_code(move, file, target)
            elif (agent := from_json(file)).name in agents and not target.exists():
                move.say("left_out", file, "code_puppy.agent_taken", name=agent.name)
            elif _copy_agent(move, file, target, global_servers(agent, own)):
                agents[agent.name] = agent
    return agents


def import_plugins(move: Move, switched_off: Collection[str]) -> None:
    for folder in visible(move.own / "plugins"):
        with move.trying(folder):
            if folder.name == shelf.FOLDER_NAME:
                _import_made_tools(move, folder)
            elif folder.name in switched_off:
                move.say("left_out", folder, "code_puppy.would_run")
            else:
                _copy_code(move, folder, home() / "plugins" / folder.name)


def _import_made_tools(move: Move, folder: Path) -> None:
    """One by one, so that they join those made here. They run in a process of their own, which has no shim."""
    for file in visible(folder, "**/*"):
        if file.is_file() and file.parent.name not in _CLUTTER:
            with move.trying(file):
                copied = _copy(move, file, shelf.folder() / file.relative_to(folder))
                if copied and file.suffix == ".py" and (lacking := sorted(set(_imports(move, file)))):
                    move.say("note", file, "code_puppy.imports_more", names=", ".join(lacking))


def import_texts(move: Move) -> None:
    """Skills, commands, browser workflows, rules and shell hooks."""
    for skill in [skill for root in dict.fromkeys([move.own, move.data]) for skill in visible(root / "skills")]:
        with move.trying(skill):
            if (skill / "SKILL.md").is_file():
                _copy(move, skill, home() / "skills" / skill.name)
            else:
                move.say("left_out", skill, "code_puppy.not_a_skill")
    for file in [*visible(move.config, "commands/**/*"), *visible(move.config, "scripts/**/*")]:
        if not file.is_dir():
            with move.trying(file):
                _copy(move, file, home() / file.relative_to(move.config))
    for file in visible(move.data / "browser_workflows"):
        with move.trying(file):
            _copy(move, file, home() / "browser_workflows" / file.name)
    if rules := _first(move.config, _RULES):
        with move.trying(rules):
            read_typed(rules)
            _copy(move, rules, rules_file_in(home()) or home() / "AGENTS.md")
    if hooks := _first(move.own, ["hooks.json"]):
        with move.trying(hooks):
            read_typed_json(hooks)
            _copy(move, hooks, home() / hooks.name)


def _copy_agent(move: Move, file: Path, target: Path, shared: set[str]) -> bool:
    """Whether it is here afterwards. To name a global server would bind it, and so take it from every other agent."""
    if not shared:
        return _copy(move, file, target) or _same(file, target)
    theirs = read_typed_json(file)
    key = next(key for key in reversed(theirs) if plain_name(key) == "mcp_servers")
    kept = [name for name in theirs[key] if name.strip() not in shared]
    ours = theirs | {key: {name: theirs[key][name] for name in kept} if isinstance(theirs[key], dict) else kept}
    text = edited(read_typed(file), theirs, ours)
    if target.exists() or target.is_symlink():
        move.found_here(file, same := read_typed(target) == text)
        return same
    if not move.dry_run:
        update_typed(target, lambda _: text)
    move.say("copied", file, "code_puppy.stays_global", names=", ".join(sorted(shared)))
    return True


def _first(folder: Path, names: Collection[str]) -> Path | None:
    return next((folder / name for name in names if (folder / name).is_file()), None)


def _copy(move: Move, source: Path, target: Path) -> bool:
    """Whole or not at all, and never over anything. Links are followed, so no later edit here reaches theirs."""
    if target.exists() or target.is_symlink():
        move.found_here(source, _same(source, target))
        return False
    if not move.dry_run:
        home().mkdir(mode=0o700, parents=True, exist_ok=True)
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=target.parent) as aside:
            if source.is_dir():
                shutil.copytree(source, Path(aside, "copy"), ignore=shutil.ignore_patterns(*_CLUTTER))
            else:
                shutil.copy2(source, Path(aside, "copy"))
            Path(aside, "copy").rename(target)
    move.say("copied", source)
    return True


def _same(theirs: Path, ours: Path) -> bool:
    if theirs.is_dir():
        return all(_same(path, ours / path.name) for path in theirs.iterdir() if path.name not in _CLUTTER)
    return ours.is_file() and filecmp.cmp(theirs, ours, shallow=False)


def _copy_code(move: Move, source: Path, target: Path) -> None:
    if _copy(move, source, target):
        files = sorted(source.rglob("*.py")) if source.is_dir() else [source] if source.suffix == ".py" else []
        if lacking := sorted({name for file in files for name in _imports(move, file) if not has(name)}):
            move.say("note", source, "code_puppy.imports_more", names=", ".join(lacking))


def _imports(move: Move, file: Path) -> Iterator[str]:
    """Those from `code_puppy`. The file is read, and not run."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError) as error:
        move.say("note", file, "code_puppy.bad_python", line=getattr(error, "lineno", None) or 1)
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            module = f"{'.' * node.level}{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = ((module + alias.name).removesuffix(".*") for alias in node.names)
            yield from (name for name in names if name.startswith("code_puppy."))
