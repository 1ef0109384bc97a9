"""The mathematics: posteriors, priors, likelihoods, the objective and schedules."""
