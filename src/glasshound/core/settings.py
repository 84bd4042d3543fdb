"""The settings, and their file `glasshound.cfg`."""

import configparser
import difflib
import os
import re
from collections.abc import Mapping
from enum import Flag, auto
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import msgspec
import pyjson5
from msgspec import Meta, Struct
from msgspec.structs import replace

from glasshound.core.claude_settings import ClaudeSettings
from glasshound.core.errors import GlasshoundError
from glasshound.core.files import home, read_config_text, stray_escape, update_config_text
from glasshound.core.i18n import Lang, LocalizedMessage, lang_of
from glasshound.core.messages import Effort, Logprobs, Sampling
from glasshound.core.trust import Trust

Mode = Literal["ask", "ask_all", "accept_edits", "read_only", "yes"]
Count = Annotated[int, Meta(ge=1)]
Names = tuple[str, ...]
AGENT_MODEL_PREFIX = "agent_model_"
PLUGIN_PREFIX = "plugin_"


class Scope(Flag):
    """Where a setting applies, besides the settings files and a session. A field declares its own in `Annotated`."""

    # If it is set for one session, as by a flag, forks and replays reuse it. Such a setting shapes or limits the run's
    # requests, and never widens a permission.
    RUN = auto()
    # Honoured even in an imported session, so it must not load anything or lift a limit.
    IMPORTED = auto()
    AGENT = auto()  # an agent's `model_settings` may set it
    LOCAL_MODEL = auto()  # a local model is opened again when it changes
    SAMPLING = RUN | IMPORTED | AGENT


class Settings(Struct, frozen=True, kw_only=True):
    """To add a setting, add a field here and describe it in `locales/settings.toml`."""

    model: str | None = None
    default_agent: str = "coder"
    language: Lang | None = None
    mode: Mode = "ask"
    use_tools: Annotated[bool, Scope.RUN | Scope.IMPORTED] = True
    toolset: Annotated[Literal["auto", "full", "lean"], Scope.RUN | Scope.IMPORTED] = "auto"
    edit_format: Annotated[Literal["auto", "replace", "patch"], Scope.RUN | Scope.IMPORTED] = "auto"
    max_steps: Annotated[Count | None, Scope.RUN] = None
    budget_tokens: Annotated[Count | None, Scope.RUN] = None
    budget_usd: Annotated[Annotated[float, Meta(gt=0)] | None, Scope.RUN] = None
    max_new_tokens: Annotated[Count | None, Scope.SAMPLING] = None
    temperature: Annotated[Annotated[float, Meta(ge=0, le=2)] | None, Scope.SAMPLING] = None
    top_p: Annotated[Annotated[float, Meta(gt=0, le=1)] | None, Scope.SAMPLING] = None
    top_k: Annotated[Annotated[int, Meta(ge=0)] | None, Scope.SAMPLING] = None
    seed: Annotated[Annotated[int, Meta(ge=0, le=2**63 - 1)] | None, Scope.SAMPLING] = None
    thinking: Annotated[Effort | None, Scope.SAMPLING] = None
    logprobs: Annotated[Logprobs, Scope.RUN] = "auto"
    max_retries: Annotated[int, Meta(ge=0)] = 4
    compaction_strategy: Annotated[Literal["summarization", "truncation"], Scope.RUN] = "summarization"
    compaction_threshold: Annotated[float, Meta(ge=0.1, le=1), Scope.RUN] = 0.85
    compact_before_price_tier: Annotated[bool, Scope.RUN] = True
    protected_token_count: Annotated[int, Meta(ge=0), Scope.RUN] = 50_000
    summarization_model: str | None = None
    check_command: str | None = None
    pass_env: Names = ()
    snapshots: bool = True
    snapshot_megabytes: Count = 2000
    sandbox: Annotated[bool, Scope.RUN] = False
    sandbox_network: bool = False
    sandbox_readable: Names = ()
    sandbox_engine: Literal["auto", "docker", "bubblewrap"] = "auto"
    sandbox_image: str | None = None
    sandbox_megabytes: Annotated[int, Meta(ge=32, le=2**24)] | None = None
    python_timeout: Annotated[float, Meta(gt=0, le=86_400)] = 30
    approval_timeout: Count = 300
    bell: bool = True
    device: Annotated[str | None, Scope.RUN | Scope.LOCAL_MODEL] = None
    dtype: Annotated[Literal["float32", "bfloat16", "float16"] | None, Scope.RUN | Scope.LOCAL_MODEL] = None
    context_window: Annotated[Annotated[int, Meta(ge=256, le=2**24)] | None, Scope.RUN | Scope.LOCAL_MODEL] = None
    grammar: Annotated[bool, Scope.RUN | Scope.IMPORTED | Scope.LOCAL_MODEL] = True
    speculation: Annotated[Literal["off", "lookup", "draft_model", "mtp"], Scope.RUN | Scope.LOCAL_MODEL] = "off"
    draft_model: Annotated[str | None, Scope.RUN | Scope.LOCAL_MODEL] = None
    draft_tokens: Annotated[Annotated[int, Meta(ge=1, le=64)] | None, Scope.RUN | Scope.LOCAL_MODEL] = None
    model_store: Annotated[str | None, Scope.LOCAL_MODEL] = None
    issue_tracker: Annotated[str | None, Scope.LOCAL_MODEL] = None
    subagent_recursion_limit: Annotated[int, Meta(ge=0, le=20)] = 4
    other_agents: bool = True
    disabled_plugins: Names = ()
    skills_enabled: Annotated[bool, Scope.RUN | Scope.IMPORTED] = True
    frontmatter_in_system_prompt: Annotated[bool, Scope.RUN | Scope.IMPORTED] = True
    skill_directories: Names = ()
    disabled_skills: Names = ()
    skill_catalog: str | None = None
    disable_mcp: Annotated[bool, Scope.RUN] = False
    mcp_start_timeout: Annotated[float, Meta(gt=0, le=600)] = 10
    wikipedia_url: str = "https://{lang}.wikipedia.org/w/api.php"
    enable_universal_constructor: bool = True
    constructor_timeout: Annotated[float, Meta(gt=0, le=86_400)] = 30
    browser_executable: str | None = None
    browser_headless: bool = False
    browser_sandbox: bool = True
    plugin_settings: dict[str, str] = {}  # from the keys `plugin_KEY`
    agent_models: dict[str, str] = {}  # by agent, from the keys `agent_model_AGENT`

    @property
    def lang(self) -> Lang:
        locale = os.environ.get("LC_ALL") or os.environ.get("LC_MESSAGES") or os.environ.get("LANG", "")
        return self.language or lang_of(locale)

    @property
    def sampling(self) -> Sampling:
        return Sampling(self.temperature, self.top_p, self.top_k, self.seed, self.max_new_tokens, self.thinking)

    def changed(self, key: str, text: object) -> "Settings":
        """Return a copy with one setting parsed from text. Empty text restores the default."""
        key, text = normalize_key(key), to_config_text(text)
        if key.startswith(PLUGIN_PREFIX):
            values = {**self.plugin_settings, key.removeprefix(PLUGIN_PREFIX): text}
            return replace(self, plugin_settings={name: value for name, value in values.items() if value})
        if key != "check_command" and SETTING_TYPES.get(key) != Names:  # where quotes, `#` and `;` mean something
            text = re.split(r"(?:^|\s)[#;]", text)[0].strip().strip("\"'")
        elif quoted := re.fullmatch(r"""(["'])([^"']* [^"']*)\1""", text):
            text = quoted[2]
        if key.startswith(AGENT_MODEL_PREFIX):
            models = {**self.agent_models, key.removeprefix(AGENT_MODEL_PREFIX): text}
            return replace(self, agent_models={agent: model for agent, model in models.items() if model})
        if key not in SETTING_TYPES:
            raise UnknownSetting(key)
        return replace(self, **{key: _parse_value(key, text) if text else getattr(Settings(), key)})

    def pinned_model(self, agent: str) -> str | None:
        return self.agent_models.get(normalize_key(agent))


