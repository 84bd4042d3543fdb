"""The real Harbor, in the environment that scripts/test-full makes for it."""

import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
_VALIDATE = """
import sys
from harbor.models.trajectories import Trajectory
Trajectory.model_validate_json(sys.stdin.read())
"""


def in_harbor(program, *arguments, given="", env=None):
    command = [ROOT / ".venv/harbor/bin/python", "-c", program, *arguments]
    return subprocess.run(command, input=given, capture_output=True, text=True, env=env)


def faults_in_atif(text):
    done = in_harbor(_VALIDATE, given=text)
    return done.stderr if done.returncode else ""
