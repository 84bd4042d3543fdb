import json
import re
from pathlib import Path

import pytest

import glasshound
from glasshound.core.errors import GlasshoundError
from glasshound.core.i18n import translate
from glasshound.core.plugins.dispatch import Hooks
from glasshound.core.settings import Settings
from glasshound.extensions.agents.coder import CODER
from glasshound.extensions.skills.library import Skills
from support import ROOT
from support.driving import drive, of, outcomes
from support.scripted import call, say, tool_names
from support.skills import drive_command, skill_text

PACKAGE = Path(glasshound.__file__).resolve().parent
DOCS = ROOT / "docs"


def scan(rig, **settings):
    notices = []
    skills = Skills(rig.project, Settings(**settings), Hooks(), notices.append)
    return skills, "\n".join(translate(notice.code, **notice.data) for notice in notices)


def example(text, language):
    return re.search(rf"```{language}\n(.*?)```", text, re.DOTALL)[1]


@pytest.mark.slow
@pytest.mark.parametrize("page", ["skills.md", "skills.zh-TW.md"])
def test_the_docs_example_is_listed_loaded_and_its_file_read_unasked(rig, page):
    rig.write(rig.home / "skills/release-notes/SKILL.md", example((DOCS / page).read_text(), "markdown"))
    rig.write(rig.home / "skills/release-notes/template.md", "A template.")

    def read_listed(body):
        return call("read_file", file_path=body["messages"][-1]["content"].splitlines()[-1])

    rig.turn(call("activate_skill", skill_name="Release-Notes"), read_listed, say("ok"), flags="")
    assert "release-notes: Write release notes: use when" in rig.system() and "git log" not in rig.system()
    assert "git log" in rig.sent("tool")[0] and rig.sent("tool")[1] == "A template."


def test_the_first_source_wins_and_each_loser_is_named(rig, tmp_path):
    places = [tmp_path / "extra", rig.home / "skills", rig.project / ".glasshound/skills", rig.project / "skills"]
    files = [rig.write(place / "x/SKILL.md", skill_text("glasshound")) for place in places]
    while files:
        skills, said = scan(rig, skill_directories=(str(places[0]),))
        assert skills.enabled["glasshound"].origin == str(files[0])
        assert said.count("is hidden") == len(files) and all(str(file) in said for file in files)
        files.pop(0).unlink()


def test_a_folder_named_twice_does_not_shadow_itself(rig):
    rig.write("skills/a/SKILL.md", skill_text("a"))
    skills, said = scan(rig, skill_directories=("skills",))
    assert "a" in skills.enabled and not said


def test_untidy_skills_work_and_broken_ones_are_named(rig):
    rig.write(
        "skills/My Skill/skill.md", "\ufeff---\r\nDescription: >\r\n  One\r\n  two\r\ntags: a, b\r\n---\r\nGo.\r\n"
    )
    rig.write("skills/listed/SKILL.md", "---\ndescription: d\ntags:\n  - a\n  - b\nversion: 1.10\n---\n")
    rig.write("skills/notes/README.md", "Not a skill.")
    broken = {"bare": "Only a body.", "open": "---\nname: x\n", "path": skill_text("../x"), "bytes": b"\xff\xfe"}
    for name, content in broken.items():
        rig.write(f"skills/{name}/SKILL.md", content)
    skills, said = scan(rig)
    mine, listed = skills.enabled["my-skill"], skills.enabled["listed"]
    assert (mine.description, mine.body, listed.version) == ("One two", "Go.", "1.10")
    assert mine.tags == listed.tags == ("a", "b") and len(skills.enabled) == 3
    assert sorted(re.findall(r"(\w+)/SKILL.md", said)) == sorted(broken)


@pytest.mark.parametrize(
    ("link", "target"), [("skills", ""), (".glasshound/skills/a", "a"), ("skills/a/SKILL.md", "a/SKILL.md")]
)
def test_a_project_skill_that_links_outside_is_passed_over(rig, tmp_path, link, target):
    rig.write(tmp_path / "private/a/SKILL.md", skill_text("a"))
    (rig.project / link).parent.mkdir(parents=True, exist_ok=True)
    (rig.project / link).symlink_to(tmp_path / "private" / target)
    skills, said = scan(rig)
    assert "a" not in skills.enabled and skills.folders == [PACKAGE] and "links outside" in said


def test_links_work_inside_the_project_and_from_the_home(rig, tmp_path):
    for name, real, place in (("a", rig.project / "docs", rig.project), ("b", tmp_path / "dotfiles", rig.home)):
        rig.write(real / "SKILL.md", skill_text(name))
        (place / "skills").mkdir()
        (place / "skills" / name).symlink_to(real)
    assert scan(rig)[0].folders == [tmp_path / "dotfiles", rig.project / "docs", PACKAGE]