def _split_scope(annotation: Any) -> tuple[Any, Scope]:
    *rest, last = get_args(annotation) or [None]
    if not isinstance(last, Scope):
        return annotation, Scope(0)
    return (Annotated[tuple(rest)] if len(rest) > 1 else rest[0]), last


_FIELDS = {
    field.name: _split_scope(field.type)
    for field in msgspec.structs.fields(Settings)
    if field.name not in ("plugin_settings", "agent_models")
}
SETTING_TYPES: dict[str, Any] = {name: kind for name, (kind, _) in _FIELDS.items()}


@cache
def settings_in(scope: Scope) -> tuple[str, ...]:
    """Return the names of the settings that declare this scope."""
    return tuple(name for name, (_, declared) in _FIELDS.items() if scope in declared)


class UnknownSetting(GlasshoundError):
    def __init__(self, key: str) -> None:
        anagrams = [name for name in SETTING_TYPES if sorted(name) == sorted(key)]
        if near := anagrams or difflib.get_close_matches(key, SETTING_TYPES, n=1):
            super().__init__("core.misspelt_setting", key=key, near=near[0])
        else:
            super().__init__("core.unknown_setting", key=key)


def choices_for(key: str) -> list[str]:
    kind = SETTING_TYPES.get(key)
    if kind is bool:
        return ["true", "false"]
    return [word for part in get_args(kind) for word in (part, *get_args(part)) if isinstance(word, str)]


def normalize_key(text: str) -> str:
    return re.sub(r"[-\s]+", "_", text.strip().lower())


def _parse_value(key: str, text: str) -> object:
    if choices := choices_for(key):
        is_bool = SETTING_TYPES[key] is bool
        spellings = configparser.ConfigParser.BOOLEAN_STATES if is_bool else {normalize_key(c): c for c in choices}
        if normalize_key(text) not in spellings:
            raise GlasshoundError("core.bad_choice", key=key, value=text, choices=", ".join(choices))
        return spellings[normalize_key(text)]
    if SETTING_TYPES[key] in (str, str | None):
        return text
    if SETTING_TYPES[key] == Names:
        return _parse_names(key, text)
    try:
        return msgspec.convert(int(text) if text.isdecimal() else float(text), SETTING_TYPES[key])
    except ValueError as error:
        raise _bad_number(key, text) from error


