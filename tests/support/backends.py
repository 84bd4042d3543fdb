"""A backend whose output the test chooses, and a job that nobody watches."""

from types import SimpleNamespace

import numpy as np

from glasshound.core.settings import Settings
from glasshound.models.local.backends.decoding import InProcess
from glasshound.models.local.runner import Runner

IDLE = SimpleNamespace(check=lambda: None, progress=lambda *_: None)


class Wishing(InProcess):
    """At each place it scores highest the next id of `output`, and after them the family's first stop."""

    name, source, window, architecture, files = "scripted", "scripted", 100_000, {}, ()

    def __init__(self, family, vocabulary, output):
        self.family, self.vocabulary, self.output = family, vocabulary, output

    def scores(self, written):
        logits = np.zeros(self.vocabulary.size, dtype=np.float32)
        logits[self.wish(written)] = 30
        return logits

    def wish(self, written):
        ended = len(written) >= len(self.output)
        return self.vocabulary.controls[self.family.stops[0]] if ended else self.output[len(written)]

    def prefill(self, prompt, job):
        self.prompt, self.written = prompt, []
        return 0, self.scores([])

    def feed(self, ids, job):
        return np.stack([self.written.append(id) or self.scores(self.written) for id in ids])

    def take_back(self, count):
        del self.written[len(self.written) - count :]

    def open_draft_model(self, source, settings, job):
        raise AssertionError("a script has no drafter")

    def generate(self, ask, job):
        self.sampling = ask.sampling
        return super().generate(ask, job)

    def run(self, request, author="", **settings):
        """The step's events, from its context on."""
        runner = Runner(self.family, self.vocabulary, self)
        events = runner.step(request, author, Settings(**{"grammar": False} | settings), IDLE)
        return [event for event in events if event.type != "model_info"]
