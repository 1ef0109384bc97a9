"""The manual's links resolve, and its reference pages agree with the code."""

import json
import re
import runpy
import subprocess
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

import latentry
from latentry.config.recipes import RECIPES
from latentry.data.catalogue import CATALOGUE
from latentry.models.folder import FORMAT_VERSION
from latentry.project.graph import template_stages

ROOT = Path(__file__).parents[1]
MANUAL = sorted((ROOT / "docs").rglob("*.md"))
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("*/README.md"), *MANUAL]
PAGES = sorted(page for page in PAGES if not page.relative_to(ROOT).as_posix().startswith("."))


def text(page):
    return (ROOT / page).read_text(encoding="utf-8")


def tokens(page):
    return MarkdownIt().enable("table").parse(text(page))


def links(page):
    inline = [child for token in tokens(page) for child in token.children or ()]
    targets = [token.attrs.get("href") or token.attrs.get("src") for token in inline]
    return [link for link in [*targets, *re.findall(r'<img src="(.*?)"', text(page))] if link and "://" not in link]


def anchors(page):
    """As GitHub makes them from headings."""
    found = tokens(page)
    headings = [found[at + 1].content for at, token in enumerate(found) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def missing_from(page, names):
    return {name for name in names if f"`{name}`" not in text(f"docs/{page}")}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_and_anchors_resolve(page):
    for link in links(page):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_links_to_every_page():
    assert set(MANUAL) - {ROOT / link.partition("#")[0] for link in links("README.md")} == set()


def test_the_manual_is_short():
    assert len(MANUAL) <= 18
    assert sum(len(text(page).split()) for page in MANUAL) <= 25_000


def test_every_image_of_the_manual_is_shown():
    shown = {(page.parent / link).resolve() for page in PAGES for link in links(page)}
    assert set((ROOT / "docs/images").iterdir()) - shown == set()


def test_the_make_targets_and_benchmarks_that_pages_name_exist():
    targets = set(re.search(r"(?m)^\.PHONY: (.*)", text("Makefile"))[1].split())
    listed = subprocess.run(["make", "-s", "benchmark"], cwd=ROOT, capture_output=True, text=True, check=True).stdout
    benchmarks = {line.split()[0] for line in listed.splitlines()[1:]}
    assert "soak" in benchmarks and "common" not in benchmarks
    for page in [ROOT / "README.md", *MANUAL]:
        assert set(re.findall(r"(?m)(?:`|^)make ([a-z][\w-]*)", text(page))) <= targets, page
        assert set(re.findall(r"\bNAME=(\w+)", text(page))) <= benchmarks, page


def test_the_generated_pages_are_current():
    for path, wanted in runpy.run_path(str(ROOT / "scripts/refresh_reference.py"))["pages"]().items():
        assert text(path) == wanted, "Run `make reference`."


def test_every_stage_recipe_and_data_set_is_described():
    assert not missing_from("reference/files.md", template_stages())
    assert not missing_from("get-started.md", RECIPES)
    assert not missing_from("reference/images.md", CATALOGUE)


def test_every_metric_and_every_key_of_a_saved_model_is_described(digits, tmp_path):
    toy = {"model.network": "mlp", "train.max_steps": 2, "objective.losses": {}}
    vae = latentry.fit(digits[:80, :, 8:20, 8:20], params=toy)
    vae.save(tmp_path)
    assert not missing_from("reference/files.md", [path.name for path in tmp_path.iterdir()])
    assert not missing_from("reference/files.md", json.loads(text(tmp_path / "config.json")))
    assert f"writes format {FORMAT_VERSION}," in text("docs/reference/files.md")

    keys = set(latentry.evaluate(vae, digits[-4:, :, 8:20, 8:20], {"evaluate.nll_samples": 2}))
    for results in ROOT.glob("pipelines/*/reports/metrics.json"):
        keys |= {*(found := json.loads(text(results))), *found["test"]}
    assert not missing_from("reference/files.md", {re.sub(r".*_stderr", "..._stderr", key) for key in keys})
