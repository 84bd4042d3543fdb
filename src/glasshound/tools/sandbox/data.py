"""The files that go into the sandbox or come out of it. They are deleted with the session."""

from itertools import count
from pathlib import Path

from glasshound.core.errors import GlasshoundError
from glasshound.core.i18n import well_formed
from glasshound.tools.context import ToolContext

DATA = Path("/data")


def data_folder(ctx: ToolContext) -> Path:
    """The folder mounted at /data. A container's user must be able to read it; its parent keeps others out."""
    (folder := ctx.ensure_spill() / "data").mkdir(exist_ok=True)
    folder.chmod(0o755)
    return folder


def add_data_file(ctx: ToolContext, name: str, content: bytes) -> Path:
    """Put a file in /data, under a name that a model can type, and return its path there."""
    try:
        file = save_unique(data_folder(ctx), well_formed(name).strip() or "file", content)
        file.chmod(0o644)
    except OSError as error:
        raise GlasshoundError("core.unwritable", path=ctx.spill, cause=error.strerror) from error
    return DATA / file.name


def save_unique(folder: Path, name: str, content: bytes) -> Path:
    """Number the name if it is taken by other content, which an earlier turn may refer to."""
    wanted = folder / name
    files = (wanted.with_stem(f"{wanted.stem}-{number}") if number > 1 else wanted for number in count(1))
    file = next(file for file in files if not file.exists() or _holds(file, content))
    try:
        folder.mkdir(exist_ok=True)
        if not file.exists():
            file.write_bytes(content)
    except OSError as error:
        file.unlink(missing_ok=True)
        raise GlasshoundError("core.unwritable", path=file, cause=error.strerror) from error
    return file


def _holds(file: Path, content: bytes) -> bool:
    return file.stat().st_size == len(content) and file.read_bytes() == content
