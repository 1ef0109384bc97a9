"""Make, upgrade and run a project: its paths, its templates, and the fingerprints that DVC watches."""
