import json
import os
import re
import shutil
import signal
import subprocess
import time
from itertools import pairwise

import pytest

from support.rig import lines, soon
from support.scripted import Reply, say, shell


def git(folder, *words):
    identity = ["-c", "user.name=t", "-c", "user.email=t@example.com"]
    subprocess.run(["git", *identity, *words], cwd=folder, check=True, capture_output=True)


def plain(count):
    return [{"prompt": f"Write {number}"} for number in range(count)]


def test_each_task_runs_in_its_own_copy_and_its_patch_and_journal_come_back(rig, batch):
    rig.write("app/kept.txt", "kept\n")
    rig.write("app/.env", "TOKEN=1\n")
    check = "test -f kept.txt && test ! -e .env && grep yes out.txt"
    batch.tasks(
        {"id": "<b>good</b>", "prompt": "Write yes", "folder": "app", "check": check},
        {"id": "bad", "prompt": "Write no", "folder": "app", "check": f"echo looking; {check}"},
        {"id": "unchecked", "prompt": "Write maybe"},
    )
    done = batch.run()
    good, bad, unchecked = batch.results
    assert done.returncode == 0 and "1/2 (50%)" in done.stdout
    assert [one["outcome"] for one in batch.results] == ["passed", "failed", "done"]
    assert "looking" in bad["check_output"] and unchecked["reply"] == "Written."
    assert good["steps"] == 2 and good["output_tokens"] == 16 and "cost" not in good

    assert not (rig.project / "app/out.txt").exists()
    git(rig.project / "app", "apply", batch.out / good["patch"])
    assert (rig.project / "app/out.txt").read_text() == "yes\n"
    assert lines(rig.cli("events", good["session"]).stdout)[-1]["reply"] == "Written."
    assert len(lines(rig.cli("sessions", "--json").stdout)) == 3
    page = (batch.out / "index.html").read_text()
    assert f'href="{good["page"]}">&lt;b&gt;good' in page and "Write yes" in (batch.out / good["page"]).read_text()
    run_page = batch.out / bad["page"]
    assert re.search(r"<details open><summary>The check <code>echo looking.*\s.*<div>.*looking", run_page.read_text())
    assert (run_page.parent / re.findall(r'href="(.*)">Batch results', run_page.read_text())[0]).read_text() == page


@pytest.mark.slow
def test_a_repository_is_cloned_at_its_ref_and_one_that_is_missing_is_an_error(rig, batch):
    app = rig.write("app/v.txt", "one\n").parent
    for words in ("init", "add .", "commit -m one", "tag first", "rm v.txt", "commit -m two"):
        git(app, *words.split())
    batch.tasks(
        {"prompt": "Write a", "git": app.as_uri(), "ref": "first", "check": "grep one v.txt"},
        {"prompt": "Write b", "git": f"{app.as_uri()}-gone"},
    )
    assert batch.run().returncode == 1
    cloned, missing = batch.results
    assert cloned["outcome"] == "passed" and missing["outcome"] == "error" and "git failed" in missing["error"]


@pytest.mark.slow
def test_every_model_is_tried_with_every_agent(rig, batch):
    models = json.loads((rig.home / "extra_models.json").read_text())
    rig.write(rig.home / "extra_models.json", json.dumps(models | {"other": models["scripted"]}))
    rig.write(
        rig.home / "agents/scribe.json",
        json.dumps({"name": "scribe", "description": "d", "system_prompt": "Write.", "tools": ["create_file"]}),
    )
    batch.tasks(*plain(1))
    done = batch.run("-m", "other", "-a", "coder", "-a", "scribe", "--json")
    pairs = {(one["model"], one["agent"]) for one in lines(done.stdout)}
    assert pairs == {(model, agent) for model in ("scripted", "other") for agent in ("coder", "scribe")}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("last", "flags", "named"),
    [({"promt": "x"}, [], "tasks.jsonl:3"), ({"prompt": "x"}, ["-m", "nosuch"], "nosuch"),
     ({"prompt": "x"}, ["-a", "nobody"], "nobody"), ({"prompt": "x"}, ["--no-worker"], "Postgres")],
)  # fmt: skip
def test_a_fault_is_named_before_anything_runs(rig, batch, last, flags, named):
    batch.tasks(*plain(2), last)
    done = batch.run(*flags)
    assert done.returncode == 1 and named in done.stderr
    assert not rig.model.requests and not batch.out.exists()


