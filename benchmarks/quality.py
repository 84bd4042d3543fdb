"""Gives the same tasks to Glasshound and pi, on one model, and counts the tasks solved and the tokens spent.

Each agent has its defaults, with approvals off: its commands run on this machine, in a scratch folder.
Both get the same limits, and a proxy counts for both. A local model is decoded greedily.
"""

import asyncio
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from argparse import ArgumentParser
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from itertools import count
from pathlib import Path

from contenders import GLASSHOUND, PEER, Place, install, write
from meter import Meter
from quality_tasks import TASKS

from glasshound.core.errors import GlasshoundError
from glasshound.core.local_server import serve_privately
from glasshound.core.secrets import Secrets
from glasshound.core.settings import Settings
from glasshound.insight.watch.responses import ASSEMBLERS
from glasshound.models.catalog import Catalog
from glasshound.models.config import CustomEndpoint, ModelConfig
from glasshound.models.hosted.endpoint import endpoint_of
from glasshound.models.hosted.model import HostedModel
from glasshound.models.local.model import LocalModel

AGENTS = {"glasshound": GLASSHOUND, "pi": PEER}
LOCAL_LIMITS = {"steps": 6, "tokens": 200, "window": 8192}
HOSTED_LIMITS = {"steps": 30, "tokens": 8192}
NEUTRAL_NAME = "model"  # an agent may show its model's name to the model


def parse(arguments):
    parser = ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("set", nargs="?", choices=TASKS, default="reported")
    add("model", nargs="?", default="smollm2", help="as for glasshound -m; with --url, that server's name for it")
    add("--url", help="the base URL of a Chat Completions server, whose key, if any, is in BENCH_API_KEY")
    add("--agent", choices=AGENTS, action="append", help="run only this agent")
    add("--task", action="append", help="run only the task of this name")
    add("--steps", type=int, help="requests for each task: 6 for a local model, else 30")
    add("--tokens", type=int, help="output tokens for each request: 200 for a local model, else 8192")
    add("--window", type=int, help="the context window that both agents are told; give it for Ollama")
    add("--results", type=Path, help="a JSON Lines file that gains each attempt; those already in it are not repeated")
    options = parser.parse_args(arguments)
    names = [task.name for task in TASKS[options.set]]
    if unknown := set(options.task or ()) - set(names):
        parser.error(f"no task is called {min(unknown)}; there are {', '.join(names)}")
    return options


@contextmanager
def served(model, limits):
    """Serves local weights, and yields their endpoint."""
    with tempfile.TemporaryDirectory() as home:
        write(Path(home), {"extra_models.json": json.dumps({NEUTRAL_NAME: {"type": model.kind, "name": model.source}})})
        settings = ("--temperature", "0", "--set", f"max_new_tokens={limits['tokens']}")
        settings += ("--set", "speculation=lookup", "--set", "draft_tokens=3")  # a call mostly repeats earlier text
        command = (GLASSHOUND.command[0], *settings, "serve", "-m", NEUTRAL_NAME, "--port", "0")
        env = os.environ | {"GLASSHOUND_HOME": home}  # with the user's own model cache
        with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process:
            try:
                yield endpoint_at(process.stdout.readline().strip() or sys.exit(1), NEUTRAL_NAME)
            finally:
                process.kill()


def endpoint_at(url, name, key=""):
    return endpoint_of(ModelConfig("custom_openai", name, custom_endpoint=CustomEndpoint(url, key)), "--url")


def open_model(options, secrets, cleanup):
    """Returns the model's endpoint and the limits."""
    given = {name: value for name in LOCAL_LIMITS if (value := getattr(options, name))}
    if options.url:
        model = HostedModel(endpoint_at(options.url, options.model, os.environ.get("BENCH_API_KEY", "")), secrets)
        secrets.add([model.endpoint.key])
    else:
        model = Catalog().open(options.model, Settings(), secrets)
    if isinstance(model, LocalModel):
        return cleanup.enter_context(served(model, LOCAL_LIMITS | given)), LOCAL_LIMITS | given
    if not isinstance(model, HostedModel) or model.endpoint.protocol not in ASSEMBLERS:
        sys.exit(f"{options.model} cannot be metered. If it has a Chat Completions endpoint, give that as --url.")
    return model.endpoint, HOSTED_LIMITS | {"window": model.window} | given


