import gc
import os
import signal
import sys
from pathlib import Path

import pytest

from support.rig import Rig
from support.startup import unknown_codes

pytest_plugins = ["support.suites", "support.checkpoint_fixtures", "support.model_servers"]
unknown_codes.watch()


def pytest_configure():
    # A run in the background starts with SIGINT ignored, and the processes that tests interrupt would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    gc.set_threshold(50_000)
    # Each test gets another home folder, but downloaded models and browsers stay where they are.
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    browsers = Path.home() / "Library/Caches" if sys.platform == "darwin" else cache
    os.environ.setdefault("HF_HOME", str(cache / "huggingface"))
    os.environ.setdefault("PLAYWRIGHT_BROWSERS_PATH", str(browsers / "ms-playwright"))


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk through torch, transformers and three SDKs


@pytest.fixture(autouse=True)
def scratch_home(tmp_path, monkeypatch):
    """Code under test in this process gets the rig's home, and nothing of the developer's."""
    monkeypatch.setenv("GLASSHOUND_HOME", str(tmp_path / "user" / ".glasshound"))
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "XDG_CONFIG_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("LC_ALL", "C.UTF-8")
    monkeypatch.setenv("PYTHON_KEYRING_BACKEND", "keyring.backends.fail.Keyring")
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")  # never the developer's own engine
    for name in [name for name in os.environ if name.endswith(("_API_KEY", "_AUTH_TOKEN"))]:
        monkeypatch.delenv(name)


@pytest.fixture(scope="session", autouse=True)
def unknown_codes_log(tmp_path_factory):
    """One log for the session, as a server that a wider fixture starts outlives a test."""
    log = tmp_path_factory.mktemp("codes") / "unknown"
    log.touch()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(unknown_codes.LOG_VARIABLE, str(log))
        yield log


@pytest.fixture(autouse=True)
def expected_unknown_codes(unknown_codes_log):
    """A message code with no text fails the test that meets it, in any process. A test that wants one adds it here."""
    expected = set()
    yield expected
    met = set(unknown_codes_log.read_text("utf-8").split())
    unknown_codes_log.write_text("")
    assert met == expected, "these message codes are not in core/locales"


@pytest.fixture
def rig(tmp_path):
    rig = Rig(tmp_path)
    yield rig
    rig.close()
