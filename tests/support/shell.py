import os
import subprocess


def sh(folder, line):
    """Run a line in bash, where git can commit."""
    identity = {f"GIT_{who}_{what}": "a@a.test" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}
    return subprocess.run(["bash", "-c", line], cwd=folder, env=os.environ | identity, capture_output=True, text=True)
