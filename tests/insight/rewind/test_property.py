"""Whatever has happened, every content that a folder has before a rewind is in an ordinary file after it."""

import random
import signal
from contextlib import nullcontext, suppress

import pytest

from glasshound.core.errors import GlasshoundError
from glasshound.journal.snapshots import scan
from support.rewinding import back, killed_rewind, meanwhile, turn, write
from support.scripted import call, shell

PATHS = ["a", "b", "d/a", "d/e/f", "x.log", "build/out", ".env", "../downloads/file"]


def contents(*folders):
    files = (path for folder in folders for path in folder.rglob("*") if path.is_file() and not path.is_symlink())
    return {file.read_bytes() for file in files}


class Story:
    def __init__(self, rig, seed):
        self.rig, self.draw = rig, random.Random(seed)
        self.turns = {}  # by session
        self.project = [rig.project, rig.project.parent / "downloads"]
        self.owed = set()  # contents that a rewind took away
        rig.write(".gitignore", "*.log\nbuild/\n")
        for path in PATHS:
            self.hand_edit(path)
        self.sessions = [self.counted(turn(rig, *self.calls())) for _ in range(2)]

    def counted(self, session):
        self.turns[session] = self.turns.get(session, 0) + 1
        return session

    def text(self):
        return f"{self.draw.random()}\n" * self.draw.choice([1, 1, 1, 60])  # the long ones are too large to copy

    def command(self):
        one, other = self.draw.sample(PATHS, 2)
        return f"mkdir -p $(dirname {other}); " + self.draw.choice(
            [
                f"echo {self.draw.random()} >> {other}",
                f"mv {one} {other}",
                f"mv {one} new{self.draw.randrange(9)}",
                f"gzip -f {one}",
                f"rm -rf {self.draw.choice([one, 'd'])}",
                f"ln -f {one} {other}",
                f"rm -f {other}; ln -s {self.rig.project}/{one} {other}",
            ]
        )

    def calls(self):
        path = self.draw.choice(PATHS)
        edit = self.draw.choice([write(path, self.text()), call("delete_file", file_path=path)])
        return [shell(self.command()), call("read_file", file_path=path), edit, shell(self.command())]

    def hand_edit(self, path=None):
        with suppress(OSError):  # it may be a loop of links
            self.rig.write(path or self.draw.choice(PATHS), self.text())

    def agent_turn(self):
        self.counted(turn(self.rig, *self.calls(), resume=self.draw.choice(self.sessions)))

    def overlap(self):
        """The user and the other session work while a command runs, which may then be killed."""
        one, other = self.draw.sample(self.sessions, 2)
        with meanwhile(self.rig, self.command(), self.draw.choice([None, signal.SIGKILL]), self.counted(one)):
            self.hand_edit()
            self.counted(turn(self.rig, *self.calls(), resume=other))

    def rewind(self):
        session = self.draw.choice(self.sessions)
        to_turn = self.draw.choice([None, *[self.draw.randint(1, self.turns[session])] * 2])
        before = contents(*self.project)
        if to_turn and self.draw.random() < 0.3:
            killed_rewind(session, to_turn, self.draw.randint(1, 3))
            self.check(before)
        with nullcontext() if to_turn else suppress(GlasshoundError):  # there may be nothing to take back
            back(session, to_turn)
        self.check(before)

    def check(self, before):
        self.owed |= before - contents(*self.project)
        assert self.owed <= contents(self.rig.home / "rewound")


@pytest.mark.parametrize("seed", range(4))
def test_no_content_is_ever_lost_to_a_rewind(rig, monkeypatch, seed):
    monkeypatch.setattr(scan, "MAX_FILE_BYTES", 1000)
    story = Story(rig, seed)
    acts = [story.agent_turn, story.hand_edit] * 3 + [story.overlap] * 2 + [story.rewind] * 8
    for act in story.draw.sample(acts, len(acts)):
        act()
    assert story.owed
