import pytest

from glasshound.core.events import Delta, Job, Parsed, Progress, StepStart, ToolResult
from glasshound.core.i18n import LocalizedMessage
from glasshound.ui.acp.updates import UpdateMapper


@pytest.mark.parametrize("streamed", [[], [Delta("Hm.", "reply")]])
def test_unreadable_output_is_reported_whether_or_not_it_streamed(tmp_path, streamed):
    error = LocalizedMessage("turn.empty_output")
    mapper = UpdateMapper(tmp_path, "en")
    events = [StepStart(), *streamed, Parsed("", "Hm.", (), errors=(error,))]
    text = "".join(update.content.text for event in events for update in mapper.updates(event))
    assert text.count("Hm.") == 1
    assert text.count(error.worded("en")) == 1


def test_a_command_keeps_its_output_beside_the_diff_of_each_file(tmp_path):
    diff = "--- a/a\n+++ b/a\n@@ -1,1 +1,1 @@\n-1\n+2\n--- /dev/null\n+++ b/b\n@@ -0,0 +1,1 @@\n+3\n"
    result = ToolResult("1", "shell", "ok", "Formatted.", diff=diff, changed=("a", "b"), from_snapshots=True)
    (update,) = UpdateMapper(tmp_path, "en").updates(result)
    output, *files = update.content
    assert "Formatted." in output.content.text
    assert [(file.path, file.new_text) for file in files] == [(f"{tmp_path}/a", "2\n"), (f"{tmp_path}/b", "3\n")]


def test_an_editor_hears_of_a_jobs_end(tmp_path):
    (update,) = UpdateMapper(tmp_path, "en").updates(Job(1, "make", "ended", 2))
    assert "Job 1 (`make`) has ended with exit status 2." in update.content.text


def test_an_editor_hears_once_of_each_silence(tmp_path):
    mapper = UpdateMapper(tmp_path, "en")
    events = [Progress("load", 0), Progress("silence", 20), Progress("silence", 25), Delta("Hm.", "reply")]
    texts = [update.content.text for event in [*events, Progress("silence", 10)] for update in mapper.updates(event)]
    waiting = "Still waiting: the model has written nothing for"
    assert [text.strip("`\n") for text in texts] == [f"{waiting} 20 s", "Hm.", f"{waiting} 10 s"]
