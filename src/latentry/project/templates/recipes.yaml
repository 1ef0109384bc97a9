# Each recipe is a set of changes to params.yaml. A new project's file has every param that its recipe names.
quickstart:
  model.latent_size: [24, 8, 16, 48]
  objective.beta: [1.0, 0.5, 0.8, 2.0]
  objective.schedule: [linear, constant, sigmoid, cyclical]
  train.learning_rate: [6e-3, 2e-3, 1.2e-2]
  tune.budget: 1.5
  tune.search: halving
  tune.seeds: 1

reference:
  data.source: mnist
  model.network: mlp
  model.latent_size: 32
  model.width: 256
  objective.schedule: constant
  train.epochs: 20
  train.batch_size: 128
  train.optimiser: adam
  train.learning_rate: 1e-3
  train.rate_schedule: constant
  train.weight_decay: 0.0
  train.adam_beta2: 0.999
  train.clip_norm: null
  tune.trials: 0
  evaluate.nll_samples: 500

mnist:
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

rate-distortion:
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

folder:
  data.pixels: levels
  model.network: resnet
  model.latent_size: 64
  model.width: 24
  model.blocks: 1
  model.sampler: flow-matching
  objective.beta: 4.0
  objective.schedule: linear
  objective.warmup: 0.1
  objective.losses: {feature-matching: 1, projected-gan: 0.25, distillation: 1}
  train.epochs: null
  train.max_steps: 3000
  train.batch_size: 16
  train.learning_rate: 3e-3
  train.weight_decay: 0.05
  train.ema: 0.99
  train_2d.steps: 0
  tune.trials: 0
  evaluate.elbo_samples: 1
  evaluate.nll_samples: 10

ladder:
  data.pixels: levels
  model.network: ladder
  model.latent_size: 16
  model.blocks: 1
  objective.beta: 1.0
  objective.schedule: linear
  objective.warmup: 0.1
  train.epochs: 40
  train.budget: 100
  train.batch_size: null
  train.learning_rate: 8e-3
  train.weight_decay: 0.05
  train.ema: 0.99
  train.crop: auto
  train_2d.steps: 500
  tune.trials: 0
  evaluate.elbo_samples: 1
  evaluate.nll_samples: 10

cifar10:
  data.source: cifar10
  data.pixels: levels
  model.network: ladder
  model.latent_size: 32
  model.width: 192
  model.blocks: 4
  model.pixel_modes: 5
  objective.beta: 1.0
  objective.schedule: linear
  objective.warmup: 0.01
  train.epochs: 300
  train.batch_size: 128
  train.learning_rate: 2e-3
  train.weight_decay: 0.05
  train.ema: 0.999
  tune.trials: 0
  evaluate.elbo_samples: 1
  evaluate.nll_samples: 100

latent-diffusion:
  data.pixels: levels
  data.crops: auto
  model.network: autoencoder-kl
  model.latent_size: 4
  model.width: 24
  model.blocks: 1
  objective.beta: 0.1
  objective.warmup: 0.1
  objective.losses: {lpips: 24}
  objective.lpips_start: 0.3
  objective.lpips_depth: 3
  train.epochs: 100
  train.max_steps: 5400
  train.batch_size: 4
  train.learning_rate: 3e-3
  train.weight_decay: 0.01
  train.ema: 0.99
  train.crop: 40
  train.flip: true
  train_2d.steps: 300
  selection.rule: lpips
  selection.kl_budget: 2.0
  selection.budget_per: pixel
  tune.trials: 0
  evaluate.elbo_samples: 1
  evaluate.nll_samples: 2
  evaluate.metrics: [lpips, kid]
  denoiser.width: 64
  denoiser.steps: 2000
  generate.steps: 50
  generate.guidance: 2.0
  generate.kid: true

kl-f8:
  data.pixels: levels
  data.size: 256
  data.channels: 3
  data.crops: auto
  model.network: autoencoder-kl
  model.latent_size: 4
  model.architecture: stable-diffusion
  model.width: 128
  model.blocks: 2
  model.downsample: 8
  objective.reconstruction_weight: 0
  objective.beta: 1e-6
  objective.schedule: constant
  objective.losses: {l1: 2, lpips: 1, patchgan: 0.5}
  objective.patchgan_start: 0.2
  objective.patchgan_width: 64
  objective.patchgan_layers: 3
  train.epochs: 1000
  train.max_steps: 250000
  train.batch_size: 24
  train.accumulate: 4
  train.optimiser: adam
  train.learning_rate: 1.08e-4
  train.rate_schedule: constant
  train.weight_decay: 0.0
  train.adam_beta1: 0.5
  train.adam_beta2: 0.9
  train.clip_norm: null
  train_2d.steps: 300
  selection.rule: lpips
  tune.trials: 0
  evaluate.elbo_samples: 1
  evaluate.nll_samples: 2
  evaluate.metrics: [lpips, kid]
  evaluate.kid_images: 5000
  evaluate.references: [stabilityai/sd-vae-ft-mse]

fine-tune-decoder:
  data.pixels: levels
  data.size: 256
  data.channels: 3
  data.crops: auto
  model.network: autoencoder-kl
  model.latent_size: 4
  model.pretrained: stabilityai/sd-vae-ft-mse
  model.pixel_scale: 0.354
  objective.beta: 1e-6
  objective.schedule: constant
  objective.losses: {lpips: 0.1}
  train.freeze_encoder: true
  train.epochs: 100
  train.max_steps: 280000
  train.batch_size: 192
  train.accumulate: 32
  train.ema: 0.999
  train.optimiser: adam
  train.learning_rate: 1e-5
  train.rate_schedule: constant
  train.weight_decay: 0.0
  train.adam_beta1: 0.5
  train.adam_beta2: 0.9
  train.clip_norm: null
  train_2d.steps: 300
  selection.rule: lpips
  tune.trials: 0
  evaluate.elbo_samples: 1
  evaluate.nll_samples: 2
  evaluate.metrics: [lpips, kid]
  evaluate.kid_images: 5000
  evaluate.references: [stabilityai/sd-vae-ft-mse]

mnist-best:
  data.source: mnist
  model.latent_size: 16
  model.width: 24
  model.blocks: 1
  model.posterior: iaf
  model.prior: flow
  model.pixelcnn: 2
  model.flow_steps: 3
  model.latent_width: 64
  objective.warmup: 0.03
  train.epochs: 56
  train.batch_size: 128
  train.learning_rate: 1e-2
  train.weight_decay: 0.03
  tune.trials: 0
  evaluate.nll_samples: 1000

collapse:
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

vq-vae:
  data.source: mnist
  model.network: conv-grid
  model.latent_size: 8
  model.blocks: 1
  model.downsample: 8
  model.posterior: codebook
  model.prior: autoregressive
  model.classes: 128
  train.epochs: 6
  train.batch_size: 128
  tune.trials: 0
  evaluate.elbo_samples: 1
