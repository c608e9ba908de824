"""The Python in the README and the manual runs, and their links lead somewhere."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sdb_benchmarks as bench
from tests.helpers import bag, pixels_of, run, save, sketch, write_pairs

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


def test_the_page_on_extending(monkeypatch):
    text = (ROOT / "docs/extending.md").read_text(encoding="utf-8")
    for name, code in re.findall(r"```python\n# (\w+\.py)\n(.*?)```", text, re.DOTALL):
        assert len(code.splitlines()) < 40
        Path(name).write_text(code, encoding="utf-8")
    monkeypatch.syspath_prepend(Path.cwd())
    write_pairs("pairs", 4, 32)
    for index in range(4):
        save(f"gan_pictures/{index}.png", bag(index, (32, 32)))

    for block in re.findall(r"```sh\n(.*?)```", text, re.DOTALL):
        for line in block.replace("\\\n", "").splitlines():
            run(line)
    run_examples("docs/extending.md")

    table = pd.read_csv("runs/mine/table2.csv")
    assert table.sampler.tolist() == ["corrected", "corrected", "dbim", "gan"]
    assert table["NFE 1"][3] < 0.01 < table["NFE 9"].min()
    assert len(bench.Results.load("runs/latent").rows) == 6
    assert 1 < np.abs(pixels_of("latent_samples/0_AB.png").astype(int) - sketch(0, (32, 32))).mean() < 13


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
