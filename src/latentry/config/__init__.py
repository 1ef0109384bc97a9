"""The sections of params.yaml, and the components that they name."""
