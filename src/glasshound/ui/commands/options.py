"""Settings and session options, from the command line or from the previous session."""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from glasshound.core.files import expand_user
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
        add_dirs=[expand_user(path).absolute() for path in args.add_dir],
    )


def settings_from(args: Namespace, warn: bool = True) -> Settings:
    settings, warnings = load_settings(Path.cwd())
    for key, value in args.set:
        settings = settings.changed(key, value)
    for warning in warnings if warn else ():
        print_stderr(warning.worded(settings.lang))
    return settings


def inherited_options(session: "Session") -> SessionOptions:
    """Return the options that the next session takes over from this one."""
    options = replace(session.config.options, folder=None, resume=None, latest=False, model=None, agent=None, fork=None)
    return replace(options, settings=session.config.overrides, add_dirs=session.config.added)


def save_and_apply(session: "Session", key: str, value: object) -> None:
    save_setting(key, to_config_text(value))
    session.set(key, value)
