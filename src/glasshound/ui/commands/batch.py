"""`glasshound batch` and `worker`: run many tasks, each in its own copy of a project."""

import os
import signal
import threading
from argparse import Namespace
from contextlib import closing, suppress
from functools import partial
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from glasshound.batch.jobs import BatchJob, Budget
from glasshound.batch.results import open_results
from glasshound.batch.tasks import read_tasks
from glasshound.core.errors import GlasshoundError, needs_extra
from glasshound.core.files import expand_user, real_path
from glasshound.core.git import find_git
from glasshound.core.i18n import Lang, translate
from glasshound.core.secrets import Secrets
from glasshound.engine.harness import get_harness
from glasshound.extensions.extensions import Extensions
from glasshound.models.catalog import Catalog, no_model_error, require_price
from glasshound.ui.commands.console import print_stderr, private_stdout
from glasshound.ui.commands.flags import CliHandler, Flags
from glasshound.ui.commands.options import options_from, settings_from
from glasshound.ui.render.batch import runs, summary
from glasshound.ui.render.tables import format_tables
from glasshound.ui.web.export_html import batch_html, run_html

if TYPE_CHECKING:
    from glasshound.batch.submit import Batch

MAX_JOBS = 100_000
MAX_ROWS = 50  # with more runs than this, only the summary is printed
EXIT_STATUS = {"error": 1, "skipped": 3}


def define_cli(flags: Flags) -> CliHandler:
    flags.add("tasks_file", type=Path, metavar="TASKS.jsonl")
    flags.add("-m", "--model", dest="models", action="append", metavar="MODEL")
    flags.add("-a", "--agent", dest="agents", action="append", metavar="AGENT")
    flags.add("--out", type=Path, metavar="DIR")
    flags.add("--again", action="store_true")
    flags.add("--rate", type=_positive_number, metavar="N")
    flags.add("--budget-usd", dest="whole_budget_usd", type=_positive_number, metavar="DOLLARS")
    flags.add("--budget-tokens", dest="whole_budget_tokens", type=_positive_integer, metavar="N")
    flags.add("--jobs", type=_positive_integer, default=4, metavar="N")
    flags.add("--concurrency", type=_positive_integer, metavar="N")
    flags.shared("--yes", "--json", "--harness", "--set", "--sandbox", "--mode", "--lang", "--max-steps")
    flags.add("--no-worker", action="store_true")
    flags.add("--database", metavar="URL")
    return _run_batch


def define_worker(flags: Flags) -> CliHandler:
    flags.add("--database", metavar="URL")
    return _run_worker


def _run_batch(args: Namespace) -> int:
    lang, file, jobs = args.lang, expand_user(args.tasks_file), _jobs(args)
    with needs_extra("batch"):
        from glasshound.batch.database import postgres_url
        from glasshound.batch.submit import Batch, BatchOptions
    plan = BatchOptions(
        jobs=jobs,
        lang=lang,
        database=postgres_url(_database_option(args)) if args.no_worker or _database_option(args).strip() else None,
        run_locally=not args.no_worker,
        again=args.again,
        per_worker=args.jobs,
        concurrency=args.concurrency,
        rate=args.rate,
        budget=Budget(args.whole_budget_usd, args.whole_budget_tokens),
    )
    folder = real_path(expand_user(args.out or file.with_suffix(".results")))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with private_stdout() as out, open_results(folder, partial(run_html, lang=lang)) as results:
        batch = Batch(plan, results, lambda message: print_stderr(message.worded(lang)))
        if batch.done:
            print_stderr(translate("batch.resumed", lang, path=folder, count=len(batch.done)))
        if args.no_worker:
            print_stderr(translate("batch.waiting", lang))
        try:
            _run_with_progress(batch, len(jobs), lang)
        except KeyboardInterrupt:
            print_stderr(translate("batch.interrupted", lang))
            raise
        finally:
            done = [batch.done[job.key] for job in jobs if job.key in batch.done]
            results.write_summary(done, batch_html(file.name, done, lang))
        if args.json:
            out.write(msgspec.json.Encoder().encode_lines(done).decode())
        else:
            each_run = [runs(done, lang)] if len(done) <= MAX_ROWS else []
            print(format_tables([*each_run, summary(done, lang)]), file=out)
    if args.whole_budget_usd and any(one.steps and one.cost is None for one in done):
        print_stderr(translate("batch.unpriced", lang))
    print_stderr(translate("batch.written", lang, path=folder / "index.html"))
    return next((status for outcome, status in EXIT_STATUS.items() if any(one.outcome == outcome for one in done)), 0)


def _run_worker(args: Namespace) -> None:
    with needs_extra("batch"):
        from glasshound.batch.database import connect, postgres_url
        from glasshound.batch.worker import new_worker_name, run_worker
    name, url = new_worker_name(), postgres_url(_database_option(args))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with connect(url, name) as database, run_worker(database, name):
        print_stderr(translate("batch.working", args.lang, worker=name))
        threading.Event().wait()


def _jobs(args: Namespace) -> list[BatchJob]:
    """Return a job for each task, model and agent. Mistakes are raised here, before anything runs."""
    tasks = read_tasks(expand_user(args.tasks_file), args.lang)
    settings, options = settings_from(args), options_from(args)
    find_git()
    overrides = {key: str(value) for key, value in options.settings.items()} | {"language": args.lang}
    overrides.setdefault("mode", "accept_edits" if settings.mode == "ask" else settings.mode)  # it edits only a copy
    if overrides["mode"] == "accept_edits" and not settings.sandbox:
        print_stderr(translate("batch.commands_refused", args.lang))
    extensions = Extensions.without_session(Path("/"))  # a task's copy has none of this folder's agents
    catalog, harness, pairs = Catalog(extensions.hooks), options.harness or "native", []
    for agent, named in product(args.agents or [args.agent or settings.default_agent], args.models or [args.model]):
        if not (model := named or extensions.agent(agent).effective_model(settings)):
            raise no_model_error()
        if not args.no_worker:  # otherwise only the workers need to know the agent and the model
            agent = extensions.agent(agent).name
            opened = get_harness(harness).open_model(model, partial(catalog.open, model, settings, Secrets()))
            if args.whole_budget_usd:
                require_price(opened, model)
        pairs.append((model.strip(), agent))
    if len(tasks) * len(pairs) > MAX_JOBS:
        raise GlasshoundError("batch.too_many", limit=MAX_JOBS)
    return [BatchJob(task, model, agent, harness, overrides) for task in tasks for model, agent in dict.fromkeys(pairs)]


def _database_option(args: Namespace) -> str:
    return args.database or os.environ.get("GLASSHOUND_DATABASE", "")


def _run_with_progress(batch: "Batch", total: int, lang: Lang) -> None:
    console = Console(stderr=True, soft_wrap=True)
    columns = (translate("batch.running", lang), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal, refresh_per_second=4)
    with bar, closing(batch.run()) as results:
        task = bar.add_task("", total=total, completed=len(batch.done))
        for result in results:
            bar.advance(task)
            if result.outcome == "error" or not console.is_terminal:
                outcome = translate(f"batch.{result.outcome}", lang)
                line = " · ".join(filter(None, [result.id, result.model, result.agent, outcome, result.error]))
                print_stderr(f"{len(batch.done)}/{total} {line}")


def _positive_number(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < 1e12:
            return float(text)
    raise GlasshoundError("help.not_positive", value=text)


def _positive_integer(text: str) -> int:
    if not text.isdecimal():
        raise GlasshoundError("help.not_positive", value=text)
    return int(_positive_number(text))
