"""Both backends that run in this process, beside transformers' generate() and llama.cpp's own loop.

Glasshound's side is a whole step on the worker thread, with every token event. The peers only pick the likeliest token.
Each round runs every contender once, and a ratio is the median of the rounds' ratios.
"""

import argparse
import asyncio
import os
import statistics
import tempfile
import time
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import llama_cpp as llama
import torch

from glasshound.core.messages import ModelMessage, Sampling, ToolMessage, UserMessage
from glasshound.core.settings import Settings
from glasshound.models.base import ModelRequest
from glasshound.models.local.backends.llama_cpp.backend import open_llama_cpp, threads
from glasshound.models.local.backends.transformers.load import open_transformers
from glasshound.models.local.checkpoint import open_checkpoint
from glasshound.models.local.hub import locate
from glasshound.models.local.tokenizer import encode
from glasshound.models.local.worker import Worker
from support.backends import IDLE
from support.gguf_files import write_gguf

FILE = '''import csv


def load_orders(path):
    """Read the orders from a CSV file."""
    with open(path, newline="") as file:
        return [row for row in csv.DictReader(file)]


def total_price(orders):
    """Add up what the orders cost."""
    total = 0.0
    for order in orders:
        total += float(order["price"]) * int(order["quantity"])
    return round(total, 2)


def report(path):
    """Print one line about the orders in a file."""
    orders = load_orders(path)
    print(f"{len(orders)} orders, worth {total_price(orders)}")
'''
FENCED = f"```python\n{FILE}```"
REWRITE = f"{FENCED}\nRename the function total_price to total_cost. Reply with the whole file."
EXPLAIN = f"{FENCED}\nExplain at length what each of these functions does, and how it could fail."
WORKER, NUMBERS = Worker(), count(1)


@dataclass
class Timing:
    ids: list[int]
    prefill: float  # tokens a second, up to the first token
    decode: float  # from the first token to the last

    @classmethod
    def of(cls, computed, began, stamped):
        ids, times = zip(*stamped, strict=True)
        return cls(list(ids), computed / (times[0] - began), (len(ids) - 1) / (times[-1] - times[0]))


def request(tokens, *messages):
    return ModelRequest((), messages, (), Sampling(temperature=0, max_new_tokens=tokens))


def events_of(runner, request, **settings):
    """Each event of a step, with the time at which it reached the event loop."""

    async def collect():
        events = WORKER.stream(lambda job: runner.step(request, "", Settings(**settings), job))
        return [(event, time.perf_counter()) async for event in events]

    return asyncio.run(collect())


def one(events, type):
    return next(event for event, _ in events if event.type == type)


def glasshound(runner, request, **settings):
    began, events = time.perf_counter(), events_of(runner, request, **settings)
    stamped = [(event.id, at) for event, at in events if event.type == "token"]
    return Timing.of(one(events, "prefill").tokens, began, stamped)


def prompt_of(runner, request):
    return encode(list(runner.family.render(request)), runner.vocabulary)[0]


def generate(runner, request):
    """On the very weights that the transformers backend holds."""
    batch, stamped = torch.tensor([prompt_of(runner, request)]), []
    streamer = SimpleNamespace(put=lambda ids: stamped.append((ids.tolist()[0], time.perf_counter())), end=lambda: None)
    options = {"do_sample": False, "max_new_tokens": request.sampling.max_new_tokens, "streamer": streamer}
    began = time.perf_counter()
    runner.backend._model.generate(batch, attention_mask=torch.ones_like(batch), **options)
    return Timing.of(batch.shape[1], began, stamped[1:])  # a streamer is given the prompt first


def own_loop(runner, request):
    """Decode and sample, as llama.cpp's `simple` example does, with its default context on the same weights."""
    parameters = llama.llama_context_default_params()
    parameters.n_ctx, parameters.n_threads, parameters.n_threads_batch = runner.backend.window, threads(), threads()
    context = llama.llama_init_from_model(runner.backend._model.handle, parameters)
    sampler, prompt, stamped = llama.llama_sampler_init_greedy(), prompt_of(runner, request), []
    ids, began = prompt, time.perf_counter()
    while len(stamped) < request.sampling.max_new_tokens:
        array = (llama.llama_token * len(ids))(*ids)
        assert llama.llama_decode(context, llama.llama_batch_get_one(array, len(ids))) == 0
        ids = [llama.llama_sampler_sample(sampler, context, -1)]
        stamped.append((ids[0], time.perf_counter()))
    llama.llama_sampler_free(sampler)
    llama.llama_free(context)
    return Timing.of(len(prompt), began, stamped)


def race(contenders, rounds, next_request):
    """Every other round runs backwards, so that a machine that drifts favours nobody."""
    timings = {name: [] for name in contenders}
    for round in range(rounds):
        asked = next_request()
        for name in list(contenders)[:: -1 if round % 2 else 1]:
            timings[name].append(contenders[name](asked))
    return timings


