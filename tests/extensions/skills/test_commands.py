import asyncio
import itertools
import json
import os
import random
import stat
import struct
import subprocess
import zipfile

import pytest

from glasshound.core.errors import GlasshoundError
from glasshound.core.settings import load_settings
from glasshound.extensions.skills import install as installing
from support.rig import soon
from support.scripted import say
from support.skills import Site, skill_text, slash_skills, zipped
from support.terminal import ENTER, Terminal

A, B = skill_text("a"), skill_text("b")


@pytest.fixture
def site():
    with Site() as site:
        yield site
        site.shutdown()


def held(rig):
    top = rig.home / "skills"
    return sorted(str(path.relative_to(top)) for path in top.rglob("*") if not path.is_dir() or path.name[0] == ".")


def refused(rig, text, cause, *answers, **settings):
    before = held(rig)
    with pytest.raises(GlasshoundError, match=cause) as caught:
        slash_skills(rig, text, *answers, **settings)
    assert held(rig) == before
    return str(caught.value)


def member(name, mode):
    info = zipfile.ZipInfo(name)
    info.external_attr = mode << 16
    return info


def commit(folder):
    for arguments in (
        "init -q",
        "config core.compression 1",
        "add .",
        "-c user.name=t -c user.email=t@example.org commit -qm skills",
    ):
        subprocess.run(["git", *arguments.split()], cwd=folder, check=True)
    return folder.as_uri()


@pytest.mark.slow
def test_in_the_terminal_a_skill_is_installed_listed_and_run(rig):
    rig.write("from/SKILL.md", skill_text("tidy", "Sorts imports", "Use the comb."))
    rig.model.script[:] = [say("Combed.")]
    terminal = Terminal(rig, "-m", "scripted")
    terminal.see("›")
    terminal.do("/skills install from", "Installed: tidy.")
    terminal.enter("/skills")
    terminal.see("Pick skills from a catalog")
    terminal.type(ENTER)
    terminal.see("Sorts imports")
    terminal.do("/tidy app.py", "Combed.")
    assert "Use the comb." in rig.sent("user")[-1] and "app.py" in rig.sent("user")[-1]


def test_switches_are_saved(rig):
    rig.write("skills/a/SKILL.md", A)
    slash_skills(rig, "disable A, glasshound")
    assert "a | off" in slash_skills(rig, "list")
    slash_skills(rig, "", "enable", "a")
    slash_skills(rig, "frontmatter off")
    settings = load_settings()[0]
    assert settings.disabled_skills == ("glasshound",) and not settings.frontmatter_in_system_prompt
    refused(rig, "disable nothing", "no skill called")
    refused(rig, "frontmatter maybe", "cannot be")
    refused(rig, "dance", "install")
    refused(rig, "list", "Skills are off", skills_enabled=False)


def test_a_folder_is_copied_without_following_links(rig, tmp_path):
    private = rig.write(tmp_path / "private/SKILL.md", skill_text("private"))
    rig.write("my skills/a/SKILL.md", A)
    rig.write("my skills/a/bin/run.sh", "true").chmod(0o4777)
    for link, target in (("a/file", private), ("a/folder", private.parent), ("linked", private.parent)):
        (rig.project / "my skills" / link).symlink_to(target)
    os.mkfifo(rig.project / "my skills/a/pipe")
    assert "Left out (3)" in slash_skills(rig, 'install "my skills"')
    assert held(rig) == ["a/SKILL.md", "a/bin/run.sh"]
    assert (rig.home / "skills/a/bin/run.sh").stat().st_mode & 0o4122 == 0o100


def test_of_several_skills_the_user_picks_and_a_broken_one_is_named(rig):
    rig.write(
        "s.zip", zipped({"top\\a\\SKILL.md": A, "top/b/skill.md": B, "c/SKILL.md": "?", "__MACOSX/d/SKILL.md": A})
    )
    assert "s.zip: c/SKILL.md: a skill needs a description" in slash_skills(rig, "install s.zip", "b")
    assert held(rig) == ["b/skill.md"]
    slash_skills(rig, "install s.zip", "All 2", "Yes")
    assert held(rig) == ["a/SKILL.md", "b/skill.md"]


def test_nothing_is_replaced_or_removed_unasked(rig):
    rig.write(rig.home / "skills/other-folder/SKILL.md", A)
    rig.write("new/SKILL.md", A)
    assert "other-folder" in slash_skills(rig, "install new", "No") and held(rig) == ["other-folder/SKILL.md"]
    slash_skills(rig, "install new/SKILL.md", "Yes")
    slash_skills(rig, "remove a", "No")
    assert held(rig) == ["a/SKILL.md"]
    refused(rig, "remove ..", "not in your home")
    refused(rig, "remove glasshound", "/skills disable")
    slash_skills(rig, "remove", "a", "Yes")
    assert held(rig) == []


