"""Background jobs, a command's changes and commands of several lines, on a real terminal."""

import pytest

from support.rig import soon
from support.scripted import say, shell
from support.terminal import ctrl

LOOP = "for n in 1 2; do\n  echo $n >> a.txt\ndone"


def test_a_job_is_counted_listed_and_announced_at_an_idle_prompt(rig, launch):
    waiting = shell("echo $((6 * 707)); until [ -e go ]; do sleep .02; done; exit 3", background=True)
    terminal = launch(waiting, say("Started."), flags="-m scripted --yes", columns=140)
    terminal.do("Build.", "Started.", "jobs: 1")
    terminal.do("/jobs", "1  running")
    terminal.do("/jobs 7", "There is no job 7")
    terminal.do("/jobs 1", "› /jobs 1\n  4242")
    rig.write("go", "")
    terminal.see("has ended with exit status 3")
    terminal.see_gone("jobs: 1")


@pytest.mark.slow
def test_leaving_asks_first_until_the_jobs_are_stopped(launch):
    terminal = launch(shell("sleep 60", background=True), say("Started."), flags="-m scripted --yes")
    terminal.do("Serve.", "Started.")
    terminal.see_gone("Esc")
    terminal.type(ctrl("d"))
    terminal.see("Leaving stops the jobs that are running: sleep 60")
    terminal.enter("")
    terminal.see_gone("Stop them and leave")
    terminal.do("/jobs stop 1", "was stopped by the user")
    terminal.enter("/exit")
    assert terminal.exit_status() == 0


@pytest.mark.slow
def test_a_loop_is_drawn_as_one_command_with_its_diff(launch):
    terminal = launch(shell(LOOP), say("Done."), flags="-m scripted --yes")
    terminal.do("Count.", "Done.")
    terminal.see("● $ for n in 1 2; do\n  │   echo $n >> a.txt\n  │ done", "+++ b/a.txt", "+2", "└ Exit status 0")


@pytest.mark.slow
def test_a_loop_is_one_command_in_its_approval(launch):
    launch(shell(LOOP), say("Done.")).do("Count.", "$ for n in 1 2; do\n│   echo $n >> a.txt\n│ done")


@pytest.mark.slow
def test_clear_asks_first_too(launch):
    terminal = launch(shell("sleep 60", background=True), say("Started."), flags="-m scripted --yes")
    terminal.do("Serve.", "Started.")
    terminal.see_gone("Esc")
    terminal.do("/clear", "Leaving stops the jobs that are running: sleep 60")
    terminal.enter("")
    terminal.see_gone("Stop them and leave")
    terminal.do("/jobs", "1  running")


@pytest.mark.slow
def test_a_job_that_ends_between_calls_shows_its_diff(rig, launch):
    def let_it_end(_):
        rig.write("../go", "")
        assert soon((rig.project / "built").exists)
        return say("Built.")

    job = shell("until [ -e ../go ]; do sleep .02; done; echo $((6 * 707)) > built", timeout=1)
    launch(job, let_it_end, flags="-m scripted --yes").do("Build.", "Files changed while job 1 ran: 1", "+4242")
