"""What the sandbox costs, and how far a program gets past a limit, on bubblewrap: `python benchmarks/sandbox.py`."""

import asyncio
import os
import statistics
import tempfile
import time
from pathlib import Path

from glasshound.core.settings import Settings
from glasshound.tools.context import ToolContext
from glasshound.tools.run_python import run_python
from glasshound.tools.shell.tools import agent_run_shell_command as shell

CHART = "import pandas as pd; pd.Series([1, 3, 2]).plot(title='銷售')"
GROWING = "held = []\nfor n in range(1, 200): held.append(b'x' * (10 << 20)); print(10 * n)"
FORKING = "import os, time\nfor n in range(1, 500): os.fork() or (time.sleep(9), os._exit(0)); print(n)\ntime.sleep(9)"


async def measure(ctx, label, tool, runs, **arguments):
    seconds, before = [], sum(os.times()[:4])
    for _ in range(runs):
        start = time.perf_counter()
        observation = await tool.run(ctx, tool.validate(arguments))
        seconds.append(time.perf_counter() - start)
        assert observation.ok, observation.text
    processor = (sum(os.times()[:4]) - before) / runs
    print(f"{label:<44}{statistics.median(seconds):7.3f} s (median of {runs}), {processor:.3f} s of CPU")


async def reach(ctx, label, code):
    texts = [(await run_python.run(ctx, {"code": code})).text for _ in range(5)]
    print(f"{label:<44}{max(int(line) for text in texts for line in text.splitlines() if line.isdecimal()):7} at most")


async def main():
    with tempfile.TemporaryDirectory() as folder:
        (project := Path(folder, "project").resolve()).mkdir()
        ctx = ToolContext(project, Path(folder, "spill"), Settings(sandbox=True, sandbox_engine="bubblewrap"))
        async with ctx.state.closing:
            await measure(ctx, "the first empty run_python", run_python, 1, code="")
            await measure(ctx, "an empty run_python", run_python, 21, code="")
            await measure(ctx, "a confined command that does nothing", shell, 21, command="true")
            await measure(ctx, "a chart from pandas", run_python, 3, code=CHART)
            await reach(ctx, "megabytes reached, with a limit of 512", GROWING)
            await reach(ctx, "processes reached, with a limit of 64", FORKING)


if __name__ == "__main__":
    asyncio.run(main())
