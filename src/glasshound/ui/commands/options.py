"""Settings and session options, from the command line or from the previous session."""

import json
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Constraints
from glasshound.core.files import expand_user
from glasshound.core.messages import Json
from glasshound.core.settings import Settings, load_settings, save_setting, to_config_text
from glasshound.engine.options import SessionOptions
from glasshound.ui.commands.console import print_stderr

if TYPE_CHECKING:
    from glasshound.engine.session import Session


def options_from(args: Namespace) -> SessionOptions:
    return SessionOptions(
        resume=args.resume,
        latest=args.latest,
        model=args.model,
        agent=args.agent,
        harness=args.harness,
        settings={**({"mode": "yes"} if args.yes else {}), **dict(args.set)},
        constraints=Constraints(
            tools=None if args.run_tools in (None, ["default"]) else tuple(args.run_tools),
            deny=tuple(args.run_deny or ()),
            system_prompt="\n\n".join(args.run_system_prompt or ()),
            output_schema=None if args.run_schema is None else read_schema(args.run_schema),
        ),
        allow=args.run_allow or (),
        add_dirs=[expand_user(path).absolute() for path in args.add_dir],
    )


def read_schema(file: Path) -> Json:
    try:
        content = expand_user(file).read_bytes()  # it may be a pipe, as from the shell's `<(...)`
        return msgspec.json.decode(content.decode(json.detect_encoding(content)), type=Json)
    except OSError as error:
        raise GlasshoundError("core.unreadable", path=file, cause=error.strerror) from error
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise GlasshoundError("output.not_json", path=file, cause=error) from error


def settings_from(args: Namespace, warn: bool = True) -> Settings:
    settings, warnings = load_settings(Path.cwd(), dict(args.set))
    for warning in warnings if warn else ():
        print_stderr(warning.worded(settings.lang))
    return settings


def inherited_options(session: "Session") -> SessionOptions:
    """Return the options that the next session takes over from this one."""
    options = replace(session.config.options, folder=None, resume=None, latest=False, model=None, agent=None, fork=None)
    return replace(options, gone_folder=None, settings=session.config.overrides, add_dirs=session.config.added)


def save_and_apply(session: "Session", key: str, value: object) -> None:
    save_setting(key, to_config_text(value))
    session.set(key, value)
