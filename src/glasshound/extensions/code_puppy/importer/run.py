"""The whole import, in the order that its parts depend on each other."""

import ast
import filecmp
import shutil
import tempfile
import warnings
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from glasshound.core.errors import GlasshoundError
from glasshound.core.files import home, read_config_json, read_config_text, update_config_text
from glasshound.core.i18n import Lang
from glasshound.core.jsonc import edited
from glasshound.core.settings import Settings
from glasshound.extensions.agents.agent import Agent, normalize_agent_name
from glasshound.extensions.agents.built_in import AGENTS
from glasshound.extensions.agents.loader import from_json
from glasshound.extensions.agents_md import find_agents_md
from glasshound.extensions.code_puppy.importer.config import (
    global_servers,
    import_keys,
    import_models,
    import_servers,
    import_settings,
    read_config,
)
from glasshound.extensions.code_puppy.importer.report import ImportReport, visible
from glasshound.extensions.code_puppy.importer.sessions import import_sessions
from glasshound.extensions.code_puppy.shim import has
from glasshound.tools.constructor import store

# MERGED: What has the same format here, and is copied as it is.


_RULES = ("AGENTS.md", "AGENT.md", "agents.md", "agent.md")
_CLUTTER = ("__pycache__", ".DS_Store")


def import_agents(move: ImportReport) -> dict[str, Agent]:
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


def import_plugins(move: ImportReport, switched_off: Collection[str]) -> None:
    for folder in visible(move.own / "plugins"):
        with move.trying(folder):
            if folder.name == store.FOLDER_NAME:
                _import_made_tools(move, folder)
            elif folder.name in switched_off:
                move.say("left_out", folder, "code_puppy.would_run")
            else:
                _copy_code(move, folder, home() / "plugins" / folder.name)


def _import_made_tools(move: ImportReport, folder: Path) -> None:
    """One by one, so that they join those made here. They run in a process of their own, which has no shim."""
    for file in visible(folder, "**/*"):
        if file.is_file() and file.parent.name not in _CLUTTER:
            with move.trying(file):
                copied = _copy(move, file, store.tools_folder() / file.relative_to(folder))
                if copied and file.suffix == ".py" and (lacking := sorted(set(_imports(move, file)))):
                    move.say("note", file, "code_puppy.imports_more", names=", ".join(lacking))


def import_texts(move: ImportReport) -> None:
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
            read_config_text(rules)
            _copy(move, rules, find_agents_md(home()) or home() / "AGENTS.md")
    if hooks := _first(move.own, ["hooks.json"]):
        with move.trying(hooks):
            read_config_json(hooks)
            _copy(move, hooks, home() / hooks.name)


def _copy_agent(move: ImportReport, file: Path, target: Path, shared: set[str]) -> bool:
    """Whether it is here afterwards. To name a global server would bind it, and so take it from every other agent."""
    if not shared:
        return _copy(move, file, target) or _same(file, target)
    theirs = read_config_json(file)
    key = next(key for key in reversed(theirs) if normalize_agent_name(key) == "mcp_servers")
    kept = [name for name in theirs[key] if name.strip() not in shared]
    ours = theirs | {key: {name: theirs[key][name] for name in kept} if isinstance(theirs[key], dict) else kept}
    text = edited(read_config_text(file), theirs, ours)
    if target.exists() or target.is_symlink():
        move.found_here(file, same := read_config_text(target) == text)
        return same
    if not move.dry_run:
        update_config_text(target, lambda _: text)
    move.say("copied", file, "code_puppy.stays_global", names=", ".join(sorted(shared)))
    return True


def _first(folder: Path, names: Collection[str]) -> Path | None:
    return next((folder / name for name in names if (folder / name).is_file()), None)


def _copy(move: ImportReport, source: Path, target: Path) -> bool:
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


def _copy_code(move: ImportReport, source: Path, target: Path) -> None:
    if _copy(move, source, target):
        files = sorted(source.rglob("*.py")) if source.is_dir() else [source] if source.suffix == ".py" else []
        if lacking := sorted({name for file in files for name in _imports(move, file) if not has(name)}):
            move.say("note", source, "code_puppy.imports_more", names=", ".join(lacking))


def _imports(move: ImportReport, file: Path) -> Iterator[str]:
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


_LEFT_BEHIND = {
    **{f"{name}_models.json": "code_puppy.sign_in" for name in ("chatgpt", "claude", "gemini", "copilot")},
    **dict.fromkeys(("trusted_plugins.json", "trusted_mcp.json"), "code_puppy.trust_again"),
    **dict.fromkeys(("profiles", "subagent_sessions", "mcp_registry.json"), "code_puppy.no_counterpart"),
    **dict.fromkeys(("command_history.txt", "terminal_sessions.json"), "code_puppy.not_worth_it"),
}


def import_everything(lang: Lang, dry_run: bool) -> ImportReport:
    move = ImportReport(dry_run)
    if not any(root.is_dir() for root in move.roots):
        raise GlasshoundError("code_puppy.none_found", places=", ".join(map(str, move.roots)))
    if any(home().resolve().is_relative_to(root.resolve()) for root in move.roots):
        raise GlasshoundError("code_puppy.same_home", path=home())
    config: dict[str, str] = {}
    with move.trying(file := move.config / "puppy.cfg"):
        config = read_config(file)
    config = import_keys(move, config)
    models, agents = import_models(move), import_agents(move)
    off_there = off_here = Settings().disabled_plugins
    with move.trying(file):
        off_here = import_settings(move, config, models, agents).disabled_plugins
    with suppress(GlasshoundError):  # named above
        off_there = Settings().changed("disabled_plugins", config.get("disabled_plugins")).disabled_plugins
    import_plugins(move, switched_off={*off_there} - {*off_here})
    import_texts(move)
    with move.trying(move.config / "mcp_servers.json"):
        import_servers(move, [agent for agent in agents.values() if Path(agent.source).is_relative_to(move.data)])
    with move.trying(move.cache / "autosaves"):
        import_sessions(move, lang)
    _name_the_rest(move)
    return move


def _name_the_rest(move: ImportReport) -> None:
    for path in [path for root in move.roots for path in visible(root) if path.name in _LEFT_BEHIND]:
        if not path.is_dir() or visible(path):
            move.say("left_out", path, _LEFT_BEHIND[path.name])
    if (project := Path.cwd() / ".code_puppy").is_dir() and project not in move.roots:
        move.say("left_out", project, "code_puppy.project_folder")
