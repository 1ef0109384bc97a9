model.latent_size: [24, 8, 16, 48]
objective.beta: [1.0, 0.5, 0.8, 2.0]
objective.schedule: [linear, constant, sigmoid, cyclical]
train.learning_rate: [6e-3, 2e-3, 1.2e-2]
tune.budget: 1.5
tune.search: halving
tune.seeds: 1
