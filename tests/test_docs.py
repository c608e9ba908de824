"""The Python in the README and the manual runs, and their links lead somewhere."""

import re
from pathlib import Path

import pytest

import sdb_sampler as sdb
from sdb_sampler.samplers.budget import Budget

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def run_examples(page):
    names = {}
    for block in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL):
        exec(block, names)
    return names


def test_readme():
    images = run_examples("README.md")["images"]
    assert images.shape == (4, 3, 32, 32)
    assert images.std() > 0.3


def test_api():
    assert run_examples("docs/api.md")["results"].about["metric"] == "FD-random"


def test_the_sampler_in_the_architecture_page():
    assert len(run_examples("docs/architecture.md")["boot_and_jump"](sdb.VP(), Budget(sdb.VP(), 5))) == 5


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
