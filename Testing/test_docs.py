"""The manual against the project: its links, the files that it names, the Python reference and the version."""

import re
from pathlib import Path

import pytest
import yaml

import cictm
import make_api_reference

PROJECT = Path(__file__).parents[1]
PAGES = [PROJECT / "README.md", PROJECT / "Resources/Weights/MODEL_CARD.md", *sorted(PROJECT.glob("docs/*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text(encoding="utf-8")):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_every_python_file_that_the_manual_names_exists():
    files = [
        path.as_posix() for folder in ("CICTM*", "Testing", "Resources") for path in PROJECT.glob(f"{folder}/**/*.py")
    ]
    named = {name for page in PAGES for name in re.findall(r"`([\w/]+\.py)\b", page.read_text(encoding="utf-8"))}
    assert {name for name in named if not any(file.endswith(f"/{name}") for file in files)} == set()


def test_the_python_reference_is_that_of_the_docstrings():
    assert make_api_reference.PAGE.read_text(encoding="utf-8") == make_api_reference.reference()


def test_the_citation_and_the_changelog_have_this_version():
    assert yaml.safe_load((PROJECT / "CITATION.cff").read_bytes())["version"] == cictm.__version__
    assert f"\n## {cictm.__version__}\n" in (PROJECT / "CHANGELOG.md").read_text(encoding="utf-8")
