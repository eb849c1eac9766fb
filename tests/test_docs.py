import re

import pytest

from sagedock.images.context import package_folders
from support.containers import CHECKOUT

PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]
SOURCE_FOLDERS = ("cli", "docker/recipe", *package_folders())
# Passed between our own processes.
INTERNAL = {"SAGEDOCK_LEASE", "SAGEDOCK_SHIM_SOCKET"}


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text())
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"docs/([\w-]+\.md)", PAGES[0].read_text()))
    assert listed == {page.name for page in PAGES[1:]}


def test_the_settings_page_lists_exactly_our_variables():
    files = [path for name in SOURCE_FOLDERS for path in (CHECKOUT / name).rglob("*.py")]
    used = {name for path in files for name in re.findall(r'"(SAGEDOCK_\w+)"', path.read_text())}
    listed = set(re.findall(r"SAGEDOCK_\w+", (CHECKOUT / "docs/settings.md").read_text()))
    assert listed == used - INTERNAL
