"""What grows: one session of 2,000 steps, and a journal of 10,000 sessions."""

import asyncio
import os
import statistics
import time

from contenders import GLASSHOUND, files_to_read, peak_megabytes, scratch_place, write
from instant import InstantModel, calling, saying

from glasshound.engine.options import SessionOptions
from glasshound.engine.session import Session

STEPS, SESSIONS, RUNS = 2000, 10_000, 7


def to_request(places, model, *flags):
    """The places take turns, as the machine's speed drifts."""

    def once(place):
        began = time.monotonic()
        assert place.start(*GLASSHOUND.command, "-p", "Go on.", *flags).wait() == 0
        return model.times[-1] - began

    rounds = [[once(place) for place in places] for _ in range(RUNS)]
    return " and ".join(f"{statistics.median(times):.3f} s" for times in zip(*rounds, strict=True))


def to_end(place, *words):
    def once():
        began = time.monotonic()
        assert place.start(GLASSHOUND.command[0], *words).wait() == 0
        return time.monotonic() - began

    return statistics.median(once() for _ in range(RUNS))


def long_session(place):
    def answer(number, request):
        if number in (1, 500, 1000, STEPS):
            memory = peak_megabytes(process.pid)
            print(f"step {number:5}: conversation {len(request) / 1e6:.1f} MB, peak memory {memory:.0f} MB")
        reading = calling("read_file", {"file_path": f"{number}.txt"}, request)
        return [reading if number < STEPS else saying("Done.", request)]

    write(place.project, files_to_read(STEPS))
    with InstantModel(answer) as model:
        place.use(model.url)
        process = place.start(*GLASSHOUND.command, "-p", "Read.", "--max-steps", str(STEPS + 1))
        assert process.wait() == 0
        stored = sum(file.stat().st_size for file in place.home.glob(".glasshound/journal.db*"))
        print(f"journal over conversation   {stored / len(model.last):.2f}")
        print(f"resuming, to the request    {to_request([place], model, '-c')}")


async def fill(place):
    for number in range(SESSIONS):
        async with Session(SessionOptions(place.project, model="bench")) as session:
            await session.run(f"Task {number}: find why the build fails on the release branch, and mend it. " * 3)


def many_sessions(place):
    os.environ["GLASSHOUND_HOME"] = str(place.home / ".glasshound")
    with InstantModel(lambda _, request: [saying("The build failed because of a stale lock. " * 25, request)]) as model:
        place.use(model.url)
        asyncio.run(fill(place))
        with scratch_place() as empty:
            empty.use(model.url)
            print(f"start, with few and {SESSIONS:,}  {to_request([empty, place], model)}")
        for words in (["sessions"], ["sessions", "--json"], ["sessions", "--search", "task 4242:"]):
            print(f"{' '.join(words):28}{to_end(place, *words):.3f} s")


if __name__ == "__main__":
    for part in (long_session, many_sessions):
        with scratch_place() as place:
            part(place)
