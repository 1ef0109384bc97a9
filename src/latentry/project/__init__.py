"""A project: its paths, its templates, `init` and `upgrade`, and the fingerprints that DVC watches."""
