model.network: mlp
model.width: 128
model.latent_size: 16
model.pixelcnn: 4
model.pixelcnn_width: 16
model.skip: [false, true]
objective.beta: 1.0
objective.schedule: [constant, linear]
objective.free_bits: [0.0, 0.5]
objective.warmup: 0.5
train.learning_rate: 6e-3
train.epochs: 8
train.batch_size: 64
train.optimiser: adam
train.weight_decay: 0.0
tune.trials: 8
tune.share: 1.0
tune.search: random
evaluate.nll_samples: 20