def test_a_second_run_does_only_what_is_new_or_went_wrong(batch):
    refusal = Reply(status=401, error={"message": "Not today."})
    batch.answer_with(lambda body: refusal if "Write 1" in json.dumps(body["messages"]) else say("Fine."))
    batch.tasks(*plain(2))
    assert batch.run().returncode == 1 and "Not today." in batch.results[1]["error"]
    batch.answer_with(say("Fine."))
    batch.tasks(*plain(3))
    assert batch.run().returncode == 0
    assert sorted(batch.begun) == ["Write 0", "Write 1", "Write 1", "Write 2"]


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_batch_goes_on_without_running_a_finished_task_again(rig, batch, how):
    rig.model.script[:] = [say("One."), say("Two."), Reply([{"content": "Never."}], wait=60)]
    batch.tasks(*plain(4))
    process = batch.start("--jobs", "1")
    assert soon(lambda: len(batch.begun) == 3)
    process.send_signal(how)
    _, err = process.communicate(timeout=30)
    assert "Traceback" not in err
    assert batch.run().returncode == 0
    assert [one["reply"] for one in batch.results] == ["One.", "Two.", "All done.", "All done."]
    assert sorted(batch.begun) == ["Write 0", "Write 1", "Write 2", "Write 2", "Write 3"]


def test_a_budget_in_dollars_is_refused_for_a_model_with_no_price(rig):
    rig.write("tasks.jsonl", '{"id": "a", "prompt": "Hi"}\n')
    refused = rig.cli("batch", "tasks.jsonl", "-m", "scripted", "--budget-usd", "5")
    assert refused.returncode == 1
    assert "scripted is served by 127.0.0.1" in refused.stderr
    assert not rig.model.requests


def test_a_spent_budget_skips_the_rest(batch):
    batch.answer_with(say("Fine."))
    batch.tasks(*plain(3))
    assert batch.run("--jobs", "1", "--budget-tokens", "10").returncode == 3
    assert [one["outcome"] for one in batch.results] == ["done", "skipped", "skipped"] and len(batch.begun) == 1


@pytest.mark.slow
def test_no_more_run_at_once_than_the_limit(batch):
    inside, crowds = [], []

    def crowded(body):
        inside.append(1)
        soon(lambda: len(inside) > 2, seconds=0.7)
        crowds.append(len(inside))
        inside.pop()
        return say("Fine.")

    batch.answer_with(crowded)
    batch.tasks(*plain(6))
    assert batch.run("--concurrency", "2").returncode == 0
    assert max(crowds) == 2


@pytest.mark.slow
def test_a_rate_keeps_the_starts_apart(rig, batch):
    batch.answer_with(say("Fine."))
    batch.tasks(*plain(3))
    began = time.monotonic()
    assert batch.run("--rate", "30").returncode == 0
    assert rig.model.times[-1] - began >= 4 and all(a < b for a, b in pairwise(rig.model.times))


@pytest.mark.slow
def test_a_command_needs_yes_and_a_timeout_ends_the_turn(rig, batch):
    batch.tasks({"prompt": "Wait", "timeout": 2, "check": "test -f began"})
    rig.model.script[:] = [shell("touch began; sleep 60")]
    assert "--yes" in batch.run().stderr and batch.results[0]["outcome"] == "failed"
    rig.model.script[:] = [shell("touch began; sleep 60")]
    batch.run("--yes")
    assert batch.results[0]["outcome"] == "passed" and "timeout" in batch.results[0]["error"]


