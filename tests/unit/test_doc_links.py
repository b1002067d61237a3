"""Checks that each relative link in the Markdown pages leads to a file and a heading that exist."""

import re
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from tests.support import ROOT

# Markdown files deeper in tasks/ and in tests/ are test material, and may have broken links on purpose.
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("tasks/*/README.md")])
MARKDOWN = MarkdownIt().enable("table")


def links_in(page):
    """Yields the target of each link and image."""
    for block in MARKDOWN.parse(page.read_text()):
        for token in block.children or []:
            if token.type == "link_open":
                yield token.attrs["href"]
            elif token.type == "image":
                yield token.attrs["src"]


def anchors_in(page):
    """Yields the anchor that GitHub gives each heading."""
    blocks = MARKDOWN.parse(page.read_text())
    for index, block in enumerate(blocks):
        if block.type == "heading_open":
            title = blocks[index + 1].content
            yield re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-")


def is_broken(link, page):
    url = urlsplit(link)
    if url.scheme:
        return False
    target = page.parent / unquote(url.path) if url.path else page
    if not target.exists():
        return True
    if url.fragment and target.suffix == ".md":
        return unquote(url.fragment) not in anchors_in(target)
    return False


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_relative_link_on_a_page_resolves(page):
    assert [link for link in links_in(page) if is_broken(link, page)] == []
