"""The mathematics: posterior, likelihoods, objective, schedules and estimators."""
