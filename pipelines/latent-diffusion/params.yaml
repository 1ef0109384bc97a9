# Change a value and run `dvc repro`: only the stages that it affects run again.
# A param that is not here has its default. latentry's docs/reference/params.md lists them all.
# In model, objective and train, a list or a range such as {start: 2, low: 1, high: 4} is searched, starting from
# its first entry, unless tune.trials is 0. A single value is never changed.
seed: 0                      # The seed of training and search. Splits and evaluation have their own.

data:
  source: mnist-sample       # The images: mnist-sample, mnist, fashion-mnist, kmnist, cifar10, or a path, a glob or a URL.
  pixels: levels             # Pixels are binary (dynamic or threshold) or keep all 256 levels. auto follows the images.
  size: 64                   # A side, or [height, width]. null keeps a common size up to 128, or else their shape.
  resize: crop               # An image of another shape is fitted to the size by crop, pad or stretch.
  channels: null             # From 1 to 16. null follows the images, and 4 keeps their transparency.
  crops: auto                # Training also sees this many crops of each larger image. It may be auto.

checks:
  max_unreadable_share: 0.05 # The pipeline stops if a larger share of the files cannot be read.

model:                       # A component of your own is named module:Class, and its options go here too.
  network: autoencoder-kl    # resnet, conv, residual-mlp, mlp give a vector; conv-grid, autoencoder-kl a map; ladder several.
  latent_size: 4             # The values in a latent vector, or the channels of a map of latents.
  width: 20                  # The network's channels or hidden units follow from this.
  blocks: 1                  # The network has this many residual blocks at each stage.
  downsample: 8              # A map of latents is 4 or 8 times smaller a side than the image.
  architecture: small        # autoencoder-kl is small (no norms, quick on a CPU) or stable-diffusion.
  likelihood: auto           # auto is bernoulli for binary pixels, and otherwise the network's own choice.
  pixel_scale: 0.05          # The scale of the likelihood's noise, for pixels in [0, 1]. null learns it.
  posterior: gaussian        # q(z|x) is gaussian, iaf, uniform, exponential, categorical, or codebook (a VQ-VAE).
  prior: standard            # p(z) is standard, full-gaussian, vamp, flow, or autoregressive (over a codebook's codes).
  sampler: prior             # Samples come from the prior, or from a mixture or flow-matching fitted after training.
  conditional: false         # true gives the encoder and the decoder each image's class.

objective:
  beta: 0.5                  # The weight of the KL term. Metrics are always at weight 1.
  schedule: linear           # How that weight rises from 0: constant, linear, sigmoid or cyclical.
  warmup: 0.1                # The rise takes this share of the run, or of each cycle.
  losses: {l1: 10, feature-matching: 0.1, projected-gan: 0.1, lpips: 30} # Extra loss terms and their weights, such as {l1: 1, my_losses:Smoothness: 0.1}.
  features_start: 0.75       # This share of the run passes before feature-matching joins. projected-gan joins a little later.
  lpips_start: 0.75          # This share of the run passes before lpips joins the loss.
  lpips_depth: 4             # lpips uses this many blocks of VGG-16: 5 is as published, and 3 takes half the time.

train:
  epochs: null               # The run ends at the first of epochs, max_steps and budget. null sets no limit.
  max_steps: 11500           # The run takes at most this many steps.
  batch_size: 5              # null takes about 16,000 pixels, so that a step costs the same at any size.
  gpu_scale: 24              # On a CUDA GPU, each step takes this many times as many images, to fill the card.
  optimiser: muon            # It is muon (for hidden layers, with Adam for the rest) or adam.
  learning_rate: 2e-3        # The learning rate at the peak of its schedule.
  weight_decay: 0.01         # It acts on every parameter that has two or more axes.
  ema: null                  # The decay of an average of the weights, which is kept if it validates better.
  crop: 64                   # The side of random training crops. auto crops large images, if the model takes crops.
  init_from: null            # Training goes on from this saved model, a folder or NAME@ALIAS, with its `model` params.
  device: auto               # It is cpu, cuda or mps. auto takes CUDA, then Apple's GPU, then the CPU.
  precision: auto            # It is float32, tf32 or bfloat16, for training alone. auto is bfloat16 where hardware has it.

train_2d:
  steps: 300                 # A small model for the report's 2-D plots trains this long. 0 plots the real model.

selection:
  rule: auto                 # What ranks models: elbo, nll, distortion or a metric. auto follows the objective.

tune:
  trials: 0                  # The search tries this many choices. auto follows the budget, and 0 skips the search.

evaluate:
  elbo_samples: 1            # The reconstruction term is averaged over this many latents for each image.
  nll_samples: 2             # The NLL takes this many importance samples, K, for each image.
  metrics: [lpips, kid]      # Further metrics, such as [lpips, kid, sample_kid, my_metrics:Sharpness].
  kid_images: 400            # KID scores at most this many images of a split.
  references: [stabilityai/sd-vae-ft-mse] # Pretrained autoencoders to score beside the model, such as [stabilityai/sd-vae-ft-mse].

registry:
  name: null                 # The registered model's name. null follows the data set and the pixel treatment.
  promote: auto              # It is always, never, or auto: a DVC experiment may not move a shared server's champion.

denoiser:
  width: 32                  # The transformer has four attention heads of this width.
  steps: 6000                # The denoiser trains for this many steps.

generate:
  kid: true                  # true gives the samples' KID on DINOv2, and from 1,000 images their Fréchet distance.
