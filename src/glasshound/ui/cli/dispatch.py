"""Run the command that the command line names, and turn its outcome into an exit status."""

import gc
import io
import os
import sys
from contextlib import suppress
from typing import NoReturn

from glasshound.core.errors import GlasshoundError
from glasshound.core.files import undo_interrupted_writes
from glasshound.core.i18n import translate
from glasshound.core.settings import Settings, load_settings
from glasshound.ui.cli.arguments import parse
from glasshound.ui.commands.console import print_event, print_stderr
from glasshound.ui.commands.parser import UsageError


def dispatch() -> NoReturn:
    gc.set_threshold(50_000)  # imports create many objects and no garbage, so the default threshold slows start-up
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    settings = Settings()
    debug = "--debug" in sys.argv  # a guess, for a crash before the flags are parsed
    try:
        recovered = undo_interrupted_writes()  # first, because the settings file may be among them
        with suppress(GlasshoundError):  # only the language is needed here; a command that needs more reports this
            settings, _ = load_settings()
        for note in recovered:
            print_stderr(note.worded(settings.lang))
        args = parse(sys.argv[1:], settings.lang)
        for key, value in args.set:
            settings = settings.changed(key, value)
        args.lang, debug = settings.lang, getattr(args, "debug", False)
        if "asyncio" in sys.modules:  # without it a command has no background work, and starts sooner
            from glasshound.core import crash_log

            crash_log.debug = debug
            crash_log.report_background_crashes(settings.lang)
        gc.freeze()  # otherwise each full collection, and the exit, would walk through all that was imported
        status = args.handler(args) or 0
        sys.stdout.flush()
    except UsageError as error:
        print_stderr(error.worded(error.lang))
        status = 2
    except GlasshoundError as error:
        for event in error.warnings:
            print_event(event, settings.lang)
        print_stderr(error.worded(settings.lang))
        status = 1
    except KeyboardInterrupt:
        status = 130
    except OSError as error:
        if not isinstance(error, BrokenPipeError):  # which only means that a reader such as `head` has had enough
            print_stderr(translate("cli.system_error", settings.lang, cause=str(error)))
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 1
    except Exception as error:  # noqa: BLE001 (the program's boundary)
        from glasshound.core import crash_log

        crash_log.debug = debug
        print_stderr(crash_log.report_crash(error).worded(settings.lang))
        status = 1
    sys.exit(status)
