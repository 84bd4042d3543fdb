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
def test_a_killed_workers_tasks_are_taken_up_and_each_result_comes_once(rig, batch, database, machines):
    killed = threading.Event()

    def held_from_the_ninth(body):
        if len(batch.begun) > 8 and body["messages"][-1]["role"] == "user":
            killed.wait(60)
        return batch.obey(body)

    rig.write("app/kept.txt", "kept\n")
    batch.tasks(
        *({"id": n, "prompt": f"Write {n}", "folder": "app", "check": f"cat kept.txt && grep -x {n} out.txt"}
          for n in range(20))
    )  # fmt: skip
    batch.answer_with(held_from_the_ninth)
    victim, survivor = (one.start("worker", "--database", database) for one in machines)
    names = [worker.stderr.readline().split()[1] for worker in (victim, survivor)]
    submitter = batch.start("--database", database, "--no-worker", "--jobs", "2", "--json")
    assert soon(lambda: len(batch.begun) == 12, 60)  # both are now held in two tasks each
    held = set(batch.begun[8:])
    shutil.rmtree(rig.project / "app")  # so no worker can be reading the submitter's disk
    os.killpg(victim.pid, signal.SIGKILL)
    killed.set()

    out, err = submitter.communicate(timeout=120)
    results = lines(out)
    assert submitter.returncode == 0 and f"{names[0]} has gone quiet" in err
    assert [(one["id"], one["outcome"]) for one in results] == [(str(n), "passed") for n in range(20)]
    assert all(f"+{one['id']}\n" in (batch.out / one["patch"]).read_text() for one in results)
    assert len(lines(rig.cli("sessions", "--json").stdout)) == 20
    twice = {prompt for prompt, count in Counter(batch.begun).items() if count > 1}
    assert len(batch.begun) == 22 and len(twice) == 2 and twice <= held
    assert not machines[1].cli("sessions", "--json").stdout
    survivor.terminate()
    assert "Traceback" not in survivor.communicate(timeout=30)[1]


@pytest.mark.slow
def test_a_database_that_is_not_there_is_named_without_its_password(rig, tmp_path):
    done = rig.cli("worker", "--database", f"postgresql://me:hunter2@/none?host={tmp_path}")
    assert done.returncode == 1 and "database cannot be used" in done.stderr
    assert "hunter2" not in done.stderr and "Traceback" not in done.stderr