def median(timings, measure):
    return statistics.median(getattr(timing, measure) for timing in timings)


def compare(timings, ours, theirs, goal):
    ratios = [one.decode / other.decode for one, other in zip(timings[ours], timings[theirs], strict=True)]
    ratio, spread = statistics.median(ratios), f"{min(ratios):.2f}-{max(ratios):.2f}"
    print(f"{ours} / {theirs}: {ratio:.2f}x ({spread}); goal {goal}x, {'met' if ratio >= goal else 'MISSED'}")


def plain_decoding(runners, rounds, tokens):
    contenders = {
        "generate()": lambda asked: generate(runners["transformers"], asked),
        "transformers backend": lambda asked: glasshound(runners["transformers"], asked),
        "llama.cpp's own loop": lambda asked: own_loop(runners["llama.cpp"], asked),
        "llama.cpp backend": lambda asked: glasshound(runners["llama.cpp"], asked),
    }
    race(contenders, 1, lambda: request(4, UserMessage("Count to ten.")))  # to page the weights in
    # The number keeps a round's prompt out of the cache.
    timings = race(contenders, rounds, lambda: request(tokens, UserMessage(f"{next(NUMBERS)}.\n{EXPLAIN}")))
    print(f"\n{'Tokens a second':24}{'prefill':>9}{'decode':>9}")
    for name, runs in timings.items():
        print(f"{name:24}{median(runs, 'prefill'):9.1f}{median(runs, 'decode'):9.1f}")
    compare(timings, "transformers backend", "generate()", 1)
    compare(timings, "llama.cpp backend", "llama.cpp's own loop", 0.9)
    compare(timings, "llama.cpp backend", "generate()", 2.5)


def prompt_lookup(name, runner, rounds):
    ways = {way: lambda asked, way=way: glasshound(runner, asked, speculation=way) for way in ("off", "lookup")}
    length = len(runner.vocabulary.encode(FENCED))  # the step ends with the file, before any remarks on it
    timings = race(ways, rounds, lambda: request(length, UserMessage(REWRITE)))
    plain, guessed = timings["off"][0].ids, timings["lookup"][0].ids
    rates = ", ".join(f"{way} {median(runs, 'decode'):.1f}" for way, runs in timings.items())
    print(f"\nRewriting a file on {name}, {len(plain)} tokens: {rates} a second; same output: {plain == guessed}")
    compare(timings, "lookup", "off", 1.5)


def later_step(name, runner):
    question = UserMessage(EXPLAIN)
    first = events_of(runner, request(8, question))
    said = ModelMessage(echo=one(first, "parsed").echo)
    second = events_of(runner, request(1, question, said, ToolMessage("1", "run", "3 orders, worth 41.5")))
    whole, computed = one(second, "context").tokens, one(second, "prefill").tokens
    # A step's last token is read only by the next step.
    new = whole - one(first, "context").tokens - (one(first, "model_end").usage.output_tokens - 1)
    print(f"A later step on {name} prefills {computed} of its {whole} tokens; {new} are new")


def make_gguf(model, path):
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        whole = write_gguf(open_checkpoint(locate(model, Settings(), IDLE)).folder, Path(folder, "whole.gguf"))
        parameters, made = llama.llama_model_quantize_default_params(), Path(folder, "made.gguf")
        parameters.ftype = llama.LLAMA_FTYPE_MOSTLY_Q4_K_M
        assert llama.llama_model_quantize(os.fsencode(whole), os.fsencode(made), parameters) == 0
        made.rename(path)


def main(scratch):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct", help="a SmolLM2 checkpoint")
    parser.add_argument("--gguf", type=Path, default=scratch / "model.gguf", help="its GGUF file; made if missing")
    parser.add_argument("--dtype", help="of the transformers backend and generate()")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--tokens", type=int, default=64, help="written in each round of plain decoding")
    options = parser.parse_args()
    if not options.gguf.exists():
        make_gguf(options.model, options.gguf)

    settings = Settings(device="cpu", dtype=options.dtype)
    torch.set_num_threads(threads())
    runners = {
        "transformers": open_transformers(options.model, settings, IDLE),
        "llama.cpp": open_llama_cpp(str(options.gguf), settings, IDLE),
    }
    formats = ", ".join(f"{name} in {runner.backend.architecture['number_format']}" for name, runner in runners.items())
    print(f"{options.model} on {threads()} threads: {formats}; the median of {options.rounds} rounds")
    plain_decoding(runners, options.rounds, options.tokens)
    for name, runner in runners.items():
        prompt_lookup(name, runner, options.rounds)
        later_step(name, runner)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
