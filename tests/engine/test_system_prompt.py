from support.driving import drive, of


def test_rules_run_from_the_user_through_the_root_to_the_folder(rig):
    rig.write(rig.home / "AGENTS.md", "\ufeffOf the user.\r\n")
    rig.write("../.git/HEAD", "")
    rig.write("../CLAUDE.md", "Of the root.")
    rig.write("AGENTS.md", "Shadowed.")
    rig.write(".glasshound/AGENTS.md", "Of the folder.")
    (instructions,) = of(drive(rig), "instructions")
    assert "Of the user.\n\nOf the root.\n\nOf the folder." in rig.system()
    assert [piece.source.partition(":")[0] for piece in instructions.system] == [
        "agent",
        "plugin",
        "identity",
        *["rules"] * 3,
        "skills",
        "skill",
    ]


def test_instructions_are_stored_again_only_with_the_cause_of_a_change(rig):
    rules = rig.write("AGENTS.md", "Use tabs.")
    session = drive(rig)[0].session
    assert not of(drive(rig, resume=session), "instructions")
    rules.write_text("Use spaces.")
    assert of(drive(rig, resume=session), "instructions")[0].changed == (f"rules:{rules}",)


def test_rules_that_link_out_of_the_project_are_not_sent(rig):
    (rig.project / "AGENTS.md").symlink_to(rig.write("../private.md", "The vault code."))
    assert "AGENTS.md" in of(drive(rig), "notice")[0].worded("en") and "vault" not in rig.system()


def test_the_rules_file_may_be_named_in_another_case(rig):
    rig.write("Agents.md", "Use tabs.")
    rig.turn()
    assert "Use tabs." in rig.system()
