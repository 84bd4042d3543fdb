import subprocess

import pytest

pytestmark = pytest.mark.slow


def test_the_wait_for_a_slow_producer_is_explained_and_its_input_is_kept(rig):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    command = [rig.command, "-p", "Explain.", "-m", "scripted"]
    process = subprocess.Popen(command, cwd=rig.project, env=rig.env, text=True, start_new_session=True, **pipes)
    rig.started.append(process)
    assert "< /dev/null" in process.stderr.readline()
    process.communicate("The build failed.", timeout=40)
    assert rig.sent("user") == ["Explain.\n\nThe build failed."]
