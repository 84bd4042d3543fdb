"""A real Postgres on a socket of its own, as scripts/test-full installs it."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

BIN = Path(__file__).parents[2] / ".venv/postgres/bin"


@contextmanager
def postgres():
    """Gives its URL."""
    folder = tempfile.mkdtemp(prefix="postgres-")  # short, as a socket's path must be
    # It refuses to run as root. In a user namespace it has another id, and can still read the checkout.
    as_user = ["unshare", "--map-user=1000", "--map-group=1000"] if os.getuid() == 0 else []

    def run(program, *arguments):
        done = subprocess.run([*as_user, BIN / program, "-D", f"{folder}/data", *arguments], capture_output=True)
        assert done.returncode == 0, done.stderr.decode()

    run("initdb", "--username=glasshound", "--auth=trust", "--no-sync", "--encoding=UTF8", "--locale=C")
    run("pg_ctl", "start", "--wait", f"--log={folder}/log", "-o", f"-k {folder} -h ''")
    try:
        yield f"postgresql://glasshound@/postgres?host={folder}"
    finally:
        run("pg_ctl", "stop", "--mode=immediate")
        shutil.rmtree(folder)