@contextmanager
def plain_place():
    """The agents show the project's path to the model, so it is short, and the same in every attempt."""
    for number in count(1):
        root = Path(tempfile.gettempdir(), f"work{number}")
        with suppress(FileExistsError):
            root.mkdir(0o700)
            break
    try:
        place = Place(root / "home", root / "project")
        place.project.mkdir()
        yield place
    finally:
        shutil.rmtree(root, ignore_errors=True)


async def attempt(contender, task, endpoint, limits, secrets):
    meter, began = Meter(endpoint, secrets, limits["steps"]), time.monotonic()
    with plain_place() as place, tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        task.lay_out(place.project)
        async with serve_privately(meter) as url:
            place.use(f"{url}/model", endpoint.entry.name, limits["window"], limits["tokens"], endpoint.protocol)
            flags = ["--yes"] if contender is GLASSHOUND else []
            process = place.start(*contender.command, *flags, "-p", task.prompt, stdout=out, stderr=errors)
            try:
                await until_over(process, meter)
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        await meter.close()
        out.seek(0)
        errors.seek(0)
        reply, tally = "" if meter.spent.is_set() else out.read(), asdict(meter.tally)
        if failure := tally.pop("failure") or (not tally["steps"] and f"It sent no request. {errors.read()}"):
            sys.exit(secrets.mask(f"{contender.name}, {task.name}: {failure}"))
        outcome = {"solved": task.is_solved(place.project, reply), "seconds": round(time.monotonic() - began, 1)}
        return outcome | tally


async def until_over(process, meter):
    """Time never decides a task, but a command that waits for ever must not hold up the run."""
    while process.poll() is None and not meter.spent.is_set() and meter.idle_seconds < 300:
        await asyncio.sleep(0.05)


def summary(name, results):
    solved, read = sum(one["solved"] for one in results), sum(one["input"] for one in results)
    steps, written = sum(one["steps"] for one in results), sum(one["output"] for one in results)
    each = f", {read // solved:,} in for each solved" if solved else ""
    return f"{name}: {solved} of {len(results)} solved, {steps} steps, {read:,} tokens in, {written:,} out{each}"


def run(options, endpoint, limits, secrets, log):
    log.seek(0)
    earlier = [json.loads(line) for line in log]
    tasks = [task for task in TASKS[options.set] if task.name in (options.task or [task.name])]
    for agent in options.agent or AGENTS:  # one after the other, so that neither disturbs the other's prefix cache
        install(contender := AGENTS[agent])
        results = []
        for task in tasks:
            key = {"agent": agent, "set": options.set, "task": task.name, "model": options.model, "limits": limits}
            if not (result := next((one for one in earlier if key.items() <= one.items()), None)):
                result = key | asyncio.run(attempt(contender, task, endpoint, limits, secrets))
                print(secrets.mask(json.dumps(result)), file=log, flush=True)
            print(summary(f"{contender.name}, {task.name}", [result]), file=sys.stderr, flush=True)
            results.append(result)
        print(summary(contender.name, results))
        several = [result for result, task in zip(results, tasks, strict=True) if task.several_steps]
        print(summary("  of which in a repository with tests", several), flush=True)


def main(arguments):
    options, secrets = parse(arguments), Secrets()
    with ExitStack() as cleanup:
        log = cleanup.enter_context((options.results or Path(os.devnull)).open("a+"))
        try:
            endpoint, limits = open_model(options, secrets, cleanup)
        except GlasshoundError as error:
            sys.exit(secrets.mask(error.worded("en")))
        run(options, endpoint, limits, secrets, log)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the server and the scratch folder go too
    main(sys.argv[1:])
