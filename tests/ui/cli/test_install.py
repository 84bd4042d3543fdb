"""The package as a user gets it: in an empty virtual environment, far from the checkout."""

import json
import subprocess
import sys
import venv
from urllib.parse import urljoin
from urllib.request import ProxyHandler, build_opener

import pytest

from glasshound.models.providers import PROVIDERS
from support import ROOT
from support.providers import KEY, Anthropic, Chat, Gemini, Responses, Said
from support.scripted import call, say

BIG_PROVIDERS = {
    Anthropic: ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"),
    Responses: ("OPENAI_API_KEY", "OPENAI_BASE_URL"),
    Gemini: ("GOOGLE_API_KEY", "GOOGLE_GEMINI_BASE_URL"),
    Chat: ("OPENROUTER_API_KEY", None),
}


def wheel(folder):
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, ROOT], check=True, capture_output=True)
    return next(folder.glob("*.whl"))


def git_url(folder):
    return f"git+{ROOT.as_uri()}"


def reply_with_only_a_key(rig, mock, key_name, url_name):
    """Run a turn with a call, and choose no model."""
    routed = {f"openrouter:{PROVIDERS['openrouter'].default_model}": {"custom_endpoint": {"url": mock.url}}}
    rig.write(rig.home / "extra_models.json", json.dumps(routed))  # OpenRouter has no variable for its URL
    mock.script = [Said(calls=[("list_files", {})]), Said("Found it.")]
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(rig.env, key_name, KEY)
        if url_name:
            patch.setitem(rig.env, url_name, mock.url)
        done = rig.cli("-p", "Find the fruit.")
    assert key_name in done.stderr
    return done.stdout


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

    refused = rig.cli("-p", "Hi", "-m", "smollm2")
    assert refused.returncode == 1 and refused.stderr.count("\n") == 1 and ".[local]" in refused.stderr

    assert not any((package.parent / sdk).exists() for sdk in ("anthropic", "openai"))
    subprocess.run([tmp_path / "venv/bin/python", "-c", "import keyring, mcp"], check=True)
    for kind, (key_name, url_name) in BIG_PROVIDERS.items():
        with kind() as mock:
            assert reply_with_only_a_key(rig, mock, key_name, url_name) == "Found it.\n"

    url = rig.start("web", "--port", "0", "--no-open").stdout.readline().strip()
    browser = build_opener(ProxyHandler({}))
    assert "New session" in browser.open(url).read().decode()
    assert "Find the fruit." in browser.open(url.replace("/?", "/sessions?")).read().decode()
    static = ROOT / "src/glasshound/ui/web/static"
    for asset in static.rglob("*.*"):
        assert browser.open(urljoin(url, f"/static/{asset.relative_to(static)}")).status == 200
    assert rig.cli("guide", "guide").returncode == 0 and (rig.project / "guide/zh/index.html").exists()