def test_removing_a_linked_skill_keeps_its_files(rig):
    file = rig.write("mine/SKILL.md", A)
    (rig.home / "skills").mkdir()
    (rig.home / "skills/a").symlink_to(file.parent)
    slash_skills(rig, "remove a", "Yes")
    assert file.exists() and not list((rig.home / "skills").iterdir())


def test_a_failure_half_way_puts_the_old_skill_back(rig):
    old = rig.write(rig.home / "skills/a/SKILL.md", skill_text("a", body="Old."))
    rig.write("new/SKILL.md", A)

    async def replace():
        async with installing.open_sources(["new"], rig.project) as offer:
            installing.install([offer.skills["a"]], [old.parent, rig.home / "skills/vanished"])

    with pytest.raises(GlasshoundError, match="Nothing was changed"):
        asyncio.run(replace())
    assert held(rig) == ["a/SKILL.md"] and "Old." in old.read_text()


@pytest.mark.parametrize("name", ["../out", "a/../../../out", "a\\..\\..\\out", "{tmp}/out", "C:/out"])
def test_an_archive_cannot_write_outside(rig, tmp_path, name):
    rig.write("s.zip", zipped({"a/SKILL.md": A, name.format(tmp=tmp_path): "x"}))
    refused(rig, "install s.zip", "outside its folder")
    assert not list(tmp_path.rglob("out"))


def test_an_archives_link_is_never_made(rig, tmp_path):
    link = member("a/link", stat.S_IFLNK | 0o777)
    rig.write("s.zip", zipped({"a/SKILL.md": A, link: str(tmp_path), "a/link/out": "x"}))
    assert "Left out (1): a/link" in slash_skills(rig, "install s.zip")
    assert not (tmp_path / "out").exists() and not (rig.home / "skills/a/link").is_symlink()


def test_an_archive_is_bounded_whatever_it_claims(rig):
    bomb = zipped({"SKILL.md": A, "zeros": bytes(100_000_001)})
    archives = {
        "100,000,000 bytes": bomb,
        "not a zip that can be read: Bad CRC": bomb.replace(struct.pack("<I", 100_000_001), struct.pack("<I", 10)),
        "5,000 files": zipped({"SKILL.md": A} | {str(n): "" for n in range(5000)}),
        "20 deep": zipped({"SKILL.md": A, "d/" * 2000 + "f": ""}),
        "other than deflate": zipped({"SKILL.md": A}, zipfile.ZIP_BZIP2),
        "not a zip": b"<html>",
        "no SKILL.md": zipped({"README.md": ""}),
        "cannot be a skill's name": zipped({"SKILL.md": skill_text("../../out")}),
    }
    for cause, content in archives.items():
        rig.write("s.zip", content)
        refused(rig, "install s.zip", cause)


def test_a_zip_url_is_followed_and_names_a_nameless_skill(rig, site):
    site.pages["/tidy.zip"] = (302, {"Location": "/blob"}, itertools.repeat(bytes(65536)))
    site.pages["/blob"] = zipped({"SKILL.md": "---\ndescription: d\n---\n"})
    slash_skills(rig, f"install {site.url}/tidy.zip?v=1.2")
    assert held(rig) == ["tidy/SKILL.md"]


def test_a_download_is_capped_and_its_failure_hides_the_password(rig, site):
    site.pages["/endless.zip"] = (200, {}, itertools.repeat(bytes(1 << 20)))
    site.pages["/loop.zip"] = (302, {"Location": "/loop.zip"}, [])
    refused(rig, f"install {site.url}/endless.zip", "larger than 50,000,000")
    refused(rig, f"install {site.url}/loop.zip", "redirects too often")
    site.pages["/ftp.zip"] = (302, {"Location": site.url.replace("http:", "ftp:")}, [])
    refused(rig, f"install {site.url}/ftp.zip", "redirects too often")
    assert "hunter2" not in refused(rig, f"install {site.url.replace('//', '//me:hunter2@')}/no.zip", "HTTP 404")


def test_a_catalog_is_browsed_and_installs_all_or_nothing(rig, site):
    entries = [{"name": name, "description": "d", "download_url": f"{name}.zip", "file_count": 1} for name in "abc"]
    catalog = {"version": "1", "base_url": f"{site.url}/files", "groups": [{"slug": "g", "skills": entries}]}
    site.pages["/catalog.json"] = json.dumps(catalog).encode("utf-8-sig")
    site.pages |= {"/files/a.zip": zipped({"a/SKILL.md": A}), "/files/b.zip": zipped({"SKILL.md": B})}
    url = f"{site.url}/catalog.json"
    refused(rig, "browse", "No catalog is set")
    refused(rig, f"browse {site.url}/files/a.zip", "not a catalog")
    refused(rig, f"browse {url}", "HTTP 404", "g/a,g/c")
    refused(rig, "install d", "nor in the catalog", skill_catalog=url)
    slash_skills(rig, f"install {url}", "g/a")
    slash_skills(rig, "install B", skill_catalog=url)
    assert held(rig) == ["a/SKILL.md", "b/SKILL.md"]


