"""`make recipes`: write this repository's copies of the recipes from the templates that `latentry init` uses."""

from pathlib import Path

from latentry.config.recipes import RECIPES
from latentry.project.init import pipeline_files

ROOT = Path(__file__).parents[1]

for recipe in RECIPES:
    folder = ROOT if recipe == "quickstart" else ROOT / "pipelines" / recipe
    (folder / "reports").mkdir(parents=True, exist_ok=True)
    for name, text in pipeline_files(recipe).items():
        if folder != ROOT or name not in (".gitignore", ".dvcignore"):  # the root's have more in them
            (folder / name).write_text(text, encoding="utf-8")
