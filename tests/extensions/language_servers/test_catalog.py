import json

import pytest

from glasshound.core.errors import GlasshoundError
from glasshound.extensions.language_servers.catalog import known_servers, servers_for


@pytest.fixture
def program(rig, monkeypatch):
    monkeypatch.setenv("PATH", f".:{rig.project.parent}/bin")
    rig.env["PATH"] = f"{rig.project.parent}/bin"
    return lambda path: rig.write(path, "#!/bin/sh\n").chmod(0o755)


def found(rig, name):
    return servers_for(rig.project / name, rig.project, known_servers())


def test_a_packages_own_server_and_environment_come_first(rig, program):
    program("../bin/ty")
    program("api/.venv/bin/pylsp")
    rig.write("api/.venv/pyvenv.cfg", "")
    own, shared = found(rig, "api/src/a.py")
    assert (own.entry.name, own.root, own.venv) == ("pylsp", rig.project / "api", rig.project / "api/.venv")
    assert (shared.entry.name, shared.venv) == ("ty", own.venv)
    assert [(one.entry.name, one.root, one.venv) for one in found(rig, "b.py")] == [("ty", rig.project, None)]


def test_a_program_that_the_model_could_edit_without_asking_is_no_server(rig, program, monkeypatch):
    program("bin/ty")
    program(".venv/bin/python")
    (rig.project / ".venv/bin/ty").symlink_to("../../bin/ty")
    monkeypatch.setenv("PATH", f"{rig.project}/bin:{rig.project}/env/bin")
    assert not found(rig, "a.py")
    program("env/bin/ty")
    rig.write("env/pyvenv.cfg", "")
    assert [one.program for one in found(rig, "a.py")] == [rig.project / "env/bin/ty"]


@pytest.mark.parametrize(("version", "names"), [("5.9.3", []), ("7.0.1", ["typescript"]), ("next", [])])
def test_tsc_is_a_server_from_typescript_7(rig, program, version, names):
    program("web/node_modules/.bin/tsc")
    rig.write("web/node_modules/typescript/package.json", json.dumps({"version": version}))
    assert [one.entry.name for one in found(rig, "web/src/a.tsx")] == names


def test_pyright_is_not_used_where_it_would_download_node(rig, program):
    program("../bin/pyright-langserver")
    assert not found(rig, "a.py")
    program("../bin/node")
    assert found(rig, "a.py")


def test_the_user_can_add_change_and_remove_servers(rig, program):
    for name in ("../bin/mine", "../bin/pylsp", ".venv/bin/ty", ".venv/bin/basedpyright-langserver"):
        program(name)
    own = {"mine": {"like": "ty", "command": ["mine"]}, "pylsp": {"env": {"A": "b"}}, "ty": None}
    rig.write(rig.home / "language_servers.json", json.dumps(own))
    servers = found(rig, "a.py")
    assert [one.entry.name for one in servers] == ["mine", "pylsp", "basedpyright"]
    assert servers[1].entry.env == {"A": "b"}


@pytest.mark.parametrize("entry", [{"command": "x"}, {"command": ["x"]}, {"like": ["ty"]}, {"like": "ty", "cmd": 1}, 5])
def test_a_wrong_entry_is_named(rig, entry):
    rig.write(rig.home / "language_servers.json", json.dumps({"mine": entry}))
    with pytest.raises(GlasshoundError, match=r"the entry mine in .*language_servers\.json is wrong"):
        known_servers()


@pytest.mark.slow
def test_doctor_says_what_was_found_and_what_is_missing(rig, program):
    program("api/.venv/bin/ty")
    rig.write("api/a.py", "")
    rig.write("main.go", "")
    report = rig.cli("doctor").stdout
    assert f"✓ Language server for .py in {rig.project}/api: ty, at {rig.project}/api/.venv/bin/ty" in report
    assert "! No language server for .go files. Install gopls" in report
    assert "glasshound trust" in report
    rig.cli("trust")
    assert "glasshound trust" not in rig.cli("doctor").stdout
