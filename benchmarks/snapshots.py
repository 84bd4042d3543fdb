"""A snapshot of a git repository with 10,000 files of 2 kB in 500 folders, a long .gitignore, and a large file."""

import random
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from glasshound.core.secrets import Secrets
from glasshound.journal.snapshots.scan import Scan
from glasshound.journal.snapshots.store import SnapshotStore

RUNS = 21


def repository(project):
    for n in range(10_000):
        file = project / f"package{n // 400}/module{n // 20}/file{n}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("".join(f"file_{n}_line_{line} = 'some ordinary text'\n" for line in range(50)))
    (project / ".gitignore").write_text("*.pyc\n__pycache__/\n/build\n.venv/\n")
    subprocess.run("git init -q && git add .", shell=True, cwd=project, check=True)
    time.sleep(2.1)  # a file as new as the clock's tick is read every time


def milliseconds(home, project):
    began = time.perf_counter()
    with SnapshotStore.of(home, project) as store:
        Scan(store, project, Secrets()).take("session")
    return 1000 * (time.perf_counter() - began)


def megabytes(home):
    return sum(file.stat().st_size for file in home.rglob("*.db")) / 1e6


def with_long_ignore_file(project, lines):
    shapes = ["generated{}/*", "*.ext{}", "/build{}/", "**/cache{}/**", "docs/page{}/*.py", "*temp{}*"]
    (project / ".gitignore").write_text("".join(f"{shapes[n % len(shapes)].format(n)}\n" for n in range(lines)))
    with tempfile.TemporaryDirectory() as home:
        return milliseconds(Path(home), project)


def changing_a_large_file(overwritten):
    """Twenty one-byte changes to 9 MB that do not compress. With nothing overwritten, they are insertions."""
    draw, times = random.Random(0), []
    data = bytearray(draw.randbytes(9_000_000))
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryDirectory() as folder:
        for _ in range(21):
            Path(folder, "data.bin").write_bytes(data)
            times.append(milliseconds(Path(home), Path(folder)))
            place = draw.randrange(len(data))
            data[place : place + overwritten] = [data[place] ^ 1]
        return f"{megabytes(Path(home)):6.1f} MB, {statistics.median(times):.0f} ms each"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryDirectory() as folder:
        home, project = Path(home), Path(folder)
        repository(project)
        print(f"the first{milliseconds(home, project):20.0f} ms")
        print(f"nothing changed{statistics.median(milliseconds(home, project) for _ in range(RUNS)):14.0f} ms")
        edited = []
        for run in range(RUNS):
            (project / "package0/module0/file0.py").write_text(f"run = {run}\n")
            edited.append(milliseconds(home, project))
        print(f"one file changed{statistics.median(edited):13.0f} ms")
        print(f"stored{megabytes(home):23.1f} MB")
        for lines in (300, 3000):
            print(f"the first, with {lines:4} ignore lines{with_long_ignore_file(project, lines):8.0f} ms")
    print(f"20 overwrites in 9 MB {changing_a_large_file(1)}")
    print(f"20 insertions in 9 MB {changing_a_large_file(0)}")
