"""Opens a URL in the user's browser."""

import subprocess
import sys


def open_browser(url: str) -> None:
    """Use another process, as a browser may block or write to stdout. `-I` keeps the project's modules out of it."""
    quiet = subprocess.DEVNULL
    command = [sys.executable, "-I", "-m", "webbrowser", "-t", url]
    subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True)
