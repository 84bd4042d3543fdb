"""`glasshound models list`, `pull` and `remove`. Only `pull` uses the network."""

import asyncio
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Notice, Progress
from glasshound.core.i18n import translate
from glasshound.core.lazy import load
from glasshound.extensions.extensions import Extensions
from glasshound.models.catalog import Catalog
from glasshound.models.local.menu import menu_item
from glasshound.models.local.worker import InferenceJob, Worker
from glasshound.ui.cli.progress import ProgressLine
from glasshound.ui.cli.turn import settings_from
from glasshound.ui.render.events import printable
from glasshound.ui.render.tables import format_rows
from glasshound.ui.signals import stop_on_signals

if TYPE_CHECKING:  # the module needs the `local` extra
    from glasshound.models.local.downloads import StoredModel


def show(args: Namespace) -> int:
    rows = []
    for entry in Catalog(Extensions.without_session(Path.cwd()).hooks).listing():
        state = (
            entry.problem.worded(args.lang) if entry.problem else entry.description or translate("cli.ready", args.lang)
        )
        rows.append((f"{'✓' if entry.ready else '-'} {entry.name}", entry.type, state))
    print(format_rows(rows))
    if find_spec("huggingface_hub") and find_spec("tokenizers"):
        _show_store(args)
    return 0


def _show_store(args: Namespace) -> None:
    settings, rows = settings_from(args), []
    for model in _store("stored_models")(settings):
        notes = [item.name] if (item := menu_item(model.hub_id)) else []
        notes += [translate("store.unfinished", args.lang)] if model.unfinished else []
        rows.append((f"  {model.hub_id}", f"{_size(model.size):>8}", " · ".join(notes)))
    print(
        "\n"
        + printable(translate("store.holds" if rows else "store.empty", args.lang, store=_store("store_of")(settings)))
    )
    if rows:
        print(format_rows(rows))


def pull(args: Namespace) -> int:
    with suppress(asyncio.CancelledError):
        asyncio.run(_pull(args))
        return 0
    ProgressLine(args.lang).replace(translate("store.interrupted", args.lang) + "\n")
    return 130


async def _pull(args: Namespace) -> None:
    settings, fetch, line = settings_from(args), _store("pull"), ProgressLine(args.lang)

    def work(job: InferenceJob) -> Iterator[Notice]:
        for name, size in fetch(_name(args), settings, job):
            yield Notice("store.pulled", {"name": name, "size": _size(size)})

    async def follow() -> None:
        async for event in Worker().stream(work):
            if isinstance(event, Progress):
                line.show(event)
            elif isinstance(event, Notice):
                line.replace()
                print(printable(translate(event.code, args.lang, **event.data)), flush=True)

    following = asyncio.create_task(follow())
    stop_on_signals(following.cancel)
    try:
        await following
    finally:
        line.replace()


def remove(args: Namespace) -> int:
    def confirm(model: "StoredModel") -> bool:
        if args.remove_unasked or args.yes:
            return True
        about: dict[str, Any] = {"name": model.hub_id, "size": _size(model.size), "place": model.place}
        if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
            raise GlasshoundError("store.needs_yes", **about)
        print(printable(translate("store.confirm", args.lang, **about)), end=" ", file=sys.stderr, flush=True)
        return sys.stdin.readline().strip().lower() in ("y", "yes")

    model = _store("remove")(_name(args), settings_from(args), confirm)
    print(printable(translate("store.removed", args.lang, name=model.hub_id, size=_size(model.size))))
    return 0


def _store(name: str) -> Any:
    return load(f"glasshound.models.local.downloads:{name}", "local")


def _name(args: Namespace) -> str:
    return str(args.checkpoint).strip().removeprefix("local:").strip()


def _size(size: int) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"
