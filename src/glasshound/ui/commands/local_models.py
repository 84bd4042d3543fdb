"""`glasshound models`: list, download and delete local models, and parse their output. Only `pull` goes online."""

import asyncio
import json
import os
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import msgspec

from glasshound.core.errors import GlasshoundError, needs_extra
from glasshound.core.events import Notice, Progress
from glasshound.core.files import parse_config_value, read_config_text
from glasshound.core.i18n import translate
from glasshound.core.messages import Json, ToolSpec
from glasshound.extensions.extensions import Extensions
from glasshound.models.catalog import Catalog
from glasshound.models.local.families.registry import FAMILIES
from glasshound.models.local.menu import menu_item
from glasshound.models.local.worker import InferenceJob, Worker
from glasshound.ui.commands.console import ProgressLine, can_ask_user, print_stderr
from glasshound.ui.commands.flags import CliHandler, Flags
from glasshound.ui.commands.options import settings_from
from glasshound.ui.render.events import printable
from glasshound.ui.render.tables import format_rows
from glasshound.ui.signals import run_cancellable


def define_cli(flags: Flags) -> CliHandler:
    flags.subcommand("list", _list)
    flags.subcommand("pull", _pull).add("checkpoint", type=_checkpoint_name, metavar="MODEL")
    remove = flags.subcommand("remove", _remove)
    remove.add("checkpoint", type=_checkpoint_name, metavar="MODEL")
    remove.add("--yes", dest="remove_unasked", action="store_true")
    parse = flags.subcommand("parse", _parse)
    parse.add("--family", required=True)
    parse.add("--tools", dest="tools_file", type=Path, required=True, metavar="TOOLS.json")
    parse.add("output_file", type=Path, metavar="OUTPUT.txt")
    return _list


def _list(args: Namespace) -> None:
    rows, ready = [], translate("cli.ready", args.lang)
    for entry in Catalog(Extensions.without_session(Path.cwd()).hooks).listing():
        state = entry.problem.worded(args.lang) if entry.problem else entry.description or ready
        rows.append((f"{'✓' if entry.ready else '-'} {entry.name}", entry.type, state))
    print(format_rows(rows))
    if not (find_spec("huggingface_hub") and find_spec("tokenizers")):
        return
    with needs_extra("local"):
        from glasshound.models.local import downloads, hub
    settings, rows = settings_from(args), []
    for model in downloads.stored_models(settings):
        notes = [item.name] if (item := menu_item(model.hub_id)) else []
        notes += [translate("store.unfinished", args.lang)] if model.unfinished else []
        rows.append((f"  {model.hub_id}", f"{_size(model.size):>8}", " · ".join(notes)))
    heading = translate("store.holds" if rows else "store.empty", args.lang, store=hub.store_of(settings))
    print("\n" + printable(heading))
    if rows:
        print(format_rows(rows))


def _pull(args: Namespace) -> int:
    with needs_extra("local"):
        from glasshound.models.local import downloads
    settings, line = settings_from(args), ProgressLine(args.lang)

    def work(job: InferenceJob) -> Iterator[Notice]:
        for name, size in downloads.pull(args.checkpoint, settings, job):
            yield Notice("store.pulled", {"name": name, "size": _size(size)})

    async def follow() -> None:
        async for event in Worker().stream(work):
            if isinstance(event, Progress):
                line.show(event)
            elif isinstance(event, Notice):
                line.replace()
                print(printable(event.worded(args.lang)), flush=True)

    with suppress(asyncio.CancelledError), closing(line):
        run_cancellable(follow())
        return 0
    print_stderr(translate("store.interrupted", args.lang))
    return 130


def _remove(args: Namespace) -> int:
    with needs_extra("local"):
        from glasshound.models.local import downloads

    def confirm(model: downloads.StoredModel) -> bool:
        if args.remove_unasked or args.yes:
            return True
        about: dict[str, Any] = {"name": model.hub_id, "size": _size(model.size), "place": model.place}
        if not can_ask_user():
            raise GlasshoundError("store.needs_yes", **about)
        print_stderr(translate("store.confirm", args.lang, **about), end=" ")
        return sys.stdin.readline().strip().lower() in ("y", "yes")

    model = downloads.remove(args.checkpoint, settings_from(args), confirm)
    print(printable(translate("store.removed", args.lang, name=model.hub_id, size=_size(model.size))))
    return 0


def _parse(args: Namespace) -> None:
    """Split a model's saved output into thinking, reply and calls, as a turn would."""
    families = {family.key: family for family in FAMILIES}
    if not (family := families.get(args.family.strip().lower())):
        raise GlasshoundError("local.no_such_family", family=args.family, known=", ".join(families))
    parsed = family.parse(read_config_text(_existing(args.output_file)), _read_tools(args.tools_file))
    calls = [{"name": call.name, "arguments": call.arguments} for call in parsed.calls]
    errors = [error.worded(args.lang) for error in parsed.errors]
    print(json.dumps({"thinking": parsed.thinking, "reply": parsed.reply, "calls": calls, "errors": errors}))


class _Function(msgspec.Struct):
    name: str
    parameters: Json | None = None


def _read_tools(path: Path) -> list[ToolSpec]:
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


def _checkpoint_name(text: str) -> str:
    return text.strip().removeprefix("local:").strip()


def _size(size: int) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"
