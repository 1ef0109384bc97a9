"""This package is all that uses MLflow: the store, runs, the registry, promotion and serving.

A module imports `mlflow_environment` before MLflow itself: that keeps it off the network.
"""
