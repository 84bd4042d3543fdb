"""Skills on other machines: a catalog, and git repositories."""

import asyncio
import os
import re
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urljoin

import msgspec
from msgspec import Struct

from glasshound.core.errors import GlasshoundError
from glasshound.core.git import Git
from glasshound.core.secrets import Secrets
from glasshound.tools.shell.process import Process

MAX_CATALOG_BYTES, MAX_ARCHIVE_BYTES = 5_000_000, 50_000_000
MAX_SECONDS, MAX_REDIRECTS = 120, 9
# Rejects a host or user that starts with a hyphen, which ssh would read as an option, and `helper::address`.
_GIT_URL = re.compile(r"(?:(?:https?|ssh|git)://(?:\w[^\s/@]*@)?[\w\[]|file:///|\w[\w.-]*@\w[\w.-]*:[\w~/])[^\0-\x1f]*")
# The address of a folder's page on GitHub or GitLab: the repository, the branch and the path.
_FOLDER_PAGE = re.compile(r"(https?://[^/]+/[^/]+/.+?)(?:/-)?/(?:tree|blob)/([^/?#]+)(/[^?#]*)?(?:[?#].*)?")


class CatalogEntry(Struct):
    name: str
    download_url: str
    description: str | None = None
    group: str = ""


class _Group(Struct):
    skills: list[CatalogEntry]
    slug: str = ""


class _Catalog(Struct):
    groups: list[_Group]
    base_url: str | None = None


def without_login(text: str) -> str:
    return re.sub(r"://[^\s/]*@", "://", text)


async def download(url: str, limit: int = MAX_ARCHIVE_BYTES) -> bytes:
    import httpx2  # most sessions download no skill

    from glasshound.tools.web.download import bounded_get

    source = without_login(url)

    async def refuse_downgrade(origin: httpx2.URL, target: httpx2.URL) -> None:
        if target.scheme not in ("https", origin.scheme):
            raise GlasshoundError("skills.bad_redirect", source=source)

    try:
        # No compression, since a small response could expand far past the limit.
        client = await asyncio.to_thread(httpx2.AsyncClient, timeout=30, headers={"Accept-Encoding": "identity"})
        async with client:
            result = await bounded_get(
                client,
                url,
                max_bytes=limit,
                seconds=MAX_SECONDS,
                max_redirects=MAX_REDIRECTS,
                check_redirect=refuse_downgrade,
                wants_body=lambda response: response.is_success,
            )
    except (TimeoutError, httpx2.TimeoutException) as error:
        raise GlasshoundError("skills.too_slow", source=source) from error
    except httpx2.TooManyRedirects as error:
        raise GlasshoundError("skills.bad_redirect", source=source) from error
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError, OSError) as error:
        raise GlasshoundError("skills.cannot_fetch", source=source, cause=without_login(str(error))) from error
    if result.body is None:
        raise GlasshoundError("skills.cannot_fetch", source=source, cause=f"HTTP {result.response.status_code}")
    if result.cut:
        raise GlasshoundError("skills.download_too_big", source=source, limit=limit)
    return result.body


async def read_catalog(url: str) -> list[CatalogEntry]:
    content = await download(url, MAX_CATALOG_BYTES)
    try:
        catalog = msgspec.json.decode(content.decode("utf-8-sig"), type=_Catalog)
        base = urljoin(url, catalog.base_url.rstrip("/") + "/") if catalog.base_url else url
        return [
            CatalogEntry(entry.name, urljoin(base, entry.download_url), entry.description, group.slug)
            for group in catalog.groups
            for entry in group.skills
        ]
    except (ValueError, RecursionError) as error:
        raise GlasshoundError("skills.bad_catalog", source=without_login(url), cause=error) from error


async def zip_of_repository(url: str, scratch: Path) -> Path:
    """Nothing is checked out, so that a repository's files get the same checks as any archive's."""
    if not _GIT_URL.fullmatch(url):
        raise GlasshoundError("skills.bad_git_url", source=without_login(url))
    clone, archive = scratch / "clone", scratch / "export" / "files.zip"
    options, tree = ["--quiet", "--bare", "--depth=1", "--template="], "HEAD"
    if page := _FOLDER_PAGE.fullmatch(url):
        url, tree = page[1], f"HEAD:{unquote(page[3] or '').removesuffix('SKILL.md').strip('/')}"
        options.append(f"--branch={unquote(page[2])}")
    await _git(url, clone, "clone", *options, "--", url, str(clone))
    (clone / "info").mkdir(exist_ok=True)
    # This outranks the repository's own attributes, which could name a filter to run.
    (clone / "info/attributes").write_text("* -filter -export-ignore -export-subst\n")
    archive.parent.mkdir()
    await _git(url, archive.parent, "archive", "--format=zip", f"--output={archive}", tree, git_dir=clone)
    return archive


async def _git(url: str, watched: Path, *arguments: str, git_dir: Path | None = None) -> None:
    source, output, deadline = without_login(url), bytearray(), time.monotonic() + MAX_SECONDS
    inherited = {**Secrets().safe_environment(), "GIT_ALLOW_PROTOCOL": "https:http:ssh:git:file"}
    git = Git(watched.parent, git_dir=git_dir, network=True, environment=inherited)
    (program, *words), environment = git.command(*arguments)

    def keep_tail(chunk: bytes) -> None:
        output[:] = (output + chunk)[-500:]

    process = Process([program, "-c", "credential.helper=", *words], git.folder, environment, keep_tail)
    try:
        while True:
            status = await process.wait(0.1)
            if _size(watched) > MAX_ARCHIVE_BYTES:
                raise GlasshoundError("skills.download_too_big", source=source, limit=MAX_ARCHIVE_BYTES)
            if status is not None:
                break
            if time.monotonic() > deadline:
                raise GlasshoundError("skills.too_slow", source=source)
    finally:
        await process.stop()
    if status:
        cause = without_login(" ".join(output.decode(errors="replace").split())).rstrip(".")
        raise GlasshoundError("skills.git_failed", source=source, cause=cause)


def _size(folder: Path) -> int:
    size = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):  # git renames its files as it goes
                size += Path(parent, name).lstat().st_size
    return size
