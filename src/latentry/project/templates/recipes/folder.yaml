data.pixels: levels
model.network: resnet
model.latent_size: [64, 32, 128]
model.width: 24
model.blocks: 1
model.sampler: flow-matching
objective.beta: [4.0, 1.0, 16.0]
objective.schedule: [linear, cyclical]
objective.warmup: 0.1
objective.losses: {feature-matching: 1, projected-gan: 0.25, distillation: 1}
train.epochs: null
train.max_steps: 3000
train.batch_size: 16
train.gpu_scale: 8
train.learning_rate: 3e-3
train.weight_decay: 0.05
train.ema: 0.99
train_2d.steps: 0
tune.trials: 6
tune.budget: 1.1
evaluate.elbo_samples: 1
evaluate.nll_samples: 10
