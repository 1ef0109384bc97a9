"""Rewrite the manual's images of MLflow's UI. It runs a quickstart three times, in a folder to keep if one is given."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import requests
from PIL import Image
from playwright.sync_api import Page, sync_playwright

IMAGES = Path(__file__).parents[1] / "docs/images"
RUNS = ((), ("tune.trials=0", "train.epochs=5"), ("model.width=16",))  # the changes that each adds
PORT = 5731
WIDTH = 1280
# MLflow's settings for someone who has been here before.
SETTINGS = {
    "mlflow.workflowType_v1": '"machine_learning"',
    "mlflow.assistant.fab.autoOpenedOnFirstLoad_v1": "true",
}


def make_project(folder: Path) -> None:
    subprocess.run(["latentry", "init", folder], check=True)
    subprocess.run(["git", "config", "user.name", "you"], cwd=folder, check=True)
    for changes in RUNS:
        subprocess.run(["dvc", "exp", "run", *(f"--set-param={change}" for change in changes)], cwd=folder, check=True)


def save(page: Page, name: str, height: int) -> None:
    page.set_viewport_size({"width": WIDTH, "height": height})
    page.mouse.move(0, 0)
    page.wait_for_timeout(3000)
    page.screenshot(path=(path := IMAGES / f"mlflow-{name}.png"))
    Image.open(path).convert("RGB").quantize(128, Image.Quantize.FASTOCTREE).save(path, optimize=True)


def take(page: Page, address: str) -> None:
    page.goto(address)
    page.get_by_text("final:").first.wait_for()
    save(page, "runs", 560)

    page.get_by_role("button", name="Trained models").click()
    page.get_by_text("Search trials").click()
    page.get_by_text("trial 0").first.wait_for()
    save(page, "trials", 740)

    server = address.partition("/#")[0]
    (model,) = requests.get(f"{server}/api/2.0/mlflow/registered-models/search", timeout=60).json()["registered_models"]
    champion = next(alias["version"] for alias in model["aliases"] if alias["alias"] == "champion")
    page.goto(f"{server}/#/models/{model['name']}/versions/{champion}")
    page.get_by_text("Load it").wait_for()
    save(page, "champion", 1280)


def main(project: Path) -> None:
    if not project.exists():
        make_project(project)
    IMAGES.mkdir(exist_ok=True)
    with subprocess.Popen(
        ["latentry", "ui", "--port", str(PORT)], cwd=project, stdout=subprocess.PIPE, text=True
    ) as ui:
        try:
            address = next(line.strip() for line in ui.stdout or () if re.match("http://", line))
            with sync_playwright() as playwright:
                browser = playwright.chromium.launch(
                    executable_path=os.environ.get("CHROMIUM") or shutil.which("chromium")
                )
                page = browser.new_page(viewport={"width": WIDTH, "height": 800})
                page.set_default_timeout(120_000)
                page.add_init_script(f"Object.assign(localStorage, {SETTINGS})")
                take(page, address)
        finally:
            ui.terminate()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]) if sys.argv[1:] else Path(scratch, "quickstart"))