@pytest.mark.slow
def test_a_folder_of_other_files_is_not_written_to(rig, batch):
    rig.write("mine/index.html", "mine")
    batch.tasks(*plain(1))
    for out in ("mine", "mine/index.html"):
        done = batch.run("--out", out)
        assert done.returncode == 1 and "--out" in done.stderr
    assert [path.name for path in (rig.project / "mine").iterdir()] == ["index.html"]


@pytest.mark.slow
def test_a_patch_holds_the_changes_in_repositories_within(rig, batch):
    git(rig.write("app/lib/old.txt", "old\n").parent, "init")
    git(rig.project / "app/lib", "add", ".")
    git(rig.project / "app/lib", "commit", "-m", "one")
    batch.tasks({"prompt": "Begin", "folder": "app"})
    made = "git init -q new; git init -q new/deep; echo a > new/a.txt; echo b > new/deep/b.txt"
    rig.model.script[:] = [shell(f"echo changed > lib/old.txt; {made}")]
    batch.run("--yes")
    patch = (batch.out / batch.results[0]["patch"]).read_text().splitlines()
    assert [line for line in patch if line[0] in "+-"] == [
        *("--- a/lib/old.txt", "+++ b/lib/old.txt", "-old", "+changed"),
        *("--- /dev/null", "+++ b/new/a.txt", "+a", "--- /dev/null", "+++ b/new/deep/b.txt", "+b"),
    ]


@pytest.mark.slow
def test_a_run_that_changes_nothing_leaves_no_earlier_patch(batch):
    batch.tasks(*plain(1))
    batch.run()
    patch = batch.out / batch.results[0]["patch"]
    batch.answer_with(say("Nothing to do."))
    batch.run("--again")
    assert "patch" not in batch.results[0] and not patch.exists()


@pytest.mark.slow
def test_ctrl_c_does_not_reach_the_git_that_makes_a_patch(rig, batch, tmp_path):
    began, ended = tmp_path / "began", tmp_path / "ended"
    slow = f'case "$*" in *diff-index*) touch {began}; sleep 1; touch {ended};; esac; exec {shutil.which("git")} "$@"'
    rig.write(tmp_path / "bin/git", f"#!/bin/sh\n{slow}\n").chmod(0o755)
    rig.env["PATH"] = f"{tmp_path / 'bin'}:{rig.env['PATH']}"
    batch.tasks(*plain(1))
    process = batch.start()
    assert soon(began.exists)
    os.killpg(process.pid, signal.SIGINT)  # as a terminal does
    assert process.wait(30) == 130 and soon(ended.exists, seconds=5)
    assert batch.run().returncode == 0 and batch.results[0]["outcome"] == "done"


@pytest.mark.slow
def test_an_error_that_a_dead_submitter_never_collected_is_run_again(rig, batch):
    batch.answer_with(Reply(status=400, error={"message": "Not today."}))
    batch.tasks(*plain(1))
    batch.out.mkdir()
    (batch.out / "batch.id").write_text("abc")
    (batch.out / "runs").symlink_to("nowhere")  # so the result cannot be kept
    assert batch.run().returncode == 1 and not batch.results
    (batch.out / "runs").unlink()
    batch.answer_with(say("Fine."))
    assert batch.run().returncode == 0 and batch.results[0]["reply"] == "Fine."


@pytest.mark.slow
def test_a_folders_deny_rules_hold_in_its_copy(rig, batch):
    folder = rig.write("app/kept.txt", "").parent
    rig.write(rig.home / "allow_rules.txt", f"[{folder}]\ndeny edit out.txt\n")
    batch.tasks({"prompt": "Write yes", "folder": "app", "check": "test ! -e out.txt"})
    batch.run()
    assert batch.results[0]["outcome"] == "passed"


@pytest.mark.slow
def test_a_stuck_run_is_not_done(batch):
    batch.answer_with(shell("true"))
    batch.tasks({"prompt": "Write a"}, {"prompt": "Write b", "check": "true"})
    assert batch.run().returncode == 1
    assert [one["outcome"] for one in batch.results] == ["error", "passed"]
    assert "got it nowhere" in batch.results[0]["error"]
