"""Snapshots ignore what git ignores."""

import os
import random
import subprocess

import pytest

from glasshound.core.secrets import Secrets
from glasshound.journal.snapshots.scan import Scan
from glasshound.journal.snapshots.store import SnapshotStore

NAMES = ["a", "b.log", "c d", "#e", "!f", "名", "x1"]
GLOBS = [*("a", "*.log", "c d", r"\#e", r"\!f", "名", "x[0-9]", "x[!0-9]", "[[:alpha:]]", "?", "*", "**", "#e", "a  ")]


def any_rule(draw):
    glob = "/".join(draw.choice(GLOBS) for _ in range(draw.choice([1, 1, 2, 3])))
    return draw.choice(["", "", "!"]) + draw.choice(["", "", "/"]) + glob + draw.choice(["", "", "/"])


@pytest.mark.parametrize("seed", range(25))
def test_the_files_copied_are_those_that_git_sees(rig, seed):
    def git(*arguments):
        return subprocess.run(["git", *arguments], cwd=rig.project, env=rig.env, capture_output=True).stdout

    draw, folders = random.Random(seed), [rig.project]
    for folder in folders:
        for name in draw.sample(NAMES, 4):
            if len(folders) < 8 and draw.random() < 0.5:
                folders.append(folder / name)
            else:
                rig.write(folder / name, "x")
    git("init"), git("add", "--", *draw.sample(NAMES, 1))
    for folder in folders[:3]:
        rules = [*(any_rule(draw) for _ in range(4)), *(f"unused{n}/*" for n in range(seed % 2 * 200))]
        rig.write(folder / ".gitignore", draw.choice(["\n", "\r\n"]).join(rules))
    with SnapshotStore.of(rig.home, rig.project) as store:
        tree = Scan(store, rig.project, Secrets()).take("session")
        copied = {os.fsdecode(path) for path, _, entry in store.differences("", tree) if entry.kind == "file"}
    assert copied == set(os.fsdecode(git("ls-files", "-z", "-co", "--exclude-standard")).split("\0")[:-1])
