"""The adapter, on Harbor's own classes. A folder of this machine stands in for the container."""

import json
import os
import re
import signal
from importlib.metadata import version

import pytest

from support import ROOT
from support.harbor import faults_in_atif, in_harbor
from support.mcp_rig import hosted
from support.rig import is_running, lines, soon
from support.scripted import call, say, shell, tool_names

TRIAL = (ROOT / "tests/support/harbor_trial.py").read_text()
pytestmark = [pytest.mark.install, pytest.mark.harbor]


def trial(rig, tmp_path, *instructions, seconds=60, **task):
    env = {**os.environ, "OLLAMA_HOST": rig.model.url.removesuffix("/v1")}
    given = json.dumps({"instructions": instructions, **task})
    done = in_harbor(TRIAL, tmp_path, rig.project, str(seconds), given=given, env=env)
    assert done.returncode == 0, done.stderr
    return *lines(done.stdout), (tmp_path / "trial/agent/trajectory.json").read_text()


@pytest.mark.parametrize("last", [say("Made."), shell("true")], ids=["an answer", "a limit"])
def test_it_installs_runs_and_hands_over_a_trajectory(rig, tmp_path, last):
    instruction = "--help is not a flag here; nor is `$(touch run)` a command.\nMake 'it'."
    rig.model.script[:] = [shell("touch made"), last]
    context, trajectory = trial(rig, tmp_path, instruction)
    assert [path.name for path in rig.project.iterdir()] == ["made"] and rig.sent("user") == [instruction]
    assert not faults_in_atif(trajectory) and "touch made" in trajectory
    assert context["n_output_tokens"] == 16 and context["metadata"]["version"] == version("glasshound")


def test_a_timeout_stops_the_turn_and_still_gives_its_trajectory(rig, tmp_path):
    rig.model.script[:] = [shell("echo $$ > pid; sleep 60")]
    context, trajectory = trial(rig, tmp_path, "Wait.", seconds=5)
    assert not faults_in_atif(trajectory) and context["n_output_tokens"] == 8
    assert soon(lambda: not is_running(int((rig.project / "pid").read_text())))


def test_each_step_of_a_task_counts_its_own_tokens_and_its_sub_agents(rig, tmp_path):
    rig.model.script[:] = [call("invoke_agent", agent_name="coder", prompt="Look."), say("Seen."), say("1"), say("2")]
    *contexts, _ = trial(rig, tmp_path, "One.", "Two.")
    assert rig.sent("user") == ["One.", "Two."] and [one["n_output_tokens"] for one in contexts] == [24, 8]
    assert [one["model_usage"]["ollama:scripted"]["n_output_tokens"] for one in contexts] == [24, 8]


def test_a_tasks_skills_and_servers_are_used_and_a_header_stays_out_of_the_logs(rig, tmp_path):
    skill = rig.write(tmp_path / "skills/knots/SKILL.md", "---\nname: knots\ndescription: Ties a bowline.\n---\nLoop.")
    rig.model.script[:] = [lambda body: call(next(name for name in tool_names(body) if "credentials" in name))]
    with hosted("library", "http") as (url, _):
        server = {"name": "library", "transport": "http", "url": url, "headers": {"Authorization": "Bearer ${PASS}"}}
        task = {"skills": str(skill.parents[1]), "servers": [server], "variables": {"PASS": "open-sesame-12"}}
        trial(rig, tmp_path, "Go.", **task)
    assert "Ties a bowline." in rig.system()
    assert rig.sent("tool") == ["you sent Bearer [masked key]"]
    assert not [f for f in (tmp_path / "trial").rglob("*") if f.is_file() and b"open-sesame-12" in f.read_bytes()]


def test_the_model_is_told_how_to_leave_a_server_running_for_the_check(rig, tmp_path):
    def as_told(_):
        recipe = re.search("`(env -i .*)`", rig.system())[1]
        return shell(recipe.replace("COMMAND", "sh -c 'echo $$ > pid; exec sleep 60'") + " sleep 1")

    rig.model.script[:] = [as_told]
    trial(rig, tmp_path, "Serve.")
    pid = int((rig.project / "pid").read_text())
    assert is_running(pid)
    os.kill(pid, signal.SIGTERM)
