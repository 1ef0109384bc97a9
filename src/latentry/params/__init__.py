"""Typed params: their schema, and the checks that refuse bad ones before any work."""
