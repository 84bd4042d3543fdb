import os
import shutil
import signal
import threading
from collections import Counter

import pytest

from support.postgres import postgres
from support.rig import Rig, lines, soon


@pytest.fixture
def database():
    with postgres() as url:
        yield url


@pytest.fixture
def machines(rig, tmp_path):
    """Each has its own home and folder, and all have the same model."""
    rigs = [Rig(tmp_path / name) for name in ("first", "second")]
    for one in rigs:
        shutil.copy(rig.home / "extra_models.json", one.home)
    yield rigs
    for one in rigs:
        one.close()


@pytest.mark.postgres
def test_a_killed_workers_tasks_are_taken_up_and_each_result_comes_once(rig, fleet, database, machines):
    killed = threading.Event()

    def held_from_the_ninth(body):
        if len(fleet.begun) > 8 and body["messages"][-1]["role"] == "user":
            killed.wait(60)
        return fleet.obey(body)

    rig.write("app/kept.txt", "kept\n")
    fleet.tasks(
        *({"id": n, "prompt": f"Write {n}", "folder": "app", "check": f"cat kept.txt && grep -x {n} out.txt"}
          for n in range(20))
    )  # fmt: skip
    fleet.answer_with(held_from_the_ninth)
    victim, survivor = (one.start("worker", "--database", database) for one in machines)
    names = [worker.stderr.readline().split()[1] for worker in (victim, survivor)]
    batch = fleet.start("--database", database, "--no-worker", "--jobs", "2", "--json")
    assert soon(lambda: len(fleet.begun) == 12, 60)  # both are now held in two tasks each
    held = set(fleet.begun[8:])
    shutil.rmtree(rig.project / "app")  # so no worker can be reading the submitter's disk
    os.killpg(victim.pid, signal.SIGKILL)
    killed.set()

    out, err = batch.communicate(timeout=120)
    results = lines(out)
    assert batch.returncode == 0 and f"{names[0]} has gone quiet" in err
    assert [(one["id"], one["outcome"]) for one in results] == [(str(n), "passed") for n in range(20)]
    assert all(f"+{one['id']}\n" in (fleet.out / one["patch"]).read_text() for one in results)
    assert len(lines(rig.cli("sessions", "--json").stdout)) == 20
    twice = {prompt for prompt, count in Counter(fleet.begun).items() if count > 1}
    assert len(fleet.begun) == 22 and len(twice) == 2 and twice <= held
    assert not machines[1].cli("sessions", "--json").stdout
    survivor.terminate()
    assert "Traceback" not in survivor.communicate(timeout=30)[1]


@pytest.mark.slow
def test_a_database_that_is_not_there_is_named_without_its_password(rig, tmp_path):
    done = rig.cli("worker", "--database", f"postgresql://me:hunter2@/none?host={tmp_path}")
    assert done.returncode == 1 and "database cannot be used" in done.stderr
    assert "hunter2" not in done.stderr and "Traceback" not in done.stderr
