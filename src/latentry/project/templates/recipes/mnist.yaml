data.source: mnist
train.epochs: 50
model.latent_size: [24, 32]
objective.beta: [1.0, 0.9]
objective.schedule: [linear, sigmoid, cyclical]
train.learning_rate: 6e-3
tune.trials: 4
tune.search: random
tune.share: 0.1
evaluate.nll_samples: 500
