"""Glasshound, pi, Code Puppy and a bare client, taking turns against an instant model on each protocol. Linux only."""

import argparse
import fcntl
import os
import statistics
import struct
import termios
import threading
import time
from contextlib import suppress
from itertools import cycle, islice, pairwise

import psutil
from contenders import (
    FLOOR,
    GLASSHOUND,
    PEER,
    PROTOCOLS,
    PUPPY,
    files_to_read,
    go_offline,
    install,
    peak_megabytes,
    scratch_place,
    write,
)  # fmt: skip
from instant import CALLING, SAYING, InstantModel, chunk, ending

from support.rig import soon

DELTAS, WINDOW = 20_000, 20  # of a drawn reply, and the steps that a mean is taken over
CONTENDERS = {"glasshound": GLASSHOUND, "pi": PEER, "puppy": PUPPY, "floor": FLOOR}
MARKDOWN = ["## Title", "\n\n", *["Some ", "**bold** ", "and ", "`code` "] * 12, "\n\n", *["- an ", "item\n"] * 4, "\n"]


def reading(contender, place, protocol, count):
    """Each step reads a file."""
    memory = []

    def answer(number, request):
        if number < count:
            return [CALLING[protocol](contender.read_tool, {contender.read_argument: f"{number}.txt"}, request)]
        memory.append(peak_megabytes(process.pid))
        return [SAYING[protocol]("Done.", request)]

    with InstantModel(answer, protocol) as model:
        place.use(model.url, protocol=protocol)
        began = time.monotonic()
        process = place.start(*contender.command, *([model.url] if contender is FLOOR else ["-p", "Read the files."]))
        process.wait(300)
    assert all(f"file {n} line 49 ".encode() in model.last for n in range(count)), f"{contender.name} left files unread"
    steps = [1000 * (later - earlier) for earlier, later in pairwise(model.times)]
    window = min(WINDOW, count)
    return {
        "Start to first request (s)": model.times[0] - began,
        f"A step, steps 1-{window} (ms)": statistics.mean(steps[:window]),
        f"A step, steps {count - window + 1}-{count} (ms)": statistics.mean(steps[-window:]),
        "Peak memory (MB)": memory[0],
        "First request (bytes)": len(model.first),
    }


class Screen:
    """A pseudo-terminal of 100 by 30 that keeps the end of what is drawn."""

    def __init__(self, contender, place):
        self.drawn = b""
        self.keyboard, theirs = os.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", 30, 100, 0, 0))
        ends = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        self.process = place.start(*contender.command, **ends, preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0))
        os.close(theirs)
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        with suppress(OSError):
            while data := os.read(self.keyboard, 1 << 16):
                self.drawn = (self.drawn + data)[-20_000:]
        os.close(self.keyboard)

    def cpu_at_rest(self):
        """Seconds used so far, once it has stopped working."""
        process, before = psutil.Process(self.process.pid), -1
        while (now := sum(process.cpu_times()[:2])) - before > 0.02:
            before = now
            time.sleep(0.5)
        return now


def drawing(contender, place, pause):
    """CPU seconds from Enter until a reply of 20,000 deltas is drawn."""

    def answer(number, request):
        for count, text in enumerate(islice(cycle(MARKDOWN), DELTAS)):
            yield chunk({"content": text})
            if pause and count % 20 == 0:
                time.sleep(pause)
        yield chunk({"content": "\n\nFINISHED"}) + ending("stop", request)

    with InstantModel(answer) as model:
        place.use(model.url)
        screen = Screen(contender, place)
        assert soon(lambda: b"bench" in screen.drawn)
        screen.cpu_at_rest()
        os.write(screen.keyboard, b"Write.")
        before = screen.cpu_at_rest()
        os.write(screen.keyboard, b"\r")
        assert soon(lambda: b"FINISHED" in screen.drawn, 600), screen.drawn[-500:]
        used = screen.cpu_at_rest() - before
        screen.process.kill()
    return used


def measure(contender, place, protocol, options):
    figures = reading(contender, place, protocol, options.steps)
    if options.drawing and protocol == "chat" and contender in (GLASSHOUND, PEER):
        figures["CPU for 20,000 deltas over 10 s (s)"] = drawing(contender, place, 0.01)
        figures["CPU for 20,000 deltas at once (s)"] = drawing(contender, place, 0)
    return figures


def compare(contenders, place, protocol, options):
    runs = {contender: [] for contender in contenders}
    for contender in contenders:  # a first start makes caches and a home
        reading(contender, place, protocol, 1)
    for contender in contenders * options.rounds:
        runs[contender].append(measure(contender, place, protocol, options))
    has_ratio = GLASSHOUND in runs and PEER in runs
    heads = [one.name for one in contenders] + ["Ratio to pi"] * has_ratio
    print(f"{f'{protocol}, median of {options.rounds}':38}", *(f"{head:>13}" for head in heads))
    for name in dict.fromkeys(name for own in runs.values() for name in own[0]):
        medians = {one: statistics.median(run[name] for run in own) for one, own in runs.items() if name in own[0]}
        cells = [f"{medians[one]:13,.2f}" if one in medians else " " * 13 for one in contenders]
        print(f"{name:38}", *cells, *([f"{medians[GLASSHOUND] / medians[PEER]:13.2f}"] if has_ratio else []))
    print(flush=True)


def positive(text):
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=positive, default=5)
    parser.add_argument("--steps", type=positive, default=200)
    parser.add_argument("--protocols", nargs="+", choices=PROTOCOLS, default=list(PROTOCOLS))
    parser.add_argument(
        "--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS), help="puppy and floor run only on chat"
    )
    parser.add_argument("--no-drawing", dest="drawing", action="store_false", help="leave out the terminal's rows")
    options = parser.parse_args()
    chosen = [contender for name, contender in CONTENDERS.items() if name in options.contenders]
    by_protocol = {
        protocol: [one for one in chosen if protocol == "chat" or one in (GLASSHOUND, PEER)]
        for protocol in options.protocols
    }
    install(*(one for contenders in by_protocol.values() for one in contenders))
    go_offline()
    with scratch_place() as place:
        write(place.project, files_to_read(options.steps))
        for protocol, contenders in by_protocol.items():
            if contenders:
                compare(contenders, place, protocol, options)


if __name__ == "__main__":
    main()
