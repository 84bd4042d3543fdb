"""Every message code that the source can use has a text in both languages."""

import re
import sys
import tomllib
from string import Formatter
from typing import get_args, get_type_hints

from glasshound.batch.jobs import JobOutcome
from glasshound.core import events, settings
from glasshound.core.i18n import LOCALES, translate
from glasshound.core.local_server import foreign_header
from glasshound.core.other_agents import ItemKind, ItemState
from glasshound.extensions.agents.built_in import AGENTS
from glasshound.extensions.mcp import server
from glasshound.insight.changes import Status, Withheld
from glasshound.insight.diff import DifferenceKind
from glasshound.insight.explain.cache_misses import BreakKind
from glasshound.insight.explain.token_shares import GROUPS
from glasshound.insight.find import PassageKind
from glasshound.insight.rewind.plan import FileAction
from glasshound.insight.why.sources import SourceKind
from glasshound.journal.snapshots.store import Uncopied
from glasshound.models.providers import HOSTED, PROVIDERS
from glasshound.permissions.allow_rules import RESTRICTION_KINDS
from glasshound.permissions.check import Ruling
from glasshound.permissions.reading_access import ObstacleKind
from glasshound.ui.commands.registry import SLASH_COMMANDS
from glasshound.ui.commands.skills import ACTIONS
from glasshound.ui.guide.chapters import CHAPTERS
from glasshound.ui.web.session_list import Activity, SessionRow
from glasshound.ui.web.sidebar import EXAMPLES
from support import ROOT
from support.message_codes import AREAS, HOLE, built_codes, codes_in_python, codes_in_template

ENTRIES = {
    f"{file.stem}.{key}": entry
    for file in LOCALES.glob("*.toml")
    for key, entry in tomllib.loads(file.read_text()).items()
}
SOURCES = [file for file in (ROOT / "src").rglob("*") if file.suffix in (".py", ".html")]


def fields(text):
    return {name for _, name, _, _ in Formatter().parse(text) if name}


def test_every_message_has_both_languages_with_the_same_fields():
    for code, entry in ENTRIES.items():
        assert entry.keys() - {"web"} == {"en", "zh"} and fields(entry["en"]) == fields(entry["zh"]), code
        if web := entry.get("web"):
            assert set(web) == {"en", "zh"} and fields(web["en"]) == fields(web["zh"]) <= fields(entry["en"]), code


TERMINAL_ADVICE = re.compile(r"\bEsc\b|\b(Ctrl|Alt)-|(?<![\w-])--?[a-z]|`glasshound\b", re.ASCII)
# Each is a whole file or one message.
NOT_IN_THE_WEB_UI = {
    *("acp", "batch", "cli", "code_puppy", "guide", "help", "serve", "store", "terminal", "usage"),
    *("expand.earlier", "export.imported", "export.not_an_export", "export.unreadable", "journal.none_here"),
    *("page.no_port", "watch.no_command", "watch.recorded", "why.needs_yes"),
}
RIGHT_IN_THE_WEB_UI = {
    # About the server or the browser.
    *("page.leave", "page.no_token", "page.offline", "page.paste", "page.wrong_host", "page.wrong_origin"),
    # About the flags of a slash command.
    *("fork.call_without_result", "fork.text_without_token", "rewind.redo_whole"),
    *("why.bad_flags", "why.bad_samples", "why.bad_sources", "why.more_sources"),
    # About the flags of another program.
    *("browser.no_chromium", "browser.not_installed", "models.truncated", "pi", "turn.stray_call", "vllm"),
    # The model reads these.
    *("calls.not_reading", "jobs.withheld", "lsp.untrusted", "patching.no_files", "tools.not_in_encoding"),
}


def test_the_web_ui_gives_no_advice_for_the_terminal():
    """A message that names a key, a flag or a subcommand needs a `web` wording, or a place in a set above."""
    excused = NOT_IN_THE_WEB_UI | RIGHT_IN_THE_WEB_UI
    shown = {code: entry.get("web", entry) for code, entry in ENTRIES.items()}
    advising = {code for code, wording in shown.items() if TERMINAL_ADVICE.search(f"{wording['en']} {wording['zh']}")}
    assert not {code for code in advising if not {code, code.partition(".")[0]} & excused}
    assert not {code for code in excused if "." in code} - advising, "no longer needs an excuse"


def test_every_code_that_is_spelt_out_has_a_message():
    source = "".join(file.read_text() for file in SOURCES)
    # Files, modules, settings of git's, and prefixes of codes.
    not_codes = r"md|html|css|js|db|id|lock|jsonl?|toml|ya?ml|errors|plugins|excludesfile|(?<=core\.)worktree|\w+_"
    not_codes += r"|(?<=changes\.)diff"
    used = set(re.findall(rf"""["']((?:{AREAS})\.(?!(?:{not_codes})\b)\w+)["']""", source))
    assert len(used) > 1000
    assert not used - set(ENTRIES)


def choices(owner, name):
    """Return the values of a field, or of `return`, whose type is a Literal."""
    hint = get_type_hints(owner)[name]
    return [value for part in get_args(hint) for value in get_args(part) or [part] if isinstance(value, str)]


def without(values, *others):
    return [value for value in values if value not in others]


