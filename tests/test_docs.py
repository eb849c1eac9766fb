import re
import subprocess
import sys

import pytest

from support.containers import CHECKOUT

# MkDocs checks the pages under docs/.
PAGES = [*CHECKOUT.glob("*.md"), *CHECKOUT.glob("examples/**/README.md")]


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: str(page.relative_to(CHECKOUT)))
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text())
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_manual_builds_as_a_site(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    subprocess.run(command, cwd=CHECKOUT, check=True)
    assert "<table>" in (tmp_path / "reference/settings/index.html").read_text()


def test_the_index_leads_to_every_page():
    docs = CHECKOUT / "docs"
    linked = set(re.findall(r"\]\(([\w/-]+\.md)\)", (docs / "index.md").read_text()))
    assert linked | {"index.md"} == {str(page.relative_to(docs)) for page in docs.rglob("*.md")}
