"""Whether this is CI's run for a pull request, whose changes nobody has accepted yet."""

import os

EVENTS = ("pull_request", "pull_request_target", "merge_group")


def in_pull_request() -> bool:
    """On GitHub Actions or GitLab CI. Elsewhere, CI sets LATENTRY_PULL_REQUEST."""
    named = os.environ.get("LATENTRY_PULL_REQUEST") or os.environ.get("CI_MERGE_REQUEST_IID")
    return bool(named) or os.environ.get("GITHUB_EVENT_NAME") in EVENTS