def _bad_number(key: str, text: str) -> GlasshoundError:
    number = msgspec.json.schema(SETTING_TYPES[key])
    number = number.get("anyOf", [number])[0]
    signs = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤"}
    bounds = ", ".join(f"{sign} {number[name]}" for name, sign in signs.items() if name in number)
    code = "core.bad_integer" if number["type"] == "integer" else "core.bad_number"
    return GlasshoundError(code, key=key, value=text, bounds=bounds)


def _parse_names(key: str, text: str) -> Names:
    """Parse a JSON list, or words separated by commas."""
    if not text.startswith("["):
        words = re.split("[,，、]", re.split(r"(?:^|\s)[#;]", text)[0])
        return tuple(filter(None, (word.strip().strip("\"'") for word in words)))
    try:
        names = msgspec.convert(pyjson5.decode(re.sub(r"\]\s+[#;][^\]]*$", "]", text)), Names)
    except (pyjson5.Json5Exception, msgspec.ValidationError) as error:
        raise GlasshoundError("core.bad_names", key=key, value=text) from error
    if stray := stray_escape(text):
        raise GlasshoundError("core.stray_escape", escape=stray[0])
    return tuple(name.strip() for name in names if name.strip())


def to_config_text(value: object) -> str:
    """Return a value as it is written in the settings file."""
    if isinstance(value, list | tuple):
        return msgspec.json.encode(value).decode() if value else ""
    return "" if value is None else str(value).strip()


def inheritable_settings(given: Mapping[str, object]) -> dict[str, str]:
    """Return those of a run's settings that a fork of it inherits. Turning the sandbox off is never inherited."""
    texts = {normalize_key(key): to_config_text(value) for key, value in given.items()}
    inherited = {key: text for key, text in texts.items() if key in settings_in(Scope.RUN)}
    return {key: text for key, text in inherited.items() if key != "sandbox" or Settings().changed(key, text).sandbox}


def settings_file() -> Path:
    return home() / "glasshound.cfg"


def _read_entries(text: str, file: Path) -> list[tuple[str, str]]:
    # A header is added and indents are removed, so that a file with no section or with stray spaces still parses.
    lines = ["[glasshound]", *(line.strip() for line in text.split("\n"))]
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        parser.read_file(lines)
    except configparser.ParsingError as error:
        raise GlasshoundError("core.bad_ini", path=file, line=error.errors[0][0] - 1) from error
    return [entry for section in parser.sections() for entry in parser.items(section)]


def _line_sets(line: str, key: str) -> bool:
    return normalize_key(re.split("[=:]", line)[0]) == normalize_key(key)


def load_settings(
    folder: Path | None = None, overrides: Mapping[str, object] = {}
) -> tuple[Settings, list[LocalizedMessage]]:
    """Return the user's settings, then a trusted project's, then `overrides`, and a warning for each unknown key."""
    settings, warnings = _apply_all(Settings(), folder, overrides)
    if folder and settings.other_agents and settings.mode == "ask" and ClaudeSettings.read(folder).accepts_edits:
        return _apply_all(Settings(mode="accept_edits"), folder, overrides)  # a mode that the user set still wins
    return settings, warnings


def _apply_all(
    defaults: Settings, folder: Path | None, overrides: Mapping[str, object]
) -> tuple[Settings, list[LocalizedMessage]]:
    warnings: list[LocalizedMessage] = []
    settings = _apply_file(defaults, settings_file(), warnings)
    if folder and (file := Trust(folder).trusted(".glasshound/glasshound.cfg")):
        settings = _apply_file(settings, file, warnings)
    for key, value in overrides.items():
        settings = settings.changed(key, value)
    return settings, warnings


def _apply_file(settings: Settings, file: Path, warnings: list[LocalizedMessage]) -> Settings:
    text = read_config_text(file)
    for key, value in _read_entries(text, file):
        try:
            settings = settings.changed(key, value)
        except GlasshoundError as error:
            line = max(number for number, line in enumerate(text.split("\n"), 1) if _line_sets(line, key))
            located = LocalizedMessage(error.code, {**error.data, "where": f"{file}:{line}"})
            if not isinstance(error, UnknownSetting):
                raise GlasshoundError(located.code, **located.data) from error
            warnings.append(located)
    return settings


def save_setting(key: str, value: str) -> None:
    """Change one line of the file, and leave the comments and the other lines as they are."""
    Settings().changed(key, value)
    if "\n" in value:
        raise GlasshoundError("core.one_line", key=key)

    def change(text: str) -> str:
        _read_entries(text, settings_file())  # a file that cannot be read is never overwritten
        lines = text.splitlines() or ["[glasshound]"]
        place = next((number for number, line in enumerate(lines) if _line_sets(line, key)), len(lines))
        lines = [line for line in lines if not _line_sets(line, key)]
        lines[place:place] = [f"{normalize_key(key)} = {value.strip()}"] if value.strip() else []
        return "\n".join(lines) + "\n"

    update_config_text(settings_file(), change)
