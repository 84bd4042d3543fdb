"""Process 1 of a sandbox: runs the program in its arguments, enforces the limits, and reports.

The kernel's process limit does not bind root, and its memory limits are per process, so the supervisor does its own
counting, the same for every user and engine. Nothing inside can signal or trace it, and when it exits the kernel
kills all the rest. It must run on any image's Python, from 3.9.
"""

import binascii
import ctypes
import json
import os
import resource
import select
import signal
import stat
import sys
import time
from contextlib import suppress

POLL_SECONDS = 0.02
GRACE_SECONDS = 0.2
MAX_CHARTS, MAX_CHART_BYTES = 8, 5_000_000
PAGE = resource.getpagesize()
PR_SET_DUMPABLE = 4
# pathlib is left out, because each call pays for each import.
# ruff: noqa: PTH101, PTH108, PTH116, PTH118, PTH120, PTH123, PTH208


def start(program: list[str], environment: dict[str, str]) -> int:
    if child := os.fork():
        return child
    try:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(1, 2)
        os.setsid()
        os.nice(10)  # so that many processes cannot starve the supervisor
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and a child would inherit that
            signal.signal(number, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if limit := int(os.environ.pop("GLASSHOUND_NPROC", 0)):
            with suppress(ValueError):  # it is lower already
                resource.setrlimit(resource.RLIMIT_NPROC, (limit, limit))
        os.execvpe(program[0], program, {**os.environ, **environment})
    except OSError as error:
        print(f"{program[0]}: {error}", flush=True)
    finally:
        os._exit(127)


def read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:  # the process has just ended
        return b""


def other_pids() -> list[str]:
    return [name for name in os.listdir("/proc") if name.isdigit() and name != "1"]


def exceeded_limit(processes: int, memory: int) -> "str | None":
    if len(pids := other_pids()) > processes:
        return "processes"
    threads, sizes = 0, {}
    for pid in pids:
        if fields := read(f"/proc/{pid}/stat").rpartition(b")")[2].split():
            threads += int(fields[17])
            # Once its first thread has ended, a process shows its memory only under the others.
            sizes[pid] = int(fields[21]) * PAGE or size_by_threads(pid)
    if threads > processes:
        return "processes"
    if sum(sizes.values()) > memory and sum(own_share(pid, size) for pid, size in sizes.items()) > memory:
        return "memory"
    return None


def size_by_threads(pid: str) -> int:
    with suppress(OSError):
        sizes = (read(f"/proc/{pid}/task/{thread}/statm").split() for thread in os.listdir(f"/proc/{pid}/task"))
        return PAGE * max((int(fields[1]) for fields in sizes if fields), default=0)
    return 0


def own_share(pid: str, size: int) -> int:
    """Slower but exact: pages shared between forks count once, and file pages not at all."""
    rows = [line.split() for line in read(f"/proc/{pid}/smaps_rollup").splitlines()]
    shares = [1024 * int(row[1]) for row in rows if row[0] in (b"Pss_Anon:", b"Pss_Shmem:", b"SwapPss:")]
    return sum(shares) if len(shares) == 3 else size


def reap(statuses: dict[int, int], child: int) -> None:
    with suppress(ChildProcessError):
        for _ in range(100):  # bounded, so that a stream of dying orphans cannot stall the checks
            pid, status = os.waitpid(-1, os.WNOHANG)
            if not pid:
                return
            if pid == child:
                code = os.waitstatus_to_exitcode(status)
                statuses[pid] = code if code >= 0 else 128 - code


def kill_all(statuses: dict[int, int], child: int, gently: bool) -> None:
    for number, seconds in ((signal.SIGTERM, GRACE_SECONDS * gently), (signal.SIGKILL, 1)):
        deadline = time.monotonic() + seconds
        with suppress(ProcessLookupError):
            os.kill(-1, number)
        while other_pids() and time.monotonic() < deadline:
            signal.sigtimedwait({signal.SIGCHLD}, 0.005)
            reap(statuses, child)


def collect_charts(folder: str) -> dict[str, object]:
    charts, names = [], []
    with suppress(OSError):
        names = sorted(os.listdir(folder))
    for name in names[:MAX_CHARTS]:
        with suppress(OSError):
            status = os.lstat(path := os.path.join(folder, name))
            if stat.S_ISREG(status.st_mode) and status.st_size <= MAX_CHART_BYTES:
                charts.append((name.encode(errors="replace").decode(), binascii.b2a_base64(read(path)).decode()[:-1]))
    return {"charts": charts, "left_out": len(names) - len(charts)}


def main() -> int:
    if os.getpid() != 1:  # anywhere else, its signals would reach all of the user's programs
        sys.exit("The supervisor must be process 1 of a sandbox.")
    ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # process 1 gets only the signals that it handles
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGCHLD})
    policy = json.loads(sys.stdin.buffer.readline())
    child, violation = start(sys.argv[1:], policy["environment"]), None
    statuses: dict[int, int] = {}
    forbidden = policy["forbidden"]
    while not (statuses or violation or any(map(os.path.lexists, forbidden)) or select.select([0], [], [], 0)[0]):
        signal.sigtimedwait({signal.SIGCHLD}, POLL_SECONDS)
        reap(statuses, child)
        violation = exceeded_limit(policy["processes"], policy["megabytes"] << 20)
    kill_all(statuses, child, gently=not violation)
    report: dict[str, object] = {
        "violation": violation,
        **(collect_charts(policy["charts"]) if policy["charts"] else {}),
    }
    for path in filter(os.path.lexists, forbidden):
        report |= {"violation": "forbidden", "path": path}
        with suppress(OSError):
            os.chmod(os.path.dirname(path), os.stat(os.path.dirname(path)).st_mode | stat.S_IRWXU)
            os.unlink(path)
    print(json.dumps(report), file=sys.stderr, flush=True)
    return 137 if report["violation"] else statuses.get(child, 137)


if __name__ == "__main__":
    os._exit(main())
