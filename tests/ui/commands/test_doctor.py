def test_doctor_names_each_fault(rig):
    rig.write(rig.home / "glasshound.cfg", "model = scripted\ntemprature = 1\n")
    healthy = rig.cli("doctor")
    assert healthy.returncode == 0 and "Did you mean temperature?" in healthy.stdout
    rig.write(rig.home / "extra_models.json", "{\n  broken: ,}")
    rig.write(rig.home / "allow_rules.txt", "nonsense")
    rig.write(rig.home / "hooks.json", '{"PreToolUsed": []}')
    sick = rig.cli("doctor")
    assert "hooks.json" not in healthy.stdout and "PreToolUsed" in sick.stdout
    assert sick.returncode == 1 and "extra_models.json, line 2" in sick.stdout and "allow_rules.txt:1" in sick.stdout
    assert not rig.model.requests