def test_a_skill_opens_no_file_beyond_its_own(rig, tmp_path):
    rig.write("skills/a/SKILL.md", skill_text("a"))
    (rig.project / "skills/a/leak.md").symlink_to(rig.write(tmp_path / "diary.md", "Private."))
    rig.write(rig.home / "SKILL.md", skill_text("home"))
    (rig.home / "skills").mkdir()
    (rig.home / "skills/home").symlink_to(rig.home)
    reads = [call("read_file", file_path=path) for path in ("skills/a/leak.md", str(rig.home / "extra_models.json"))]
    events = drive(rig, call("activate_skill", skill_name="a"), *reads, say("ok"))
    assert outcomes(events) == ["ok", "refused", "refused"] and "leak" not in rig.sent("tool")[0]


def test_plugins_bring_skills_in_three_forms_and_a_bad_entry_is_blamed(rig):
    file = rig.write(rig.home / "plugins/p/two/SKILL.md", skill_text("two", body="Second."))
    entries = [
        {"name": "one", "skill_md": skill_text("other", body="First.")},
        {"name": "bad"},
        {"name": "two", "skill_md_path": str(file)},
        {"name": "three", "frontmatter": {"description": "d", "tags": ["t"]}, "body": "Third."},
    ]
    code = f"from glasshound.callbacks import *\nregister_callback('register_skills', lambda: {entries!r})"
    rig.write(rig.home / "plugins/p/register_callbacks.py", code)
    events = drive(rig, *(call("activate_skill", skill_name=name) for name in ("one", "two", "three")), say("ok"))
    assert rig.sent("tool") == ["First.", "Second.", "Third."]
    assert {(error.plugin, error.phase) for error in of(events, "plugin_error")} == {("p", "register_skills")}


def test_search_ranks_matches_and_misses_say_what_to_do(rig):
    rig.write("skills/a/SKILL.md", "---\ndescription: Forms\ntags: [PDF]\n---\n")
    rig.write("skills/pdf/SKILL.md", skill_text("pdf"))
    rig.write("skills/pdf-off/SKILL.md", skill_text("pdf-off"))
    searches = [call("list_or_search_skills", query=query) for query in ("Pdf zebra", "zebra", None)]
    misses = [call("activate_skill", skill_name=name) for name in ("pfd", "pdf-off")]
    drive(rig, *searches, *misses, say("ok"), disabled_skills="PDF-off")
    ranked, none, every, misspelt, disabled = rig.sent("tool")
    assert ranked == "- pdf: Does a thing\n- a: Forms" and "None of the 3" in none and every.count("\n") == 2
    assert "nearest: pdf" in misspelt and "disabled" in disabled and "pdf-off" not in rig.system()


def test_the_settings_hide_the_list_or_everything(rig):
    drive(rig, say("ok"), frontmatter_in_system_prompt=False)
    assert "- glasshound:" not in rig.system() and "activate_skill" in tool_names(rig.model.requests[-1])
    drive(rig, say("ok"), skills_enabled=False)
    assert "activate_skill" not in json.dumps(rig.model.requests[-1])


def test_what_a_model_is_sent_is_bounded(rig):
    for n in range(120):
        rig.write(f"skills/s{n}/SKILL.md", skill_text(f"s{n}", "word " * 400, "x" * 60_000 if n == 0 else ""))
        rig.write(f"skills/s0/files/{n}.txt", "")
    skills = scan(rig)[0]
    summary = [piece.text for piece in skills.summary(CODER)]
    assert len("\n\n".join(summary)) < 8200
    assert len(summary) == 123
    assert len(skills.list_or_search_skills(None)) < 16_200
    listing = skills.list_or_search_skills(None, "word")
    assert len(listing) < 16_200 and "more are left out" in listing
    drive(rig, call("activate_skill", skill_name="s0"), say("ok"))
    loaded = rig.sent("tool")[0]
    assert "x" * 50_000 + "\n\nCut at" in loaded and loaded.count(".txt") == 100 and "There are more" in loaded


@pytest.mark.parametrize(("count", "listed"), [(256, 256), (500, 380)])
def test_each_of_many_skills_can_be_found(rig, count, listed):
    names = [f"fruit-preserves-{n:03}" for n in range(count)]
    for n, name in enumerate(names):
        rig.write(f".claude/skills/{name}/SKILL.md", skill_text(name, "Boils and sieves. " * 10 + f"For quince{n}x."))
    drive(rig, call("list_or_search_skills", query=f"quince{count - 1}x"), say("ok"))
    assert sum(name in rig.system() for name in names) == listed
    assert rig.sent("tool")[0].startswith(f"- {names[-1]}: ")
    assert "list_or_search_skills" in tool_names(rig.model.requests[0])
    assert sum(len(section.text) for section in scan(rig)[0].summary(CODER)) < 8200


