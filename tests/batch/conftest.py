import json

import pytest

from support.rig import lines
from support.scripted import call, say, text_of


def obey(body):
    """A model that writes the prompt's last word to out.txt."""
    if body["messages"][-1]["role"] == "tool":
        return say("Written.")
    return call("create_file", file_path="out.txt", content=text_of(body["messages"][-1]).split()[-1] + "\n")


class BatchRig:
    def __init__(self, rig):
        self.rig, self.out = rig, rig.project / "tasks.results"
        self.obey = obey
        self.answer_with(obey)

    def answer_with(self, step):
        self.rig.model.script[:] = [step] * 1000

    def tasks(self, *tasks):
        self.rig.write("tasks.jsonl", "".join(f"{json.dumps(task)}\n" for task in tasks))

    def start(self, *flags):
        return self.rig.start("batch", "tasks.jsonl", "-m", "scripted", *flags)

    def run(self, *flags):
        return self.rig.cli("batch", "tasks.jsonl", "-m", "scripted", *flags, timeout=90)

    @property
    def results(self):
        return lines((self.out / "results.jsonl").read_text())

    @property
    def begun(self):
        """The prompt of each turn that reached the model."""
        asked = [body["messages"][-1] for body in self.rig.model.requests]
        return [text_of(message) for message in asked if message["role"] == "user"]


@pytest.fixture
def batch(rig):
    return BatchRig(rig)