MODES = settings.choices_for("mode")
ALWAYS_ASKED = [*without(choices(Ruling, "verdict"), "deny"), "plugin_asks"]
FOREIGN_HEADERS = choices(foreign_header, "return")
FIGURES = [
    *("backend", "window", "window_assumed", "vocabulary", "special_tokens", "model_type", "parameters", "layers"),
    *("hidden_size", "attention_heads", "key_value_heads", "number_format", "device"),
    *("server", "route", "scores", "sampling_masks"),
]
# The values of each hole that `built_codes` cannot fill. Take them from a type where there is one.
FILLERS = {
    "acp.mode_{}": MODES,
    "agents.about_{}": [agent.name for agent in AGENTS],
    "approval.{}": [
        *ALWAYS_ASKED,
        *("edit", "edit_installed", "edit_outside", "edit_protected", "edit_secret", "read_outside", "read_secret"),
        *("command", "command_outside", "code", "network", "tool", "every_tool", "plan"),
    ],
    "architecture.{}": FIGURES,
    "architecture.{}_means": FIGURES,
    "batch.{}": get_args(JobOutcome),
    "calls.{}": ALWAYS_ASKED,
    "calls.not_reading_{}": get_args(ObstacleKind),
    "changes.is_{}": get_args(Withheld),
    "changes.{}": [*without(get_args(Status), "modified"), *get_args(Withheld)],
    "commands.mode_{}": MODES,
    "commands.rules_{}": RESTRICTION_KINDS,
    "commands.{}": [command.name.replace("-", "_") for command in SLASH_COMMANDS if not command.summary],
    "compare.of_{}": get_args(DifferenceKind),
    "events.{}": [
        *get_args(events.StopReason),
        *get_args(events.Outcome),
        *get_args(events.Stage),
        *settings.choices_for("compaction_strategy"),
    ],
    "examples.{}": [example.key for example in EXAMPLES],
    "explain.because_{}": get_args(BreakKind),
    "find.in_{}": get_args(PassageKind),
    "find.no_{}": ["step", "turn"],
    "switching.kind_{}": get_args(ItemKind),
    "switching.state_{}": get_args(ItemState),
    "guide.{}": [chapter.key for chapter in CHAPTERS],
    "guide.{}_text": [chapter.key for chapter in CHAPTERS],
    "jobs.state_{}": ["running", "ended", "stopped"],
    "jobs.{}": without(get_args(events.JobState), "running", "lost"),
    "loop.{}": [chapter.stage for chapter in CHAPTERS if chapter.stage],
    "mcp.state_{}": get_args(server.ServerState),
    "page.wrong_{}": FOREIGN_HEADERS,
    "page.{}": [*get_args(events.Channel), "request", "context"],
    "plugins.did_{}": without(get_args(events.Action), "added_note"),
    "rewind.left_{}": [
        *get_args(Uncopied),
        *("conflict", "lost", "other_session", "after_kill", "by_choice", "not_empty"),
    ],
    "rewind.worktree_{}": ["ignored", "missing"],
    "rewind.{}": choices(FileAction, "action"),
    "serve.wrong_{}": FOREIGN_HEADERS,
    "sessions.is_{}": [*get_args(Activity), *choices(SessionRow, "ending")],
    "settings.{}": settings.SETTING_TYPES,
    "setup.protocol_{}": [row.protocol for kind, row in HOSTED.items() if kind not in PROVIDERS],
    "sidebar.backend_{}": ["local", "gguf", "vllm", "vllm_docker"],
    "sidebar.mode_{}": MODES,
    "sidebar.speculation_{}": settings.choices_for("speculation"),
    "sidebar.thinking_{}": ["default", *settings.choices_for("thinking")],
    "sidebar.{}": ["mode", "model", "agent"],
    "skills.menu_{}": ACTIONS,
    "tabs.from_{}": GROUPS,
    "tabs.is_{}": ["own", "new"],
    "tabs.part_{}": [*GROUPS, "thinking", "call", "orientation", "transcript", "rules"],
    "why.source_{}": get_args(SourceKind),
}


def test_every_code_that_is_built_has_a_message():
    # The codes of the help are checked by building all of it, in tests/ui/cli/test_help.py.
    built = {code: place for code, place in built_codes().items() if not code.startswith("help.")}
    unfilled = {code: place for code, place in built.items() if HOLE in code and not FILLERS.get(code)}
    assert not unfilled, "add to FILLERS"
    assert not FILLERS.keys() - built.keys(), "remove from FILLERS"
    codes = {code.format(value): place for code, place in built.items() for value in FILLERS.get(code, [""])}
    assert not {code: place for code, place in codes.items() if code not in ENTRIES}


def test_built_codes_are_followed_through_loops_and_calls():
    python = """
def head(name): return f"why.head_{name}"
def show(event, long):
    kind = "a" if long else "b"
    return head(f"same_{kind}"), [head(one) for one in ("c", event.name)]
"""
    ends = {code.removeprefix("why.head_") for _, code in codes_in_python(python)}
    assert ends == {"same_a", "same_b", "c", HOLE}
    template = '{% for tab in ("a", "b") %}{{ t("tabs." ~ tab) }}{{ t("page.%s_%s" % (tab, e.type)) }}{% endfor %}'
    assert {code for _, code in codes_in_template(template)} == {"tabs.a", "tabs.b", "page.a_{}", "page.b_{}"}


def test_a_code_from_another_release_still_shows_its_data(expected_unknown_codes):
    expected_unknown_codes.add("later.news")
    assert translate("later.news", "en", path="a.txt") == "later.news {'path': 'a.txt'}"


def test_the_tests_notice_an_unknown_code_in_another_process(rig, expected_unknown_codes):
    """The fixture fails unless exactly the expected codes were logged."""
    expected_unknown_codes.add("later.news")
    rig.command = sys.executable
    done = rig.cli("-c", "import glasshound; print(glasshound.GlasshoundError('later.news'))")
    assert done.stdout == "later.news {}\n"
