# Change a value and run `dvc repro`: only the stages that it affects run again.
# A param that is not here has its default. latentry's docs/reference/params.md lists them all.
# In model, objective and train, a list or a range such as {start: 2, low: 1, high: 4} is searched, starting from
# its first entry, unless tune.trials is 0. A single value is never changed.
seed: 0                      # The seed of training and search. Splits and evaluation have their own.

data:
  source: mnist              # The images: mnist-sample, mnist, fashion-mnist, kmnist, cifar10, or a path, a glob or a URL.
  pixels: auto               # Pixels are binary (dynamic or threshold) or keep all 256 levels. auto follows the images.
  size: null                 # A side, or [height, width]. null keeps a common size up to 128, or else their shape.
  resize: crop               # An image of another shape is fitted to the size by crop, pad or stretch.
  channels: null             # From 1 to 16. null follows the images, and 4 keeps their transparency.
  crops: 0                   # Training also sees this many crops of each larger image. It may be auto.

checks:
  max_unreadable_share: 0.05 # The pipeline stops if a larger share of the files cannot be read.

model:                       # A component of your own is named module:Class, and its options go here too.
  network: conv              # resnet, conv, residual-mlp, mlp give a vector; conv-grid, autoencoder-kl a map; ladder several.
  latent_size: 16            # The values in a latent vector, or the channels of a map of latents.
  width: 24                  # The network's channels or hidden units follow from this.
  blocks: 1                  # The network has this many residual blocks at each stage.
  likelihood: auto           # auto is bernoulli for binary pixels, and otherwise the network's own choice.
  posterior: iaf             # q(z|x) is gaussian, iaf, uniform, exponential, categorical, or codebook (a VQ-VAE).
  prior: flow                # p(z) is standard, full-gaussian, vamp, flow, or autoregressive (over a codebook's codes).
  sampler: prior             # Samples come from the prior, or from a mixture or flow-matching fitted after training.
  skip: false                # true feeds the latent to every block of the decoder.
  conditional: false         # true gives the encoder and the decoder each image's class.
  pixelcnn: 2                # This many masked layers let a pixel see those before it. With 0, pixels are independent.
  pixelcnn_width: 32         # The channels of the PixelCNN's layers.
  flow_steps: 3              # A flow has this many masked transforms.
  latent_width: 64           # The hidden units of the networks in iaf, flow, autoregressive and a hierarchy.

objective:
  beta: 1.0                  # The weight of the KL term. Metrics are always at weight 1.
  schedule: linear           # How that weight rises from 0: constant, linear, sigmoid or cyclical.
  warmup: 0.03               # The rise takes this share of the run, or of each cycle.
  losses: {}                 # Extra loss terms and their weights, such as {l1: 1, my_losses:Smoothness: 0.1}.

train:
  epochs: 56                 # The run ends at the first of epochs, max_steps and budget. null sets no limit.
  max_steps: null            # The run takes at most this many steps.
  batch_size: 128            # null takes about 16,000 pixels, so that a step costs the same at any size.
  optimiser: muon            # It is muon (for hidden layers, with Adam for the rest) or adam.
  learning_rate: 1e-2        # The learning rate at the peak of its schedule.
  weight_decay: 0.03         # It acts on every parameter that has two or more axes.
  ema: null                  # The decay of an average of the weights, which is kept if it validates better.
  init_from: null            # Training goes on from this saved model, a folder or NAME@ALIAS, with its `model` params.
  device: auto               # It is cpu, cuda or mps. auto takes CUDA, then Apple's GPU, then the CPU.
  precision: auto            # It is float32, tf32 or bfloat16, for training alone. auto is bfloat16 where hardware has it.

train_2d:
  steps: 1500                # A small model for the report's 2-D plots trains this long. 0 plots the real model.

selection:
  rule: auto                 # What ranks models: elbo, nll, distortion or a metric. auto follows the objective.

tune:
  trials: 0                  # The search tries this many choices. auto follows the budget, and 0 skips the search.

evaluate:
  elbo_samples: 4            # The reconstruction term is averaged over this many latents for each image.
  nll_samples: 1000          # The NLL takes this many importance samples, K, for each image.
  metrics: []                # Further metrics, such as [lpips, kid, sample_kid, my_metrics:Sharpness].

registry:
  name: null                 # The registered model's name. null follows the data set and the pixel treatment.
  promote: auto              # It is always, never, or auto: a DVC experiment may not move a shared server's champion.
