"""Measure the tools on a flood of output, a 50,000-file tree and a big file: `python benchmarks/tools.py`."""

import asyncio
import resource
import statistics
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from glasshound.core.errors import GlasshoundError
from glasshound.tools.context import ToolContext
from glasshound.tools.registry import BUILT_IN_TOOLS


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


async def measure(ctx, label, name, runs=5, refused=False, **arguments):
    seconds = []
    for _ in range(runs):
        start = time.perf_counter()
        with suppress(*[GlasshoundError] if refused else []):
            await BUILT_IN_TOOLS[name].run(ctx, BUILT_IN_TOOLS[name].validate(arguments))
        seconds.append(time.perf_counter() - start)
    print(f"{label:<44}{statistics.median(seconds):7.3f} s (median of {runs})")


async def commands(ctx):
    await measure(ctx, "a command that does nothing", "agent_run_shell_command", command="true")
    before = peak_megabytes()
    flood = "yes 'a line of ordinary build output' | head -c 200000000"
    await measure(ctx, "200 MB of output", "agent_run_shell_command", runs=1, command=flood)
    print(f"  peak memory {peak_megabytes():.1f} MB, up {peak_megabytes() - before:.1f} MB")
    await measure(ctx, "a 1 s time-out", "agent_run_shell_command", runs=1, command="trap '' TERM; sleep 9", timeout=1)


async def tree(ctx):
    for number in range(50_000):
        file = ctx.folder / f"package{number // 1000}/module{number // 50}/file{number}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"name_{number} = 1\n" + "value = compute(value)\n" * 40)
    await measure(ctx, "50,000 files: list", "list_files")
    await measure(ctx, "50,000 files: list with a glob", "list_files", glob="*.py")
    await measure(ctx, "50,000 files: grep, one match", "grep", search_string="name_49999")
    await measure(ctx, "50,000 files: grep, all match", "grep", search_string="compute")
    await measure(ctx, "50,000 files: grep with a glob, all match", "grep", search_string="compute", glob="*.py")


async def big_file(ctx):
    (ctx.folder / "big").write_text("".join(f"value_{n} = compute({n})\n" for n in range(300_000)))
    await measure(ctx, "9 MB file: read the end", "read_file", file_path="big", start_line=299_000)
    await measure(ctx, "9 MB file: a miss", "delete_snippet", refused=True, file_path="big", snippet="value_77 = x(77)")
    ends = [{"old_str": f"compute({n})", "new_str": "0"} for n in (1, 299_999)]
    await measure(ctx, "9 MB file: edit both ends", "replace_in_file", runs=1, file_path="big", replacements=ends)


async def main():
    for part in (commands, tree, big_file):  # commands first, while peak memory is still low
        with tempfile.TemporaryDirectory() as folder:
            ctx = ToolContext(Path(folder).resolve(), Path(folder, "spill"))
            async with ctx.state.closing:
                await part(ctx)


if __name__ == "__main__":
    asyncio.run(main())
