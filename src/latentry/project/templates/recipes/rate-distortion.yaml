data.source: mnist
model.network: residual-mlp
model.width: 192
model.blocks: 1
train.epochs: 4
tune.trials: 5
tune.share: 1.0
tune.seeds: 3
tune.show_betas: [0, 1, 4]
tune.search: random
model.latent_size: 24
objective.beta: [1, 0, 0.3, 2, 4]
objective.schedule: linear
train.learning_rate: 6e-3
evaluate.nll_samples: 20
