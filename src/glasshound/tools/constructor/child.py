"""The program that runs one call of a custom tool. It imports nothing from Glasshound."""

import inspect
import json
import linecache
import os
import sys
import traceback
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any


def call(path: str, source: str, entry: str, arguments: dict[str, Any]) -> object:
    module = sys.modules["made_tool"] = ModuleType("made_tool")
    module.__file__ = path
    linecache.cache[path] = (len(source), None, source.splitlines(keepends=True), path)
    exec(compile(source, path, "exec"), vars(module))
    function = getattr(module, entry)
    positional = [one for one in inspect.signature(function).parameters.values() if one.kind == one.POSITIONAL_ONLY]
    result = function(*[arguments.pop(one.name, one.default) for one in positional], **arguments)
    return import_module("asyncio").run(result) if inspect.iscoroutine(result) else result


def as_text(result: object) -> str:
    try:
        return result if isinstance(result, str) else json.dumps(result, ensure_ascii=False, default=str)
    except (TypeError, ValueError):  # keys that JSON cannot hold, or a loop
        return repr(result)


def main() -> int:
    try:
        if (result := call(**json.loads(Path(sys.argv[1]).read_bytes()))) is not None:
            print(as_text(result))
    except Exception as error:  # noqa: BLE001 (the tool's boundary)
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename == __file__:
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        return 1
    return 0


if __name__ == "__main__":
    status = main()
    sys.stdout.flush()
    os._exit(status)  # without waiting for threads that the tool left
