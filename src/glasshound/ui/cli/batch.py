"""`glasshound batch` and `worker`."""

import os
import signal
import sys
import threading
from argparse import Namespace
from contextlib import closing
from functools import partial
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from glasshound.batch.jobs import BatchJob, Budget, Result
from glasshound.batch.results import opened
from glasshound.batch.tasks import read_tasks
from glasshound.core.errors import GlasshoundError
from glasshound.core.files import expand_user, real_path
from glasshound.core.git import find_git
from glasshound.core.i18n import Lang, LocalizedMessage, translate
from glasshound.core.lazy import load
from glasshound.core.secrets import Secrets
from glasshound.engine.harness import get_harness
from glasshound.extensions.extensions import Extensions
from glasshound.models.catalog import Catalog, no_model_error
from glasshound.ui.cli.turn import options_from, private_stdout, settings_from
from glasshound.ui.render import batch as batched
from glasshound.ui.render.events import printable
from glasshound.ui.render.tables import format_tables
from glasshound.ui.web.export_html import batch_html, session_html

if TYPE_CHECKING:
    from glasshound.batch.submit import Batch

MOST_JOBS = 100_000
MOST_ROWS = 50  # of single runs in the terminal
EXIT_STATUS = {"error": 1, "skipped": 3}


def run(args: Namespace) -> int:
    lang, file, jobs = args.lang, expand_user(args.tasks_file), _jobs(args)
    plan = load("glasshound.batch.submit:Plan", "batch")(
        jobs=jobs,
        lang=lang,
        database=_database(args, needed=args.no_worker),
        works=not args.no_worker,
        again=args.again,
        at_once=args.jobs,
        concurrency=args.concurrency,
        rate=args.rate,
        budget=Budget(args.whole_budget_usd, args.whole_budget_tokens),
    )
    folder = real_path(expand_user(args.out or file.with_suffix(".results")))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with private_stdout() as out, opened(folder, lambda journal, id: session_html(journal, id, lang)) as results:
        batch: Batch = load("glasshound.batch.submit:Batch")(plan, results, lambda phrase: _say(phrase, lang))
        if batch.done:
            _say(LocalizedMessage("batch.resumed", {"path": folder, "count": len(batch.done)}), lang)
        if args.no_worker:
            _say(LocalizedMessage("batch.waiting"), lang)
        try:
            _follow(batch, len(jobs), lang)
        except KeyboardInterrupt:
            _say(LocalizedMessage("batch.interrupted"), lang)
            raise
        finally:
            done = [batch.done[job.key] for job in jobs if job.key in batch.done]
            summary, each = batched.summary(done, lang), batched.runs(done, lang)
            results.sum_up(done, batch_html(file.name, done, lang))
        if args.json:
            out.write(msgspec.json.Encoder().encode_lines(done).decode())
        else:
            print(format_tables([each, summary] if len(done) <= MOST_ROWS else [summary]), file=out)
    if args.whole_budget_usd and any(one.steps and one.cost is None for one in done):
        _say(LocalizedMessage("batch.unpriced"), lang)
    _say(LocalizedMessage("batch.written", {"path": folder / "index.html"}), lang)
    return next((status for outcome, status in EXIT_STATUS.items() if any(one.outcome == outcome for one in done)), 0)


def work(args: Namespace) -> int:
    name, url = load("glasshound.batch.worker:new_name", "batch")(), _database(args, needed=True)
    connected, working = load("glasshound.batch.database:connected"), load("glasshound.batch.worker:working")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with connected(url, name) as database, working(database, name):
        _say(LocalizedMessage("batch.working", {"worker": name}), args.lang)
        threading.Event().wait()
    return 0


def _jobs(args: Namespace) -> list[BatchJob]:
    """All that can be found wrong is, before anything runs."""
    tasks, settings, options = (
        read_tasks(expand_user(args.tasks_file), args.lang),
        settings_from(args),
        options_from(args),
    )
    find_git()
    given = {key: str(value) for key, value in options.settings.items()} | {"language": args.lang}
    given.setdefault("mode", "accept_edits" if settings.mode == "ask" else settings.mode)  # it edits only a copy
    if given["mode"] == "accept_edits" and not settings.sandbox:
        _say(LocalizedMessage("batch.commands_refused"), args.lang)
    extensions = Extensions.without_session(Path("/"))  # a task's copy has none of this folder's agents
    catalog, harness, pairs = Catalog(extensions.hooks), options.harness or "native", []
    for agent, named in product(args.agents or [args.agent or settings.default_agent], args.models or [args.model]):
        if not (model := named or extensions.agent(agent).model_in(settings)):
            raise no_model_error()
        if not args.no_worker:  # else only the workers need know them
            agent = extensions.agent(agent).name
            get_harness(harness).model_for(model, partial(catalog.open, model, settings, Secrets()))
        pairs.append((model.strip(), agent))
    if len(tasks) * len(pairs) > MOST_JOBS:
        raise GlasshoundError("batch.too_many", limit=MOST_JOBS)
    return [BatchJob(task, model, agent, harness, given) for task in tasks for model, agent in dict.fromkeys(pairs)]


def _database(args: Namespace, needed: bool) -> str | None:
    typed = args.database or os.environ.get("GLASSHOUND_DATABASE", "")
    return str(load("glasshound.batch.database:postgres_url")(typed)) if typed.strip() or needed else None


def _follow(batch: "Batch", total: int, lang: Lang) -> None:
    console = Console(stderr=True, soft_wrap=True)
    columns = (translate("batch.running", lang), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal, refresh_per_second=4)
    with bar, closing(batch.run()) as results:
        task = bar.add_task("", total=total, completed=len(batch.done))
        for result in results:
            bar.advance(task)
            if result.outcome == "error" or not console.is_terminal:
                print(printable(f"{len(batch.done)}/{total} {_line(result, lang)}"), file=sys.stderr)


def _line(result: Result, lang: Lang) -> str:
    return " · ".join(
        filter(None, [result.id, result.model, result.agent, translate(f"batch.{result.outcome}", lang), result.error])
    )


def _say(phrase: LocalizedMessage, lang: Lang) -> None:
    print(printable(phrase.worded(lang)), file=sys.stderr, flush=True)
