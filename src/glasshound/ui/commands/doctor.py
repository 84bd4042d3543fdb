"""`glasshound doctor`: check what is installed and set up, without using the network."""

import asyncio
import importlib.metadata
import importlib.util
import platform
import shutil
from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

from glasshound.core.claude_settings import machine_files
from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Event, Notice, PluginError
from glasshound.core.files import home, ignores_case
from glasshound.core.i18n import LocalizedMessage, translate
from glasshound.core.other_agents import SetupItem
from glasshound.core.secrets import Secrets
from glasshound.core.settings import load_settings, settings_file
from glasshound.core.trust import Trust
from glasshound.extensions.agents_md import Rulebook
from glasshound.extensions.extensions import Extensions
from glasshound.extensions.language_servers.catalog import known_servers, servers_for, what_to_install
from glasshound.extensions.mcp.sources import read_entries
from glasshound.extensions.plugins.built_in._hooks_file import PROJECT_FILES, read_hooks
from glasshound.journal.store import Journal
from glasshound.models.catalog import Catalog, default_model
from glasshound.models.config import BUILT_IN
from glasshound.models.local.backends.registry import LLAMA_CPP, TRANSFORMERS, VLLM
from glasshound.permissions.active_rules import ActiveRestrictions
from glasshound.permissions.allow_rules import AllowRules
from glasshound.tools.files import ripgrep
from glasshound.tools.run_python import LIBRARIES
from glasshound.tools.sandbox.run import find_engine
from glasshound.ui.commands.flags import CliHandler, Flags
from glasshound.ui.commands.setup import IsReserved, find_items, full_rows, summary_rows
from glasshound.ui.render.events import printable

_Finding = tuple[Literal["ok", "note", "fault"], LocalizedMessage]
_MARKS = {"ok": "✓", "note": "!", "fault": "✗"}
_EXTRAS = {backend.extra: backend.modules for backend in (TRANSFORMERS, LLAMA_CPP, VLLM)}
_EXTRAS |= {"providers": ("anthropic", "openai"), "bedrock": ("boto3",), "sandbox": LIBRARIES}
_EXTRAS |= {"browser": ("playwright",), "media": ("av",), "acp": ("acp",), "batch": ("dbos",)}
_LOW_DISK_BYTES = 200_000_000
_MAX_SOURCE_FOLDERS, _PACKAGE_DEPTH = 500, 3


def define_cli(flags: Flags, is_reserved: IsReserved) -> CliHandler:
    flags.add("--all", action="store_true", help="switching.all")
    flags.shared("--model", "--agent")
    return lambda args: _run_cli(args, is_reserved)


def _run_cli(args: Namespace, is_reserved: IsReserved) -> int:
    print("glasshound", importlib.metadata.version("glasshound"), "· Python", platform.python_version())
    findings: list[_Finding] = []
    for check in (
        _settings,
        _journal,
        _model,
        _project,
        _extensions,
        _shell_hooks,
        _programs,
        _language_servers,
        _sandbox,
    ):
        try:
            findings += check(args)  # findings from before an error stay in the list
        except GlasshoundError as error:
            findings.append(("fault", LocalizedMessage(error.code, error.data)))
    items: list[SetupItem] = []
    with suppress(GlasshoundError):  # a check has reported it
        items = find_items(Extensions.without_session(Path.cwd()), load_settings(Path.cwd())[0], is_reserved)
    listed = [("note", item.reason) for item in items if item.reason]
    findings = [finding for finding in findings if finding not in listed]
    for level, text in dict.fromkeys((level, message.worded(args.lang)) for level, message in findings):
        print(_MARKS[level], printable(text))
    _print_setup(items, args)
    return int(any(level == "fault" for level, _ in findings))


def _print_setup(items: list[SetupItem], args: Namespace) -> None:
    if items:
        print("\n" + translate("switching.found", args.lang, command="glasshound doctor --all"))
        folder, secrets = Path.cwd(), Secrets()
        for state, kind, text in full_rows(items, folder, args.lang) if args.all else summary_rows(items, args.lang):
            print(printable(secrets.mask(f"  {state} · {kind}: {text}")))
    if any(item.state == "untrusted" for item in items):
        print(translate("switching.to_trust", args.lang, command="glasshound trust"))


def _settings(args: Namespace) -> Iterator[_Finding]:
    settings, warnings = load_settings(Path.cwd())
    yield "ok", LocalizedMessage("cli.settings_ok", {"path": settings_file()})
    if not settings.other_agents:
        yield "note", LocalizedMessage("switching.off")
    yield from (("note", warning) for warning in warnings)


