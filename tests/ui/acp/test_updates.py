import pytest

from glasshound.core.events import Delta, Parsed, StepStart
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
