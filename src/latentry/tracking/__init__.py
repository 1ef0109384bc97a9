"""This package is all that uses MLflow: the store, runs, the registry, promotion and serving.

A module takes MLflow's names from `mlflow_environment`, or imports that first: it keeps MLflow off the network.
"""