def _journal(args: Namespace) -> Iterator[_Finding]:
    with Journal() as journal:
        journal.check()
        damaged = list(journal.damaged_sessions())
        yield from (("fault", LocalizedMessage(error.code, error.data)) for error in damaged)
        if not damaged:
            yield "ok", LocalizedMessage("cli.journal_ok", {"path": journal.path, "count": len(journal.sessions())})
    if (free := shutil.disk_usage(home()).free) < _LOW_DISK_BYTES:
        yield "note", LocalizedMessage("cli.low_disk", {"megabytes": free // 10**6})


def _model(args: Namespace) -> Iterator[_Finding]:
    settings, extensions = load_settings(Path.cwd())[0], Extensions.without_session(Path.cwd())
    agent, catalog = extensions.agent(args.agent or settings.default_agent), Catalog(extensions.hooks)
    for entry in catalog.listing():
        if entry.problem and entry.name not in BUILT_IN:
            yield "note", entry.problem
    if not (name := args.model or agent.effective_model(settings)):
        name, key = default_model()
        yield "note", LocalizedMessage("turn.default_model", {"name": name, "key": key})
    for chosen in filter(None, (name, settings.summarization_model)):
        for command in catalog.key_commands(chosen):
            command.fetch_blocking()
        catalog.open(chosen, settings, Secrets())
        yield "ok", LocalizedMessage("cli.model_ok", {"name": chosen})


def _project(args: Namespace) -> Iterator[_Finding]:
    yield from (("note", warning) for warning in Rulebook(Path.cwd(), load_settings(Path.cwd())[0]).warnings)
    allowed, restrictions = AllowRules(Path.cwd()).allowing(), ActiveRestrictions(Path.cwd())
    yield "ok", LocalizedMessage("cli.allow_ok", {"count": len(allowed), "restrictions": len(restrictions.all())})
    yield from (("note", problem) for problem in restrictions.problems)


def _extensions(args: Namespace) -> Iterator[_Finding]:
    events: list[Event] = []
    extensions = Extensions.without_session(Path.cwd(), events.append)
    settings = load_settings(Path.cwd())[0]
    agents, skills = extensions.agents(), extensions.skills(settings)
    for agent in agents.values():
        extensions.toolbox(agent, skills, settings)
    if read_entries(Path.cwd(), settings, events.append):
        extensions.servers.bindings(Path.cwd())
    counts = {"plugins": len(extensions.plugin_sources), "agents": len(agents), "skills": len(skills.enabled)}
    yield "ok", LocalizedMessage("cli.extensions_ok", counts)
    for event in events:
        if isinstance(event, Notice):
            yield "note", LocalizedMessage(event.code, event.data)
        elif isinstance(event, PluginError):
            data = {"plugin": event.plugin, "phase": event.phase, "cause": event.cause}
            yield "fault", LocalizedMessage("plugins.failed", data)


def _shell_hooks(args: Namespace) -> Iterator[_Finding]:
    faults: list[GlasshoundError] = []
    trust = Trust(Path.cwd(), load_settings(Path.cwd())[0].other_agents)
    users = [home() / "hooks.json", *(machine_files() if trust.other_agents else ())]
    for file in filter(None, [*users, *map(trust.trusted, trust.with_those_above(PROJECT_FILES))]):
        read_hooks(file, faults.append)
    for fault in faults:
        if fault.code != "built_in.hooks_not_run":
            yield "fault", LocalizedMessage(fault.code, fault.data)
        elif Path(fault.data["where"]).name == "hooks.json":  # Claude Code's are in the list of the set-up
            yield "note", LocalizedMessage(fault.code, fault.data)


def _programs(args: Namespace) -> Iterator[_Finding]:
    yield "ok", LocalizedMessage("cli.found", {"name": "ripgrep", "path": ripgrep.ripgrep_path()})
    for extra, modules in _EXTRAS.items():
        if all(map(importlib.util.find_spec, modules)):
            yield "ok", LocalizedMessage("cli.extra_ok", {"extra": extra})
        else:
            yield "note", LocalizedMessage("cli.extra_absent", {"extra": extra})


def _language_servers(args: Namespace) -> Iterator[_Finding]:
    """Report on each kind of source file that the project has, and on each package with a server of its own."""
    trust, entries = Trust(folder := Path.cwd()), known_servers()
    if "language_servers" in load_settings(folder)[0].disabled_plugins or not trust.can_run_servers():
        return
    files = (folder / name for name in sorted(asyncio.run(ripgrep.listed_files(folder))))
    depth = len(folder.parts) + _PACKAGE_DEPTH
    samples = {
        (file.parent.parts[:depth], file.suffix): file
        for file in files
        if any(one.language_of(file) for one in entries)
    }
    found, absent = {}, dict[str | None, set[str]]()
    for file in list(samples.values())[:_MAX_SOURCE_FOLDERS]:
        if not (servers := servers_for(file, folder, entries)):
            absent.setdefault(what_to_install(file, entries), set()).add(file.suffix)
        else:
            found[file.suffix, servers[0].root] = servers[0]
    for wanted, suffixes in absent.items():
        yield "note", LocalizedMessage("lsp.absent", {"suffix": ", ".join(sorted(suffixes)), "server": wanted})
    for (suffix, root), server in found.items():
        data = {"suffix": suffix, "root": root, "name": server.entry.name, "path": server.program}
        yield "ok", LocalizedMessage("lsp.found", data)
    if found and not trust.runs_servers():
        yield "note", LocalizedMessage("lsp.hint")


def _sandbox(args: Namespace) -> Iterator[_Finding]:
    settings = load_settings(Path.cwd())[0]
    try:
        yield "ok", LocalizedMessage("sandbox.engine", {"name": find_engine(settings).name})
        if ignores_case(Path.cwd()):
            yield "note", LocalizedMessage("sandbox.ignores_case")
    except GlasshoundError as error:
        yield "fault" if settings.sandbox else "note", LocalizedMessage("sandbox.absent", error.data)
