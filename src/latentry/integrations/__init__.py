"""MLflow, Ray, Great Expectations and the diffusers export.

A module imports its library's `*_environment` module before the library itself: that keeps it off the network.
"""
