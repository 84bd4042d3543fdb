"""What the Model tab says of a model, and of the models before it."""

import re

import pytest
from msgspec.structs import replace

from glasshound.core import events
from glasshound.journal.store import Journal
from glasshound.ui.web.model_tab import model_view
from glasshound.ui.web.templating import macros
from support.recorded import record, run_start

END = events.RunEnd("no_tool_call", "")


def info(tokens=1, **architecture):
    return events.ModelInfo("transformers", "smollm2", 8192, architecture, {}, {f"<{n}>": n for n in range(tokens)})


def hosted_turn(rig, model):
    step = [events.StepStart(), events.Request({"model": model}), events.ModelEnd("stop", 2, usage=events.Usage(1, 84))]
    return [replace(run_start(rig.project), model=model), *step, END]


def drawn(rig, *happenings):
    with Journal() as journal:
        view = model_view(journal, record(rig.project, happenings))
    return " ".join(re.sub(r"<[^>]+>", " ", macros("en", "model.html").view(view)).split())


def test_speeds_stand_under_the_model_that_made_them(rig):
    text = drawn(rig, *hosted_turn(rig, "old"), *hosted_turn(rig, "new"))
    assert re.findall(r"Speed of each step (\w+) .*? (\d) 2.0 s", text) == [("new", "2"), ("old", "1")]


def test_a_model_is_called_hosted_only_once_a_request_went_to_it(rig):
    loading = [*hosted_turn(rig, "old"), run_start(rig.project), events.StepStart(8192, window_assumed=True)]
    assert "A hosted model tells nothing" in drawn(rig, *loading[:-2])
    assert "The model is loading" in (text := drawn(rig, *loading))
    assert "A hosted model tells nothing" not in text and "8,192" not in text
    assert "has no record" in drawn(rig, *loading, events.RunEnd("error", ""))


def test_figures_are_explained_and_outlast_the_start_of_the_next_turn(rig):
    text = drawn(rig, run_start(rig.project), info(layers=30), END, run_start(rig.project))
    assert "Layers 30 The blocks that each token passes through" in text


@pytest.mark.parametrize(
    ("described", "said"),
    [
        (info(200, special_tokens=6000), "Special tokens 6,000 200 are listed"),
        (info(100), "Only the first 100 were recorded"),
        (info(100, special_tokens=100), "Special tokens 100 &lt;0&gt;"),
    ],
)
def test_a_list_of_special_tokens_says_where_it_is_cut(rig, described, said):
    assert said in drawn(rig, run_start(rig.project), described)
