"""Run the import in dependency order, and copy the files whose format is the same here."""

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
from glasshound.extensions.code_puppy.importer import config
from glasshound.extensions.code_puppy.importer.report import ImportReport, visible
from glasshound.extensions.code_puppy.importer.sessions import import_sessions
from glasshound.extensions.code_puppy.shim import provides
from glasshound.tools.constructor import store

_AGENTS_MD = ("AGENTS.md", "AGENT.md", "agents.md", "agent.md")
_JUNK = ("__pycache__", ".DS_Store")
_LEFT_BEHIND = {
    **{f"{name}_models.json": "code_puppy.sign_in" for name in ("chatgpt", "claude", "gemini", "copilot")},
    **dict.fromkeys(("trusted_plugins.json", "trusted_mcp.json"), "code_puppy.trust_again"),
    **dict.fromkeys(("profiles", "subagent_sessions", "mcp_registry.json"), "code_puppy.no_counterpart"),
    **dict.fromkeys(("command_history.txt", "terminal_sessions.json"), "code_puppy.not_worth_it"),
}


def import_everything(lang: Lang, dry_run: bool) -> ImportReport:
    report = ImportReport(dry_run)
    if not any(root.is_dir() for root in report.roots):
        raise GlasshoundError("code_puppy.none_found", places=", ".join(map(str, report.roots)))
    if any(home().resolve().is_relative_to(root.resolve()) for root in report.roots):
        raise GlasshoundError("code_puppy.same_home", path=home())
    cfg: dict[str, str] = {}
    with report.catching(file := report.config / "puppy.cfg"):
        cfg = config.read_config(file)
    cfg = config.import_keys(report, cfg)
    models, agents = config.import_models(report), import_agents(report)
    off_there = off_here = Settings().disabled_plugins
    with report.catching(file):
        off_here = config.import_settings(report, cfg, models, agents).disabled_plugins
    with suppress(GlasshoundError):  # reported above
        off_there = Settings().changed("disabled_plugins", cfg.get("disabled_plugins")).disabled_plugins
    import_plugins(report, switched_off={*off_there} - {*off_here})
    import_user_files(report)
    with report.catching(report.config / "mcp_servers.json"):
        imported = [agent for agent in agents.values() if Path(agent.source).is_relative_to(report.data)]
        config.import_servers(report, imported)
    with report.catching(report.cache / "autosaves"):
        import_sessions(report, lang)
    for path in [path for root in report.roots for path in visible(root) if path.name in _LEFT_BEHIND]:
        if not path.is_dir() or visible(path):
            report.skip(path, _LEFT_BEHIND[path.name])
    if (project := Path.cwd() / ".code_puppy").is_dir() and project not in report.roots:
        report.skip(project, "code_puppy.project_folder")
    return report


def import_agents(report: ImportReport) -> dict[str, Agent]:
    """Return the agents that exist afterwards, except Python ones, which are not run."""
    agents = {agent.name: agent for agent in AGENTS}
    for file in visible(home() / "agents", "*.json"):
        with suppress(GlasshoundError):
            agents.setdefault((agent := from_json(file)).name, agent)
    existing = list(agents.values())
    for file in visible(report.data / "agents"):
        target = home() / "agents" / file.name
        with report.catching(file):
            if file.suffix.lower() != ".json":
                _copy_code(report, file, target)
            elif (agent := from_json(file)).name in agents and not target.exists():
                report.skip(file, "code_puppy.agent_taken", name=agent.name)
            elif _copy_agent(report, file, target, config.global_servers(agent, existing)):
                agents[agent.name] = agent
    return agents


def import_plugins(report: ImportReport, switched_off: Collection[str]) -> None:
    for folder in visible(report.home / "plugins"):
        with report.catching(folder):
            if folder.name == store.FOLDER_NAME:
                _import_custom_tools(report, folder)
            elif folder.name in switched_off:
                report.skip(folder, "code_puppy.would_run")
            else:
                _copy_code(report, folder, home() / "plugins" / folder.name)


