"""The package as a user gets it: in an empty virtual environment, far from the checkout."""

import subprocess
import sys
import venv
from urllib.parse import urljoin
from urllib.request import ProxyHandler, build_opener

import pytest

from support import ROOT
from support.scripted import call, say


def wheel(folder):
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, ROOT], check=True, capture_output=True)
    return next(folder.glob("*.whl"))


def git_url(folder):
    return f"git+{ROOT.as_uri()}"


@pytest.mark.install
@pytest.mark.parametrize("source", [wheel, git_url])
def test_a_base_install_runs_a_turn_and_serves_the_page(rig, tmp_path, source):
    venv.create(tmp_path / "venv", with_pip=True)
    subprocess.run([tmp_path / "venv/bin/pip", "install", "--quiet", "--no-compile", source(tmp_path)], check=True)
    rig.command, rig.env["PATH"] = str(tmp_path / "venv/bin/glasshound"), "/usr/bin:/bin"
    (package,) = (tmp_path / "venv").glob("lib/*/site-packages/glasshound")
    assert (package / "py.typed").exists() and not (package.parent / "torch").exists()

    rig.write("notes.txt", "quince\n")
    rig.turn(call("grep", search_string="qu"), say("Found it."), prompt="Find the fruit.")
    assert "quince" in rig.sent("tool")[0]

    for model, extra in (("smollm2", "local"), ("anthropic:any", "providers")):
        refused = rig.cli("-p", "Hi", "-m", model)
        assert refused.returncode == 1 and refused.stderr.count("\n") == 1 and f".[{extra}]" in refused.stderr

    rig.write(rig.home / "keys.json", '{"OPENAI_API_KEY": null}')  # saved while there was a keyring
    assert sys.platform != "linux" or ".[keyring]" in rig.cli("-p", "Hi", "-m", "openai:any").stderr

    url = rig.start("web", "--port", "0", "--no-open").stdout.readline().strip()
    browser = build_opener(ProxyHandler({}))
    assert "Find the fruit." in browser.open(url).read().decode()
    static = ROOT / "src/glasshound/ui/web/static"
    for asset in static.rglob("*.*"):
        assert browser.open(urljoin(url, f"/static/{asset.relative_to(static)}")).status == 200
    assert rig.cli("guide", "guide").returncode == 0 and (rig.project / "guide/zh/index.html").exists()
