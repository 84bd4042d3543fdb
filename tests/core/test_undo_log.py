import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from glasshound.core.files import change_together, home, undo_interrupted_writes, update_config_text, write_whole

OLD = b"".join(b"old line %d\n" % number for number in range(500))
LONGER, SHORTER = OLD.replace(b"old", b"newer"), OLD.replace(b"old ", b"")

# A real SIGKILL in a real write. It comes at the given call of os.pwrite, which first writes `keep` of its bytes.
KILLED_WRITE = """
import os, pathlib, signal, sys
from glasshound.core.files import write_whole
pwrite, calls, (path, fatal, keep) = os.pwrite, [], sys.argv[1:]
def dying(descriptor, content, offset):
    calls.append(offset)
    if len(calls) < int(fatal):
        return pwrite(descriptor, content, offset)
    pwrite(descriptor, content[: max(int(keep) - offset, 0)], offset)
    os.kill(os.getpid(), signal.SIGKILL)
os.pwrite = dying
write_whole(pathlib.Path(path), sys.stdin.buffer.read())
"""


def kill_while_writing(path, new, call=1, up_to=1024):
    done = subprocess.run([sys.executable, "-c", KILLED_WRITE, path, str(call), str(up_to)], input=new, check=False)
    assert done.returncode == -signal.SIGKILL


@pytest.fixture
def file(tmp_path):
    (folder := tmp_path / "work").mkdir()
    (path := folder / "f.txt").write_bytes(OLD)
    return path


@pytest.mark.parametrize(
    ("new", "call", "up_to"),
    [(LONGER, 1, 6656), (LONGER, 2, 0), (LONGER, 2, 4096), (SHORTER, 1, 4096), (SHORTER, 1, 9999)],
    ids=["growing", "grown", "overwriting", "overwriting with less", "not yet shortened"],
)
def test_a_half_written_file_is_put_back(file, new, call, up_to):
    file.chmod(0o750)
    (twin := file.with_name("twin")).hardlink_to(file)
    (link := file.with_name("link")).symlink_to(file)
    kill_while_writing(file, new, call, up_to)
    assert file.read_bytes() not in (OLD, new)
    assert [note.code for note in undo_interrupted_writes()] == ["core.write_undone"]
    assert twin.read_bytes() == OLD
    assert file.samefile(twin)
    assert link.is_symlink()
    assert file.stat().st_mode & 0o777 == 0o750
    assert sorted(path.name for path in file.parent.iterdir()) == ["f.txt", "link", "twin"]
    assert undo_interrupted_writes() == []


def test_a_half_created_file_is_removed(file):
    kill_while_writing(new := file.with_name("new.txt"), LONGER)
    undo_interrupted_writes()
    assert not new.exists()


@pytest.mark.parametrize("by_hand", [lambda torn: torn + b"mine\n", lambda torn: b"#" + torn[1:], lambda torn: b""])
def test_what_a_person_changed_after_the_kill_stays(file, by_hand):
    kill_while_writing(file, SHORTER)
    file.write_bytes(theirs := by_hand(file.read_bytes()))
    (note,) = undo_interrupted_writes()
    assert file.read_bytes() == theirs
    assert Path(note.data["copy"]).read_bytes() == OLD


def test_a_disk_that_fills_in_mid_write_leaves_the_old_file(file, monkeypatch):
    pwrite, room = os.pwrite, [1000]

    def filling(descriptor, content, offset):
        if room == [0]:
            room[0] = len(OLD)  # writing over what was just written needs no more room
            raise OSError(errno.ENOSPC, "No space left on device")
        room[0] -= (written := pwrite(descriptor, content[: room[0]], offset))
        return written

    monkeypatch.setattr(os, "pwrite", filling)
    with pytest.raises(OSError, match="No space"):
        write_whole(file, SHORTER)
    assert file.read_bytes() == OLD
    assert undo_interrupted_writes() == []


def test_a_record_that_was_cut_short_is_dropped(file):
    kill_while_writing(file, SHORTER, up_to=0)
    (record,) = (home() / "writing").iterdir()
    os.truncate(record, 100)
    assert undo_interrupted_writes() == []
    assert not record.exists()


def test_an_update_does_not_build_on_a_half_written_file(file):
    kill_while_writing(file, SHORTER)
    update_config_text(file, lambda text: text + "more\n")
    assert file.read_bytes() == OLD + b"more\n"


def test_a_finished_write_leaves_no_copy_in_the_home(file):
    write_whole(file, LONGER)
    assert file.read_bytes() == LONGER
    assert list((home() / "writing").iterdir()) == []


def test_a_read_only_file_is_refused(file):
    file.chmod(0o444)
    code = "import pathlib, sys; from glasshound.core.files import *; write_whole(pathlib.Path(sys.argv[1]), b'x')"
    unprivileged = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []  # root may write anywhere
    done = subprocess.run([*unprivileged, sys.executable, "-c", code, file], capture_output=True, text=True)
    assert "PermissionError" in done.stderr
    assert file.read_bytes() == OLD


def test_any_command_puts_a_half_written_file_back(rig, file):
    kill_while_writing(file, SHORTER)
    assert "was interrupted" in rig.cli("sessions").stderr
    assert file.read_bytes() == OLD


def test_a_half_written_file_is_not_put_back_through_a_link(file):
    kill_while_writing(file, SHORTER)
    half, other = file.read_bytes(), file.rename(file.with_name("other"))
    file.symlink_to(other)
    (note,) = undo_interrupted_writes()
    assert Path(note.data["copy"]).read_bytes() == OLD
    assert other.read_bytes() == half


# Writes two files, moves one of them and deletes a third. A real SIGKILL comes before the given step.
KILLED_CHANGE = """
import os, pathlib, signal, sys
from glasshound.core.files import change_together
folder, left = pathlib.Path(sys.argv[1]), int(sys.argv[2])
def count(event, arguments):
    global left
    if event in ("os.truncate", "os.rename", "os.remove") and not (left := left - 1):
        os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(count)
writes = {folder / "new": b"new", folder / "f.txt": b"edited"}
change_together(writes, {folder / "gone": None, folder / "f.txt": folder / "moved"})
"""


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.slow
def test_a_kill_at_any_step_leaves_all_of_a_change_or_none(file):
    file.with_name("gone").write_bytes(b"gone")
    before, ends = contents(file.parent), []
    while not ends or ends[-1] == before:
        done = subprocess.run([sys.executable, "-c", KILLED_CHANGE, file.parent, str(len(ends) + 1)], check=False)
        assert done.returncode == -signal.SIGKILL
        undo_interrupted_writes()
        ends.append(contents(file.parent))
    assert len(ends) > 2
    assert ends[-1] == {"new": b"new", "moved": b"edited"}


def test_a_step_that_fails_undoes_those_before_it(file):
    gone, new, taken = (file.with_name(name) for name in ("gone", "new", "taken"))
    gone.write_bytes(b"gone")
    taken.write_bytes(b"taken")
    before = contents(file.parent)
    with pytest.raises(FileExistsError):
        change_together({new: b"new", file: b"edited"}, {gone: None, file: taken})
    assert contents(file.parent) == before
    assert undo_interrupted_writes() == []
