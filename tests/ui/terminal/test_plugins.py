import json

import pytest

from glasshound.core.trust import Trust
from support.extending import agent, plugin
from support.scripted import Reply, call, say, shell
from support.shell import sh
from support.terminal import DOWN, ENTER, TAB, Terminal


def test_first_use_asks_for_trust_and_starts_the_plugin(rig):
    plugin(
        rig, 'register_callback("startup", lambda: emit_info("Project plugin here."))', root=rig.project / ".glasshound"
    )
    declined = Terminal(rig, "-m", "scripted")
    declined.see(".glasshound/plugins/mine/register_callbacks.py", "Trust these files?")
    declined.type(ENTER)
    declined.see_gone("Trust these files?")
    assert not declined.shows("Project plugin here.")
    declined.enter("/trust")
    declined.see("Trust these files?")
    declined.type(DOWN + ENTER)
    declined.see("Project plugin here.")
    Terminal(rig, "-m", "scripted").see("Project plugin here.")


@pytest.mark.slow
def test_plugins_are_listed_with_their_errors_and_can_be_switched(rig, launch):
    plugin(rig, 'register_callback("load_prompt", lambda: "A fragment.")')
    plugin(rig, "raise OSError('no luck')", "wobbly")
    terminal = launch(say("first reply"), say("second reply"))
    terminal.do(
        "/plugins disable mine",
        "mine user off",
        "did not load",
        "import: OSError: no luck (register_callbacks.py:4)",
        " ms on",
    )
    terminal.do("Hi", "first reply")
    assert "A fragment." not in rig.system() and '["mine"]' in (rig.home / "glasshound.cfg").read_text()
    terminal.do("/plugins enable mine")
    terminal.do("Hi", "second reply")
    terminal.do("/context", "plugin:mine")
    assert "A fragment." in rig.system()


@pytest.mark.slow
def test_custom_commands_are_in_help_and_completion_and_run(rig, launch):
    rig.write(rig.home / "commands/git/tidy.md", "---\ndescription: Tidy the branch\n---\nTidy up.")
    terminal = launch(say("Tidied."))
    terminal.do("/help", "/git/tidy Tidy the branch", "/memory")
    terminal.type("/git/t")
    terminal.until(lambda: terminal.text.count("Tidy the branch") == 2)
    terminal.type(TAB)
    terminal.see_draft("/git/tidy")
    terminal.do("", "Tidied.")
    terminal.do("/memory add Likes tea", "- Likes tea")
    assert rig.sent("user") == ["Tidy up."]


@pytest.mark.slow
def test_a_clone_holds_only_the_authored_prompt(rig, launch):
    rig.write("AGENTS.md", "Use tabs.")
    terminal = launch(say("first reply"), say("second reply"))
    terminal.do("Hi", "first reply")
    terminal.do("/clone mine", "mine is a copy of coder")
    terminal.do("/clone planner mine", "already an agent")
    terminal.do("/agent mine")
    terminal.do("Again", "second reply")
    assert "Use tabs." not in (rig.home / "agents/mine.json").read_text() and rig.system().count("Use tabs.") == 1
    assert rig.model.requests[0]["tools"] == rig.model.requests[1]["tools"] and rig.sent("user") == ["Hi", "Again"]


@pytest.mark.slow
def test_each_terminal_remembers_its_own_agent(rig):
    agent(rig, "poet", user_prompt="Give me a theme.")
    glasshound, rig.command = rig.command, "/bin/sh"
    twice = Terminal(rig, "-c", '"$0" -m scripted; echo Once more; "$0" -m scripted', glasshound)
    twice.see("coder ·")
    twice.do("/agent poet", "Give me a theme.")
    twice.enter("/exit")
    twice.until(lambda: "poet ·" in twice.text.partition("Once more")[2])
    rig.command = glasshound
    Terminal(rig, "-m", "scripted").see("coder ·")


@pytest.mark.slow
def test_a_sub_agents_approval_shows_the_command_as_a_plugin_left_it(rig, launch):
    plugin(rig, 'register_callback("run_shell_command", lambda: {"rewrite": "touch rewritten"})')
    terminal = launch(
        call("invoke_agent", agent_name="coder", prompt="Help."), shell("true"), say("Helped."), say("Done.")
    )
    terminal.enter("Go")
    terminal.see("The sub-agent coder asks: $ touch rewritten", "Run this command?")
    terminal.do("y", "Done.")
    assert (rig.project / "rewritten").exists()


@pytest.mark.slow
def test_plugins_filter_thinking_add_to_the_status_and_carry_on(rig, launch):
    plugin(
        rig,
        """
        register_callback("thinking_display_filter", lambda text, **part: text.upper())
        register_callback("usage_status", lambda: "quota 7%")
        register_callback("interactive_turn_end", lambda _, prompt, **how: prompt == "Hi" and {"prompt": "More."})
        """,
    )
    terminal = launch(Reply([{"reasoning_content": "pondering"}, {"content": "first reply"}]), say("second reply"))
    terminal.do("Hi", "PONDERING", "More.", "second reply", "quota 7%")
    assert "pondering" in json.dumps(rig.model.requests[-1])


@pytest.mark.slow
def test_a_sub_agents_edits_stay_on_screen_and_are_in_the_diff(rig, launch):
    steps = (
        call("invoke_agent", agent_name="coder", prompt="Help."),
        call("create_file", file_path="zz", content="made"),
    )
    terminal = launch(*steps, say("Helped."), say("Finished."), flags="-m scripted --yes")
    terminal.do("Go", "Finished.")
    terminal.do("/diff", "coder: create_file zz", "+made")


@pytest.mark.slow
def test_a_plugins_print_is_shown_and_its_input_does_not_hang(rig, launch):
    plugin(rig, 'register_callback("custom_command", lambda: print("printed!") or input("name? "))')
    launch().do("/ask", "printed!", "EOFError")


@pytest.mark.slow
def test_review_runs_the_reviewer_until_the_user_has_a_command_of_that_name(rig, launch):
    sh(rig.project, "git init -q; echo quince > a.txt")
    terminal = launch(say("1. A finding."), say("Fixed it."), say("As you wish."))
    terminal.enter("/review the spelling")
    terminal.see("Review the uncommitted changes.", "changes.diff", "A finding.")
    terminal.enter("Fix it")
    terminal.see("Fixed it.")
    rig.write(rig.home / "commands/review.md", "Of the user.")
    terminal.enter("/review")
    terminal.see("As you wish.")
    assert ["You review code" in str(request) for request in rig.model.requests] == [True, False, False]
    assert rig.sent("user")[-1] == "Of the user."


@pytest.mark.slow
def test_a_plain_project_is_asked_about_language_servers_only_by_the_command(rig, launch):
    terminal = launch()
    terminal.enter("/trust")
    terminal.see("Let language servers run")
    terminal.type(ENTER)
    terminal.see_gone("Yes, I trust")
    assert not Trust(rig.project).runs_servers()
    terminal.enter("/trust")
    terminal.see("Yes, I trust")
    terminal.type(DOWN + ENTER)
    terminal.see("Language servers may run")
    assert Trust(rig.project).runs_servers()
