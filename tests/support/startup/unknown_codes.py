"""Logs each message code that Glasshound translates and has no text for, so that the test that met it can fail.

Glasshound itself shows such a code as it is, because a journal may come from another release.
"""

import os
import sys
from importlib.machinery import PathFinder

MODULE, FUNCTION = "glasshound.core.i18n", "translate"
LOG_VARIABLE = "UNKNOWN_CODES_LOG"


def watch():
    """Call this before Glasshound is imported. It imports nothing of Glasshound's itself."""
    if MODULE in sys.modules:
        raise RuntimeError(f"{MODULE} is already imported")
    sys.meta_path.insert(0, _Finder)


class _Finder:
    """Wraps the function as soon as its module has run, before any other module can import it by name."""

    @staticmethod
    def find_spec(name, path=None, target=None):
        if name != MODULE or not (spec := PathFinder.find_spec(name, path)):
            return None
        execute = spec.loader.exec_module

        def execute_and_wrap(module):
            execute(module)
            setattr(module, FUNCTION, _logging(getattr(module, FUNCTION)))

        spec.loader.exec_module = execute_and_wrap
        return spec


def _logging(translate):
    def translate_and_log(code, /, *arguments, **data):
        text = translate(code, *arguments, **data)
        if text.startswith(f"{code} {{") and (log := os.environ.get(LOG_VARIABLE)):
            with open(log, "a", encoding="utf-8") as file:  # noqa: PTH123 - pathlib would slow every start
                print(code, file=file)
        return text

    return translate_and_log
