"""Check an edited file's syntax, for the formats that can be checked without running anything."""

import ast
import json
import re
import sys
import tomllib
import warnings
from pathlib import Path

import pyjson5

from glasshound.core.encoding import decode
from glasshound.core.i18n import LocalizedMessage

MAX_CHECKED_BYTES = 500_000
_STRING_OR_COMMENT = re.compile(r'"(?:[^"\\\n]|\\.)*"?|(/[/*])')


def syntax_error(path: Path, content: bytes) -> LocalizedMessage | None:
    if len(content) > MAX_CHECKED_BYTES:
        return None
    suffix, text = path.suffix.lower(), decode(content) or ""
    # These may have comments and trailing commas. In package.json a trailing comma is a real error.
    loose = path.name.startswith(("tsconfig", "jsconfig")) or path.parent.name == ".vscode"
    try:
        if suffix in (".py", ".pyi"):
            with warnings.catch_warnings(action="ignore"):
                ast.parse(content)
        elif suffix == ".toml":
            tomllib.loads(text)
        elif suffix in (".jsonc", ".json5") or (suffix == ".json" and (loose or any(_STRING_OR_COMMENT.findall(text)))):
            pyjson5.decode(text)
        elif suffix == ".json":
            json.loads(text)
    except SyntaxError as error:
        version = f"{sys.version_info.major}.{sys.version_info.minor}"
        data = {"version": version, "line": error.lineno or 1, "cause": error.msg}
        return LocalizedMessage("tools.python_error", data)
    except pyjson5.Json5Exception as error:
        return LocalizedMessage("tools.syntax_error", {"cause": str(error.message)})
    except ValueError as error:
        return LocalizedMessage("tools.syntax_error", {"cause": str(error)})
    except (RecursionError, MemoryError):  # nested too deeply for the parser, which says nothing about the syntax
        return None
    return None
