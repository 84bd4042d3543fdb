"""Runs the subcommand that the command line names, and turns its outcome into an exit status."""

import gc
import io
import os
import sys
from contextlib import suppress
from typing import NoReturn

from glasshound.core.errors import GlasshoundError
from glasshound.core.files import undo_interrupted_writes
from glasshound.core.i18n import translate
from glasshound.core.lazy import load
from glasshound.core.settings import Settings, load_settings
from glasshound.ui.cli.arguments import parse
from glasshound.ui.render.events import describe_event, printable


def dispatch() -> NoReturn:
    gc.set_threshold(50_000)  # imports make many objects and no garbage, and at the default that slows the start
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    recovered = undo_interrupted_writes()  # first, because the settings may be among them
    settings = Settings()
    with suppress(GlasshoundError):  # only the language is wanted here; a command that needs the rest reports it
        settings, _ = load_settings()
    for note in recovered:
        print(printable(note.worded(settings.lang)), file=sys.stderr)
    args = parse(sys.argv[1:], settings.lang)
    for key, value in args.set:
        settings = settings.changed(key, value)
    args.lang = settings.lang
    try:
        handler = load(args.handler)
        gc.freeze()  # or each full collection, and the exit, would walk through all that was imported
        status = handler(args)
        sys.stdout.flush()
    except GlasshoundError as error:
        warnings = [describe_event(event, args.lang) for event in error.warnings]
        for line in filter(None, [*warnings, error.worded(args.lang)]):
            print(printable(line), file=sys.stderr)
        status = 1
    except KeyboardInterrupt:
        status = 130
    except OSError as error:
        if not isinstance(error, BrokenPipeError):  # which only means that a reader such as `head` has had enough
            print(translate("cli.system_error", args.lang, cause=printable(str(error))), file=sys.stderr)
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 1
    sys.exit(status)
