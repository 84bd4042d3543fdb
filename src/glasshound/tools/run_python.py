"""`run_python`: code in a sandbox. Its attachments and charts are deleted with the session."""

import re
import time
from importlib.util import find_spec
from itertools import count
from pathlib import Path

from glasshound.core.errors import GlasshoundError
from glasshound.core.i18n import well_formed
from glasshound.core.settings import Settings
from glasshound.tools.base import Observation, tool
from glasshound.tools.context import ToolContext
from glasshound.tools.output import CommandOutput, Throttle
from glasshound.tools.sandbox.policy import Mount, SandboxPolicy
from glasshound.tools.sandbox.run import SandboxedProcess, find_engine, ready_engine, source_of

LIBRARIES = ("numpy", "pandas", "openpyxl", "tabulate", "matplotlib")
MEGABYTES, PROCESSES, SCRATCH_MEGABYTES = 512, 64, 64
MAX_CODE_BYTES = 100_000
MAX_OUTPUT_BYTES = 1_000_000
DATA = Path("/data")
_CHARTS = "/tmp/.charts"
_SUFFIXES = {b"\x89PNG\r\n\x1a\n": ".png", b"\xff\xd8\xff": ".jpg"}
_ENVIRONMENT = {
    "HOME": "/tmp",
    "LANG": "C.UTF-8",
    "COLUMNS": "500",  # at the usual 80, pandas prints a table without its middle columns
    "MPLBACKEND": "agg",
    "MPL_IGNORE_SYSTEM_FONTS": "1",  # no cache outlives a call, and reading every font takes seconds
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "PYTHONUNBUFFERED"), "1"),
}
_MISSING_LIBRARY = re.compile(rf"(?m)^(?:ModuleNotFound|Import)Error: .*\b({'|'.join(LIBRARIES)})['`]")


@tool("none")
async def run_python(ctx: ToolContext, code: str) -> Observation:
    """Run Python with pandas and matplotlib, without the project or network.
    Attachments are in /data. The user sees the charts."""
    if len(code.encode(errors="replace")) > MAX_CODE_BYTES:
        raise GlasshoundError("sandbox.long_code", limit=MAX_CODE_BYTES)
    engine, live = await ready_engine(ctx), Throttle(ctx.show_output)
    output, size = CommandOutput(ctx, live.add), 0

    def receive(chunk: bytes) -> None:
        nonlocal size
        if size <= MAX_OUTPUT_BYTES:
            size += len(chunk)
            output.receive(chunk)

    program = [engine.python, "-S", "-c", source_of("runner"), _CHARTS, code.removeprefix("\ufeff")]
    policy = SandboxPolicy(
        megabytes=ctx.settings.sandbox_megabytes or MEGABYTES,
        processes=PROCESSES,
        scratch_megabytes=SCRATCH_MEGABYTES,
        mounts=[Mount(_data_folder(ctx), DATA)],
        environment=_ENVIRONMENT,
        charts=_CHARTS,
    )
    try:
        process = SandboxedProcess(ctx, engine, policy, program, receive)
    except (OSError, ValueError) as error:
        raise GlasshoundError("tools.cannot_start", cause=error) from error
    deadline, status = time.monotonic() + ctx.settings.python_timeout, None
    try:
        while status is None and size <= MAX_OUTPUT_BYTES and time.monotonic() < deadline:
            status = await process.wait(0.05)
    finally:
        await process.stop()
        output.show = None
        text = output.read(final=size <= MAX_OUTPUT_BYTES)  # after a flood, the rest may be half of a secret
        live.flush()
    if size > MAX_OUTPUT_BYTES:
        ending = ctx.translate("sandbox.flood", limit=MAX_OUTPUT_BYTES)
    elif status is None:
        ending = ctx.translate("sandbox.timed_out", seconds=ctx.settings.python_timeout)
    else:
        ending = process.failure() or (ctx.translate("tools.exited", status=status) if status else "")
    notes = [ending]
    if status and (missing := _MISSING_LIBRARY.search(text)):
        notes.append(ctx.translate("sandbox.no_library", name=missing[1]))
    if images := _save_charts(ctx, process.report.charts):
        notes.append(ctx.translate("sandbox.charts", count=len(images)))
    if left_out := process.report.left_out + len(process.report.charts) - len(images):
        notes.append(ctx.translate("sandbox.charts_left_out", count=left_out))
    return Observation("\n".join(filter(None, [text, *notes])), ok=not ending, images=images)


def can_draw(settings: Settings) -> bool:
    try:
        return not find_engine(settings).uses_host_system or all(map(find_spec, LIBRARIES))
    except GlasshoundError:
        return False


def _save_charts(ctx: ToolContext, charts: list[tuple[str, bytes]]) -> tuple[str, ...]:
    """The code chose these names and bytes, so neither is trusted."""
    paths = []
    for name, picture in charts:
        if suffix := next((suffix for start, suffix in _SUFFIXES.items() if picture.startswith(start)), None):
            stem = re.sub(r"[^\w-]+", "_", Path(name.partition("-")[2]).stem)[:50] or "chart"
            paths.append(str(_save_unique(ctx.spill / "charts", stem + suffix, picture)))
    return tuple(paths)


def _data_folder(ctx: ToolContext) -> Path:
    """The folder mounted at /data. A container's user must be able to read it; its parent keeps others out."""
    (folder := ctx.ensure_spill() / "data").mkdir(exist_ok=True)
    folder.chmod(0o755)
    return folder


def add_data_file(ctx: ToolContext, name: str, content: bytes) -> Path:
    """Put a file in /data, under a name that a model can type, and return its path there."""
    try:
        file = _save_unique(_data_folder(ctx), well_formed(name).strip() or "file", content)
        file.chmod(0o644)
    except OSError as error:
        raise GlasshoundError("core.unwritable", path=ctx.spill, cause=error.strerror) from error
    return DATA / file.name


def _save_unique(folder: Path, name: str, content: bytes) -> Path:
    """Number the name if it is taken by other content, which an earlier turn may refer to."""
    wanted = folder / name
    for number in count(1):
        file = wanted.with_stem(f"{wanted.stem}-{number}") if number > 1 else wanted
        if not file.exists() or (file.stat().st_size == len(content) and file.read_bytes() == content):
            break
    try:
        folder.mkdir(exist_ok=True)
        if not file.exists():
            file.write_bytes(content)
    except OSError as error:
        file.unlink(missing_ok=True)
        raise GlasshoundError("core.unwritable", path=file, cause=error.strerror) from error
    return file
