"""The ignore rules that keep a user's images out of git, and their files out of DVC's reach."""

from pathlib import Path

from latentry.project.graph import template

RULES = {"reports/.gitignore": "reports-gitignore", ".dvcignore": "dvcignore"}


def with_rules(text: str, name: str) -> str:
    """The first line of latentry's rules marks them, so a user's edits of the others stay."""
    rules = template(RULES[name])
    return text if rules.splitlines()[0] in text else text + "\n" * bool(text) + rules


def add_missing_rules() -> None:
    """For a project that was made before these rules."""
    for name in RULES:
        text = Path(name).read_text(encoding="utf-8", errors="replace") if Path(name).exists() else ""
        if added := with_rules(text, name).removeprefix(text):
            Path(name).parent.mkdir(exist_ok=True)
            with Path(name).open("a", encoding="utf-8") as file:
                file.write(added)
            print(f"Added latentry's rules to {name}. Commit it.")
