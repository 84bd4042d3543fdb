"""HTML on stdin, Markdown on stdout. A separate program, as a complex page can take minutes and must be killable."""

import signal
import sys
from contextlib import suppress
from urllib.parse import urljoin

from bs4 import BeautifulSoup
from markdownify import MarkdownConverter

_INVISIBLE = ["script", "style", "template", "svg", "iframe", "select", "title"]
# HTML lets these start tags end an open element, which Python's parser does not know.
_ENDS = {
    **dict.fromkeys(("p", "ul", "ol", "pre", "table", "div", "h1", "h2", "h3", "h4", "h5", "h6"), ("p",)),
    **dict.fromkeys(("dt", "dd"), ("p", "dt", "dd")),
    **dict.fromkeys(("td", "th"), ("p", "td", "th")),
    "li": ("p", "li"),
    "tr": ("p", "td", "th", "tr"),
    "tbody": ("p", "td", "th", "tr", "thead"),
}


def markdown_of(html: str, url: str) -> str:
    soup = BeautifulSoup(html, "html.parser")
    title = " ".join(soup.title.get_text().split()) if soup.title else ""
    for tag in soup.find_all(list(_ENDS)):  # end the elements that were left open
        while (parent := tag.parent) and parent.name in _ENDS[tag.name]:
            parent.insert_after(tag, *tag.next_siblings)
    for tag in soup.find_all(_INVISIBLE):
        tag.extract()
    for button in soup.select("pre button"):  # its "Copy" would pass for code
        button.extract()
    _resolve_links(soup, url)
    converter = MarkdownConverter(
        heading_style="atx", bullets="-", escape_asterisks=False, escape_underscores=False, table_infer_header=True
    )
    content = soup.select_one("main:not([hidden]), [role=main]")
    content = content if content and content.get_text(strip=True) else soup
    try:
        text = converter.convert_soup(content).strip()
    except RecursionError:
        text = content.get_text("\n", strip=True)
    return f"{title}\n\n{text}".strip()


def _resolve_links(soup: BeautifulSoup, url: str) -> None:
    """Keep only links that can be fetched: an inline picture would fill the page with base64."""
    if base := soup.select_one("base[href]"):
        url = _absolute(url, base["href"]) or url
    for name, attribute in (("a", "href"), ("img", "src"), ("video", "src"), ("video", "poster"), ("source", "src")):
        for tag in soup.select(f"{name}[{attribute}]"):
            tag[attribute] = _absolute(url, tag[attribute])
            del tag["title"]


def _absolute(base: str, link: object) -> str:
    with suppress(ValueError):
        if not (typed := str(link).strip()).startswith("#"):
            whole = urljoin(base, typed).replace(" ", "%20")
            return whole if whole.startswith(("http:", "https:", "mailto:")) else ""
    return ""


if __name__ == "__main__":
    signal.alarm(int(sys.argv[2]))  # ends it even if Glasshound is gone
    sys.stdout.buffer.write(markdown_of(sys.stdin.buffer.read().decode(), sys.argv[1]).encode(errors="replace"))
