"""Turns, rewinds and what they leave in a folder."""

import json
import stat
import subprocess
import sys
from contextlib import closing, contextmanager

from glasshound.core.secrets import Secrets
from glasshound.insight.rewind.plan import RewindRequest, rewind
from glasshound.journal.recorder import Recorder
from glasshound.journal.store import Journal
from support.driving import drive
from support.rig import soon
from support.scripted import call, say, shell

LINES = "".join(f"line {number}\n" for number in range(20))
_DYING = """
import os, sys
from glasshound.core.secrets import Secrets
from glasshound.insight.rewind.plan import RewindRequest, rewind
from glasshound.journal.recorder import Recorder
from glasshound.journal.store import Journal

journal, session, turn, left = Journal(), sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
folder = journal.find(session).folder

def count(event, arguments):
    global left
    if event in ("os.remove", "os.rename", "os.mkdir", "os.rmdir") and str(arguments[0]).startswith(folder):
        if event == "os.mkdir" or os.path.lexists(arguments[0]):
            left -= 1
            if not left:
                os.kill(os.getpid(), 9)

sys.addaudithook(count)
rewind(Recorder(journal, session, Secrets()), RewindRequest(turn or None))
"""


def turn(rig, *script, resume=None, prompt="Do the task.", **settings):
    return drive(rig, *script, say("ok"), resume=resume, prompt=prompt, mode="yes", **settings)[0].session


def back(session, to_turn, only=None, keep=()):
    with Journal() as journal, closing(Recorder(journal, session, Secrets())) as recorder:
        return rewind(recorder, RewindRequest(to_turn, only, keep))


def killed_rewind(session, to_turn, after):
    """Rewind in a process that is killed at its `after`th change to the project. False if it got to the end."""
    return subprocess.run([sys.executable, "-c", _DYING, session, str(to_turn or 0), str(after)]).returncode < 0


@contextmanager
def meanwhile(rig, command, ending=None, resume=None):
    """Another process runs the command, and its call lasts until the block ends. `ending` is a signal to end it by."""
    started, go = (rig.project.parent / f"{name}{len(rig.started)}" for name in ("started", "go"))
    waiting = shell(f"{command}; touch {started}; until [ -e {go} ]; do sleep .02; done")
    process = rig.begin(waiting, flags="--yes --json" + (f" -r {resume}" if resume else ""))
    try:
        assert soon(started.exists)
        yield json.loads(process.stdout.readline())["session"]
    finally:
        rig.model.script[:] = [say("ok")]
        if ending:
            process.send_signal(ending)
        go.touch()
        process.communicate(timeout=40)


def left(event):
    return {phrase.code.removeprefix("rewind."): phrase.data.get("paths") for phrase in event.left}


def state(folder):
    """Each path's mode, with its bytes or its target."""

    def held(path):
        return str(path.readlink()) if path.is_symlink() else path.read_bytes() if path.is_file() else None

    return {
        str(path.relative_to(folder)): (stat.filemode(path.lstat().st_mode), held(path)) for path in folder.rglob("*")
    }


def git(rig, *arguments):
    command = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *arguments]
    return subprocess.run(command, cwd=rig.project, env=rig.env, check=True, capture_output=True, text=True).stdout


def write(path, content):
    return call("create_file", file_path=path, content=content, overwrite=True)