def _import_custom_tools(report: ImportReport, folder: Path) -> None:
    """Copy file by file, to join the existing custom tools. They run in their own process, which has no shim."""
    for file in visible(folder, "**/*"):
        if file.is_file() and file.parent.name not in _JUNK:
            with report.catching(file):
                copied = _copy(report, file, store.tools_folder() / file.relative_to(folder))
                if copied and file.suffix == ".py" and (missing := sorted(set(_imports(report, file)))):
                    report.add("note", file, "code_puppy.imports_more", names=", ".join(missing))


def import_user_files(report: ImportReport) -> None:
    for skill in [skill for root in dict.fromkeys([report.home, report.data]) for skill in visible(root / "skills")]:
        with report.catching(skill):
            if (skill / "SKILL.md").is_file():
                _copy(report, skill, home() / "skills" / skill.name)
            else:
                report.skip(skill, "code_puppy.not_a_skill")
    for file in [*visible(report.config, "commands/**/*"), *visible(report.config, "scripts/**/*")]:
        if not file.is_dir():
            with report.catching(file):
                _copy(report, file, home() / file.relative_to(report.config))
    for file in visible(report.data / "browser_workflows"):
        with report.catching(file):
            _copy(report, file, home() / "browser_workflows" / file.name)
    if rules := next((file for name in _AGENTS_MD if (file := report.config / name).is_file()), None):
        with report.catching(rules):
            read_config_text(rules)
            _copy(report, rules, find_agents_md(home()) or home() / "AGENTS.md")
    if (hooks := report.home / "hooks.json").is_file():
        with report.catching(hooks):
            read_config_json(hooks)
            _copy(report, hooks, home() / hooks.name)


def _copy_agent(report: ImportReport, file: Path, target: Path, shared: set[str]) -> bool:
    """Return whether it exists afterwards. Global servers are dropped: naming one would take it from other agents."""
    if not shared:
        return _copy(report, file, target) or _same(file, target)
    theirs = read_config_json(file)
    key = next(key for key in reversed(theirs) if normalize_agent_name(key) == "mcp_servers")
    kept = [name for name in theirs[key] if name.strip() not in shared]
    ours = theirs | {key: {name: theirs[key][name] for name in kept} if isinstance(theirs[key], dict) else kept}
    text = edited(read_config_text(file), theirs, ours)
    if target.exists() or target.is_symlink():
        report.add_existing(file, same := read_config_text(target) == text)
        return same
    if not report.dry_run:
        update_config_text(target, lambda _: text)
    report.add("copied", file, "code_puppy.stays_global", names=", ".join(sorted(shared)))
    return True


def _copy(report: ImportReport, source: Path, target: Path) -> bool:
    """Copy atomically, never overwriting. Links are followed, so that later edits here cannot change their files."""
    if target.exists() or target.is_symlink():
        report.add_existing(source, _same(source, target))
        return False
    if not report.dry_run:
        home().mkdir(mode=0o700, parents=True, exist_ok=True)
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=target.parent) as staging:
            if source.is_dir():
                shutil.copytree(source, Path(staging, "copy"), ignore=shutil.ignore_patterns(*_JUNK))
            else:
                shutil.copy2(source, Path(staging, "copy"))
            Path(staging, "copy").rename(target)
    report.add("copied", source)
    return True


def _same(theirs: Path, ours: Path) -> bool:
    if theirs.is_dir():
        return all(_same(path, ours / path.name) for path in theirs.iterdir() if path.name not in _JUNK)
    return ours.is_file() and filecmp.cmp(theirs, ours, shallow=False)


def _copy_code(report: ImportReport, source: Path, target: Path) -> None:
    if _copy(report, source, target):
        files = sorted(source.rglob("*.py")) if source.is_dir() else [source] if source.suffix == ".py" else []
        if missing := sorted({name for file in files for name in _imports(report, file) if not provides(name)}):
            report.add("note", source, "code_puppy.imports_more", names=", ".join(missing))


def _imports(report: ImportReport, file: Path) -> Iterator[str]:
    """The file is parsed, never run."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError) as error:
        report.add("note", file, "code_puppy.bad_python", line=getattr(error, "lineno", None) or 1)
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            module = f"{'.' * node.level}{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = ((module + alias.name).removesuffix(".*") for alias in node.names)
            yield from (name for name in names if name.startswith("code_puppy."))
