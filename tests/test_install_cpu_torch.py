"""scripts/install_cpu_torch, against package indexes in local folders."""

import os
import re
import subprocess
import venv
import zipfile

import pytest

from support import ROOT

pytestmark = pytest.mark.linux
PINNED = re.search(r"(?m)^torch==(\S+)", (ROOT / "constraints.txt").read_text())[1]


def index_with(folder, version):
    """Return the URL of an index that holds one empty torch."""
    name, info = f"torch-{version}-py3-none-any.whl", f"torch-{version}.dist-info"
    (folder / "torch").mkdir(parents=True)
    (folder / "torch/index.html").write_text(f'<!DOCTYPE html><a href="{name}">{name}</a>')
    with zipfile.ZipFile(folder / "torch" / name, "w") as wheel:
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: torch\nVersion: {version}\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", "")
    return folder.as_uri()


@pytest.mark.parametrize(
    ("has_gpu", "usual_index", "torch_index", "installed", "status"),
    [
        (False, PINNED, f"{PINNED}+cpu", [f"{PINNED}+cpu"], 0),
        (False, f"{PINNED}+cpu", "0.1", [f"{PINNED}+cpu"], 0),
        (False, PINNED, PINNED, [], 1),
        (True, PINNED, f"{PINNED}+cpu", [], 0),
    ],
    ids=["from-torchs-index", "from-a-mirror", "nowhere", "with-a-gpu"],
)
def test_without_a_gpu_only_the_cpu_build_is_taken(tmp_path, has_gpu, usual_index, torch_index, installed, status):
    venv.create(folder := tmp_path / "venv", with_pip=True)
    (folder / "bin/nvidia-smi").write_text(f"#!/bin/sh\nexit {0 if has_gpu else 9}\n")
    (folder / "bin/nvidia-smi").chmod(0o755)
    env = {
        "PATH": f"{folder}/bin:{os.environ['PATH']}",
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "PIP_INDEX_URL": index_with(tmp_path / "usual", usual_index),
        "TORCH_INDEX_URL": index_with(tmp_path / "torchs", torch_index),
    }
    command = [ROOT / "scripts/install_cpu_torch", folder / "bin/python"]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    assert [info.stem.removeprefix("torch-") for info in folder.glob("lib/*/site-packages/torch-*")] == installed
    assert ("TORCH_INDEX_URL" in done.stderr) == bool(status)
