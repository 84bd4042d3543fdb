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
from glasshound.core.files import home, read_config_json, read_config_text, real_path, update_config_text
from glasshound.core.i18n import Lang
from glasshound.core.jsonc import edited
from glasshound.core.settings import Settings
from glasshound.core.trust import Trust, project_files
from glasshound.extensions.agents.agent import Agent, normalize_agent_name
from glasshound.extensions.agents.built_in import AGENTS
from glasshound.extensions.agents.loader import from_json
from glasshound.extensions.code_puppy import folders
from glasshound.extensions.code_puppy.importer import config
from glasshound.extensions.code_puppy.importer.report import ImportReport, visible
from glasshound.extensions.code_puppy.importer.sessions import import_sessions
from glasshound.extensions.code_puppy.shim import provides
from glasshound.extensions.rule_files import find_agents_md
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
    """Import the user's folders, and then the working folder's `.code_puppy`."""
    report, roots, project = ImportReport(dry_run), folders.user_folders(), folders.project_folder(Path.cwd())
    if not (found := [root for root in (*roots, project) if root and root.is_dir()]):
        places = dict.fromkeys([*roots, Path.cwd() / folders.FOLDER_NAME])
        raise GlasshoundError("code_puppy.none_found", places=", ".join(map(str, places)))
    if any(home().resolve().is_relative_to(root.resolve()) for root in (*roots, *found)):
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
    switched_off = {*off_there} - {*off_here}
    import_plugins(report, switched_off)
    import_user_files(report)
    with report.catching(report.config / "mcp_servers.json"):
        imported = [agent for agent in agents.values() if Path(agent.source).is_relative_to(report.data)]
        config.import_servers(report, imported)
    with report.catching(report.cache / "autosaves"):
        import_sessions(report, lang)
    for path in [path for root in roots for path in visible(root) if path.name in _LEFT_BEHIND]:
        if not path.is_dir() or visible(path):
            report.skip(path, _LEFT_BEHIND[path.name])
    if project:
        with report.catching(project):
            import_project(report, project, agents, switched_off)
    if not dry_run:
        with report.catching(home()):
            folders.mark_imported(found)
    return report


def import_project(report: ImportReport, theirs: Path, agents: dict[str, Agent], switched_off: Collection[str]) -> None:
    """Copy a project's `.code_puppy` to its `.glasshound`, where whatever can run code waits for trust."""
    project = theirs.parent
    if not (ours := project_files(project)):
        raise GlasshoundError("code_puppy.project_is_home", path=home())
    own_agents = []
    for source in [path for entry in visible(theirs) for path in _project_items(entry)]:
        target, kind = ours / source.relative_to(theirs), source.relative_to(theirs).parts[0]
        with report.catching(source):
            _require_inside(project, source, target)
            if kind == "agents" and source.suffix.lower() == ".json":
                agent = from_json(source)
                if _copy_agent(report, source, target, config.global_servers(agent, agents.values())):
                    own_agents.append(agent)
            elif kind == "plugins" and source.name in switched_off:
                report.skip(source, "code_puppy.would_run")
            elif kind in ("agents", "plugins"):
                _copy_code(report, source, target)
            elif kind == "skills":
                _copy_skill(report, source, target)
            elif kind == "mcp_servers.json":  # sorted after the agents, which may name its servers
                config.import_project_servers(report, source, target, own_agents)
            elif kind not in _AGENTS_MD:
                report.skip(source, "code_puppy.no_counterpart")
            else:
                _copy(report, source, find_agents_md(ours) or ours / "AGENTS.md")
    if Trust(project).pending():
        report.add("note", ours, "code_puppy.trust_project")


def _project_items(entry: Path) -> list[Path]:
    return visible(entry) if entry.name in ("agents", "plugins", "skills") else [entry]


def _require_inside(project: Path, source: Path, target: Path) -> None:
    """A project may be a stranger's. Its links must not bring the user's files in, nor put its code in the home."""
    for path in (source, target, *source.rglob("*")):
        is_linked_folder = path != source and path.is_symlink() and path.is_dir()  # `rglob` does not look inside
        if is_linked_folder or not real_path(path).is_relative_to(real_path(project)):
            raise GlasshoundError("code_puppy.link_in_project", path=path)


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
            _copy_skill(report, skill, home() / "skills" / skill.name)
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


def _copy_skill(report: ImportReport, skill: Path, target: Path) -> None:
    if (skill / "SKILL.md").is_file():
        _copy(report, skill, target)
    else:
        report.skip(skill, "code_puppy.not_a_skill")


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