def test_a_catalog_cannot_name_a_local_file(rig, site):
    entry = {"name": "a", "download_url": rig.write("s.zip", zipped({"SKILL.md": A})).as_uri()}
    site.pages["/c.json"] = json.dumps({"groups": [{"skills": [entry]}]}).encode()
    refused(rig, f"browse {site.url}/c.json", "Cannot download", "a")


def test_a_repository_installs_and_runs_no_filter(rig, tmp_path, monkeypatch):
    rig.write("repo/skills/a/SKILL.md", A)
    rig.write("repo/skills/a/run.sh", "true").chmod(0o755)
    rig.write("repo/.gitattributes", "* filter=mark\n*.sh export-ignore\n")
    (rig.project / "repo/skills/a/link").symlink_to(tmp_path)
    url = commit(rig.project / "repo")
    config = rig.write("gitconfig", f'[filter "mark"]\nsmudge = touch {tmp_path}/ran\n')
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(config))
    slash_skills(rig, f"install {url}")
    assert held(rig) == ["a/SKILL.md", "a/run.sh"] and os.access(rig.home / "skills/a/run.sh", os.X_OK)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "url", ["ext::touch {}", "ssh://-oProxyCommand=touch {}/x", "-oProxyCommand=x@h:{}", "odd://{}", "--upload-pack={}"]
)
def test_a_git_url_is_only_an_address(rig, tmp_path, url):
    refused(rig, f"install {url.format(tmp_path / 'ran')}", "not a git URL|no folder or zip")
    assert not (tmp_path / "ran").exists()


def test_git_never_asks_for_a_password(rig, site, tmp_path, monkeypatch):
    site.pages["/repo/info/refs"] = (401, {"WWW-Authenticate": 'Basic realm="x"'}, [])
    asker = rig.write("ask", f"#!/bin/sh\ntouch {tmp_path}/ran\n")
    asker.chmod(0o755)
    config = rig.write("gitconfig", f"[core]\naskPass = {asker}\n[credential]\nhelper = {asker}\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(config))
    monkeypatch.setenv("GIT_ASKPASS", str(asker))
    refused(rig, f"install {site.url}/repo", "prompts disabled")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("path", ["/slow.zip", "/slow"])
def test_a_slow_source_leaves_the_loop_free_and_can_be_cancelled(rig, site, path):
    asked, over = [], []

    def stall():
        asked.append(True)
        yield b"" if soon(lambda: over) else b"too late"

    site.pages["/slow.zip"] = site.pages["/slow/info/refs"] = (200, {}, stall())

    async def cancel():
        task = asyncio.create_task(installing.open_sources([site.url + path], rig.project).__aenter__())
        while not (asked or task.done()):
            await asyncio.sleep(0.01)
        task.cancel()
        await asyncio.wait([task])
        return task.cancelled()

    assert asyncio.run(cancel())
    over.append(True)


@pytest.mark.slow
def test_a_repository_is_capped_too(rig):
    rig.write("repo/SKILL.md", A)
    rig.write("repo/zeros", bytes(100_000_001))
    refused(rig, f"install {commit(rig.project / 'repo')}", "100,000,000 bytes")
    rig.write("repo/zeros", random.Random(0).randbytes(50_100_000))
    refused(rig, f"install {commit(rig.project / 'repo')}", "larger than 50,000,000")


def test_with_no_name_all_skills_are_switched(rig):
    slash_skills(rig, "disable glasshound")
    assert "Skills are off" in slash_skills(rig, "disable")
    assert not load_settings()[0].skills_enabled
    assert "except: glasshound" in slash_skills(rig, "enable")
    assert "All skills are on" in slash_skills(rig, "enable")
    assert load_settings()[0].skills_enabled
    assert not load_settings()[0].disabled_skills


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "answers"),
    [("install {}", ["b"]), ("browse {}", ["b"]), ("install {}/tree/main/skills/b", [])],
)
def test_a_git_collection_with_no_catalog_is_browsed(rig, site, line, answers):
    rig.write("from/skills/a/SKILL.md", skill_text("a"))
    rig.write("from/skills/b/SKILL.md", "---\ndescription: d\nallowed-tools: Bash\n---\n")
    local, url = commit(rig.project / "from"), f"{site.url}/team/skills"
    subprocess.run(["git", "branch", "-M", "main"], cwd=rig.project / "from", check=True)
    rig.write(rig.home.parent / ".gitconfig", f'[url "{local}"]\ninsteadOf = {url}\n')
    assert "it gets allowed-tools: Bash" in slash_skills(rig, line.format(url), *answers)
    assert held(rig) == ["b/SKILL.md"]
