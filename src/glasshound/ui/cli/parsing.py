"""`glasshound models parse`: a model's saved output, taken apart as a step would take it."""

import json
import os
from argparse import Namespace
from pathlib import Path

import msgspec
from msgspec import Struct

from glasshound.core.errors import GlasshoundError
from glasshound.core.files import parse_config_value, read_config_text
from glasshound.core.messages import Json, ToolSpec
from glasshound.models.local.families.registry import FAMILIES


class _Function(Struct):
    name: str
    parameters: Json | None = None


def run(args: Namespace) -> int:
    families = {family.key: family for family in FAMILIES}
    if not (family := families.get(args.family.strip().lower())):
        raise GlasshoundError("local.no_such_family", family=args.family, known=", ".join(families))
    parsed = family.parse(read_config_text(_existing(args.output_file)), _tools(args.tools_file))
    calls = [{"name": call.name, "arguments": call.arguments} for call in parsed.calls]
    errors = [error.worded(args.lang) for error in parsed.errors]
    print(json.dumps({"thinking": parsed.thinking, "reply": parsed.reply, "calls": calls, "errors": errors}))
    return 0


def _tools(path: Path) -> list[ToolSpec]:
    try:
        entries = msgspec.convert(parse_config_value(_existing(path)), list[Json])
        functions = [msgspec.convert(entry.get("function", entry), _Function) for entry in entries]
    except msgspec.ValidationError as error:
        raise GlasshoundError("local.bad_tools", path=path, cause=error) from error
    return [ToolSpec(function.name, "", function.parameters or {}) for function in functions]


def _existing(path: Path) -> Path:
    if not os.path.exists(path):  # noqa: PTH110 - Path.exists raises on a name that is too long
        raise GlasshoundError("local.no_such_file", path=path)
    return path
