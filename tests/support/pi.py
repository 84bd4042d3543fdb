"""The real pi, which scripts/test-full installs."""

from pathlib import Path

import pytest

PI = str(Path(__file__).parents[2] / ".venv/pi/bin/pi")
HARNESSES = ["native", pytest.param("pi", marks=pytest.mark.pi)]


def lend_pi(rig, monkeypatch):
    """To the rig's processes and to this one, with the rig's home for pi's own files."""
    rig.env["PI_COMMAND"] = PI
    monkeypatch.setenv("PI_COMMAND", PI)
    monkeypatch.setenv("HOME", rig.env["HOME"])
