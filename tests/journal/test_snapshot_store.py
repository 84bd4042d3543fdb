"""How much room snapshots take, and giving it back."""

import random
import time

import pytest

from glasshound.core.secrets import Secrets
from glasshound.journal.snapshots.scan import Scan
from glasshound.journal.snapshots.size_limit import TrimSchedule, trim
from glasshound.journal.snapshots.store import SnapshotStore, delete_session_snapshots

NOISE = random.Random(0).randbytes(3_000_000)
ROWS = "".join(f"{number},{number * 7919 % 100_003},ok\n" for number in range(300_000)).encode()


def snapshot(rig, data, session="one", folder="a"):
    file = rig.write(f"{folder}/data", data)
    with SnapshotStore.of(rig.home, file.parent) as store:
        return Scan(store, file.parent, Secrets()).take(session)


def stored(rig, tree, folder="a"):
    with SnapshotStore.of(rig.home, rig.project / folder) as store:
        return store.read(store.tree(tree).entries[b"data"].digest) if store.has(tree) else None


def room(rig):
    return sum(file.stat().st_size for file in rig.home.glob("snapshots/*.db"))


@pytest.mark.parametrize("data", [NOISE, ROWS], ids=["noise", "rows"])
@pytest.mark.parametrize("overwritten", [0, 1, 500], ids=["insertion", "overwrite", "deletion"])
def test_small_changes_to_a_large_file_take_little_room(rig, data, overwritten):
    draw, versions = random.Random(1), {snapshot(rig, data): data}
    first = room(rig)
    for _ in range(6):
        place = draw.randrange(len(data) // 2)
        data = data[:place] + b"!" + data[place + overwritten :]
        versions[snapshot(rig, data)] = data
    assert room(rig) < 1.5 * first
    assert all(stored(rig, tree) == version for tree, version in versions.items())


def test_a_session_takes_only_its_own_chunks_with_it(rig):
    snapshot(rig, NOISE, "one")
    kept = snapshot(rig, part := NOISE[:1_000_000] + bytes(1_000_000), "two")
    delete_session_snapshots(rig.home / "snapshots/one")
    assert room(rig) < 1_200_000
    assert stored(rig, kept) == part


def test_trimming_drops_the_oldest_of_any_project_and_spares_the_running_call(rig):
    parts = [(NOISE[start * 500_000 :][:500_000], folder) for start, folder in enumerate("abab")]
    trees = [(snapshot(rig, data, folder=folder), folder) for data, folder in parts[:3]]
    began = time.time_ns()
    trees.append((snapshot(rig, parts[3][0], folder="b"), "b"))
    trim(rig.home, 1_500_000, began)
    assert [stored(rig, *tree) for tree in trees] == [None, None, parts[2][0], parts[3][0]]
    trim(rig.home, 1, began)
    assert [stored(rig, *tree) for tree in trees] == [None, None, None, parts[3][0]]


def test_a_session_looks_at_the_limit_at_first_and_then_only_once_it_has_added_enough(rig):
    trimmer, due = TrimSchedule(rig.home), []
    for data in (b"a", b"b", NOISE[:500_000]):
        snapshot(rig, data)
        due.append(trimmer.is_due([rig.project / "a"], 10_000_000))
    assert due == [True, False, True]
