"""The search: what to try, the history of trials, and Ray Tune."""
