import re

import pytest

from latentry.project.paths import PACKAGE


@pytest.mark.parametrize(
    ("library", "settings"),
    [
        ("ray", "import ray_environment"),
        ("mlflow", "import mlflow_environment"),
        ("great_expectations", 'os.environ["GX_ANALYTICS_ENABLED"] = "false"'),
    ],
)
def test_a_library_is_imported_only_after_the_settings_that_keep_it_off_the_network(library, settings):
    exempt = ("serving.py", f"{library}_environment.py")  # MLflow itself imports the first
    texts = {path: path.read_text(encoding="utf-8") for path in PACKAGE.rglob("*.py") if path.name not in exempt}
    found = {path: re.search(rf"^\s*(import|from) {library}\b", text, re.MULTILINE) for path, text in texts.items()}
    before = {path: texts[path][: match.start()] for path, match in found.items() if match}
    assert before
    assert [path.name for path, text in before.items() if settings not in text] == []