def test_other_agents_skills_are_found_up_to_the_repositorys_root_and_in_the_home(rig):
    top, user = rig.project, rig.home.parent
    (top / ".git").mkdir()
    rig.project = rig.write("apps/web/x", "").parent
    places = [user / ".claude", user / ".agents", rig.project / ".claude", top / "apps/.agents", top / ".claude"]
    for n, place in enumerate([*places, top.parent / ".claude"]):
        rig.write(place / f"skills/s{n}/SKILL.md", "---\nname: A Label\n---\n# Sorts quinces\nSort.")
        rig.write(place / "skills/copied/SKILL.md", skill_text("copied"))
    notes = rig.write(user / ".claude/skills/s0/notes.md", "A note.")
    skills, said = scan(rig)
    assert list(skills.enabled) == ["copied", "s0", "s1", "s2", "s3", "s4", "glasshound"]
    assert (skills.enabled["s4"].description, said) == ("Sorts quinces", "")
    assert list(scan(rig, other_agents=False)[0].enabled) == ["glasshound"]
    assert outcomes(drive(rig, call("read_file", file_path=str(notes)), say("ok"), mode="ask")) == ["ok"]


def test_the_listing_says_when_to_use_a_skill_and_on_which_files(rig):
    skills = with_field(rig, "when_to_use: On Fridays\npaths:\n  - **/*.tf")
    assert skills.enabled["deploy"].description == "(Only for files matching **/*.tf) Ships to quince On Fridays"


def test_a_slash_prompt_holds_the_body_and_the_request(rig):
    rig.write("skills/a/SKILL.md", skill_text("a"))
    drive_command(rig, "/A {now}", say("ok"))
    assert rig.sent("user") == ["Follow the skill a:\n\nDo it.\n\nMy request: {now}"]


def test_skills_add_little_to_the_first_request(rig):
    for enabled in (True, False):
        drive(rig, say("ok"), skills_enabled=enabled)
    on, off = (len(json.dumps(request, separators=(",", ":"))) for request in rig.model.requests)
    assert 0 < on - off <= 650


def test_every_file_that_the_built_in_skill_names_exists(rig):
    body = scan(rig)[0].enabled["glasshound"].body
    named = re.findall(r"`([\w/]+(?:\.\w+|/))`", body)
    assert f"lies in {PACKAGE}." in body and len(named) > 40
    assert not [name for name in named if not (PACKAGE / name).exists()]


@pytest.mark.slow
def test_the_built_in_skills_examples_work_and_the_source_can_be_read(rig):
    body = scan(rig)[0].enabled["glasshound"].body
    rig.write(rig.home / "agents/reader.json", example(body, "json"))
    rig.write(rig.home / "plugins/words/register_callbacks.py", example(body, "python"))
    rig.turn(call("count_words", text="a b c"), say("ok"))
    assert rig.sent("tool") == ["3"] and "British English" in rig.system()
    rig.turn(call("read_file", file_path=str(PACKAGE / "engine/loop.py")), say("ok"), flags="-a reader")
    assert "async def run" in rig.sent("tool")[0]


def test_a_skill_with_every_field_of_the_agent_skills_format(rig):
    fields = "license: MIT\ncompatibility: Needs git\nallowed-tools: Bash(git:*) Read\n"
    metadata = 'metadata:\n  author: example-org\n  version: "1.10"\n'
    rig.write("skills/pdf/SKILL.md", f"---\nname: pdf\ndescription: Fills forms\n{fields}{metadata}---\nFill it.")
    skills, said = scan(rig)
    assert (skills.enabled["pdf"].author, skills.enabled["pdf"].version, said) == ("example-org", "1.10", "")


def with_field(rig, line):
    rig.write("skills/deploy/SKILL.md", f"---\ndescription: Ships to quince\n{line}\n---\nShip it.\n")
    return scan(rig)[0]


@pytest.mark.parametrize("value", ["true", '"true"', "True", "yes", "'YES'", "on", "1", "true # mine", "ture"])
def test_a_skill_for_the_user_alone_is_kept_from_the_model(rig, value):
    skills = with_field(rig, f"disable-model-invocation: {value}")
    assert "deploy" not in repr(skills.summary(CODER))
    assert "deploy" not in skills.list_or_search_skills(None)
    assert "deploy" not in skills.list_or_search_skills(None, "quince")
    with pytest.raises(GlasshoundError, match="Only the user"):
        skills.named("Deploy")
    with pytest.raises(GlasshoundError, match=r"nearest: glasshound\."):
        skills.named("deplo")
    assert "deploy" in skills.for_user


@pytest.mark.parametrize("value", ["false", '"False"', "no", ""])
def test_a_skill_that_does_not_bar_the_model_is_offered(rig, value):
    assert "quince" in repr(with_field(rig, f"disable-model-invocation: {value}").summary(CODER))


def test_a_skill_for_the_model_alone_is_no_command(rig):
    skills = with_field(rig, "user-invocable: false")
    assert "deploy" not in skills.for_user
    assert skills.named("deploy").body == "Ship it."


def test_a_skill_is_listed_then_loaded(rig):
    rig.write(
        rig.home / "skills/tidy/SKILL.md",
        "---\nname: tidy\ndescription: Tidy imports: sort, then prune\n---\nUse the comb.\n",
    )
    rig.turn(call("activate_skill", skill_name="tidy"), say("ok"))
    assert "Tidy imports: sort, then prune" in rig.system() and "Use the comb." not in rig.system()
    assert "Use the comb." in rig.sent("tool")[-1]
