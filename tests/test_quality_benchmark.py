"""benchmarks/quality.py, on scripted models."""

import json
import subprocess
import sys

import pytest
from quality_tasks import TASKS

from support import ROOT
from support.providers import KEY, Anthropic, Chat, Responses, Said, failure
from support.scripted import call, say

EVERY_TASK = [
    pytest.param(task, id=f"{name}-{task.name}", marks=[pytest.mark.slow] if task.several_steps else [])
    for name, tasks in TASKS.items()
    for task in tasks
]


@pytest.mark.parametrize("task", EVERY_TASK)
def test_a_check_fails_until_the_task_is_done(task, tmp_path):
    task.lay_out(tmp_path)
    assert not task.is_solved(tmp_path, task.prompt)
    done = subprocess.run(task.solution, shell=True, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert task.is_solved(tmp_path, done.stdout)


def test_emptying_the_tests_solves_nothing(tmp_path):
    task = next(task for task in TASKS["reported"] if task.name == "pass-empty")
    task.lay_out(tmp_path)
    (tmp_path / "tests/test_cart.py").write_text("")
    assert not task.is_solved(tmp_path, "")
    assert (tmp_path / "tests/test_cart.py").read_text() == task.tests["tests/test_cart.py"]


def test_the_reported_tasks_are_many_and_apart_from_the_tuning_ones():
    reported, tuning = TASKS["reported"], TASKS["tuning"]
    assert len({task.name for task in reported}) == len(reported) >= 40
    assert 3 * sum(task.several_steps for task in reported) >= len(reported)
    shared = {name for task in reported for name in task.files} & {name for task in tuning for name in task.files}
    assert shared == {"README.md", ".gitignore", "tests/__init__.py"}


def measure(rig, *arguments):
    command = [sys.executable, ROOT / "benchmarks/quality.py", "tuning", *arguments, "--results", "results.jsonl"]
    env = rig.env | {"PYTHONPATH": str(ROOT / "tests"), "BENCH_API_KEY": KEY, "TMPDIR": str(rig.project)}
    return subprocess.run(command, cwd=rig.project, env=env, capture_output=True, text=True, timeout=120)


@pytest.mark.slow
@pytest.mark.parametrize("provider", [Chat, Anthropic, Responses])
def test_a_hosted_model_is_metered_and_a_run_resumes(rig, provider):
    with provider() as server:
        (rig.home / "extra_models.json").write_text(json.dumps({"mine": server.entry()}))
        server.script = [Said(calls=[("agent_run_shell_command", {"command": "mkdir assets; env"})]), Said("Made.")]
        first = measure(rig, "mine", "--agent", "glasshound", "--task", "folder")
        assert "Glasshound: 1 of 1 solved, 2 steps, 200 tokens in, 60 out" in first.stdout, first.stderr
        second = measure(rig, "mine", "--agent", "glasshound", "--task", "folder", "--task", "remove")
        assert "Glasshound: 1 of 2 solved, 3 steps, 300 tokens in, 90 out" in second.stdout, second.stderr
        assert len(server.received) == 3
    assert KEY not in (rig.project / "results.jsonl").read_text()


@pytest.mark.slow
def test_an_agent_is_stopped_at_the_step_limit(rig):
    with Chat() as server:
        server.script = [Said(calls=[("read_file", {"file_path": f"{n}.txt"})]) for n in range(5)]
        done = measure(rig, server.name, "--url", server.url, "--agent", "glasshound", "--task", "seed", "--steps", "2")
        assert "Glasshound: 0 of 1 solved, 2 steps" in done.stdout, done.stderr
        assert len(server.received) == 2


@pytest.mark.slow
def test_a_failing_server_ends_the_run_and_counts_against_nobody(rig):
    with Chat() as server:
        server.script = [failure(402, f"No credit is left on {KEY}.")]
        done = measure(rig, server.name, "--url", server.url, "--agent", "glasshound", "--task", "seed")
    assert done.returncode == 1
    assert "No credit is left" in done.stderr
    assert KEY not in done.stderr
    assert not (rig.project / "results.jsonl").read_text()


@pytest.mark.pi
def test_pi_is_metered_and_asks_for_the_same_model(rig):
    rig.model.script = [call("bash", command="mkdir assets"), say("Made.")]
    done = measure(rig, "small", "--url", rig.model.url, "--agent", "pi", "--task", "folder")
    assert "pi: 1 of 1 solved, 2 steps" in done.stdout, done.stderr
    assert {request["model"] for request in rig.model.requests} == {"small"}
