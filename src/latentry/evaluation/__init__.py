"""Bounds, diagnostics, protocols, model selection and the gate."""
