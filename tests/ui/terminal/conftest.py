import pytest

from support.dripping import DrippingModel
from support.terminal import Terminal


@pytest.fixture
def launch(rig):
    """Start the terminal with a script for the model, and wait for its prompt."""

    def launch(*script, flags="-m scripted", **size):
        rig.model.script[:] = script
        terminal = Terminal(rig, *flags.split(), **size)
        terminal.see("›")
        return terminal

    yield launch
    assert not rig.model.rejected


@pytest.fixture
def dripping(rig):
    with DrippingModel(rig) as model:
        yield model
