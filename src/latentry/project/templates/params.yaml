# Change a value and run `dvc repro`: only the stages that it affects run again.
# A param that is not here has its default. latentry's docs/reference/params.md lists them all.
# In model, objective and train, a list or a range such as {start: 2, low: 1, high: 4} is searched, starting from
# its first entry, unless tune.trials is 0. A single value is never changed.
seed: 0                      # The seed of training and search. Splits and evaluation have their own.

data:
  source: mnist-sample       # The images: mnist-sample, mnist, fashion-mnist, kmnist, cifar10, or a path, a glob or a URL.
  pixels: auto               # Pixels are binary (dynamic or threshold) or keep all 256 levels. auto follows the images.
  size: null                 # A side, or [height, width]. null keeps a common size up to 128, or else their shape.
  resize: crop               # An image of another shape is fitted to the size by crop, pad or stretch.
  channels: null             # From 1 to 16. null follows the images, and 4 keeps their transparency.
  bit_depth: null            # The bits that 16-bit images fill, such as 12. null follows the brightest value.
  crops: 0                   # Training also sees this many crops of each larger image. It may be auto.
  columns: {}                # The names of a table's image, label, split, group and caption columns.
  exclude: []                # Files that match one of these globs, such as drafts/ or '*_thumb.jpg', are not read.
  good: null                 # Only these classes are trained on, and the others are defects. auto goes by their names.

checks:
  min_images: 20             # The pipeline stops on fewer images than this.
  max_blank_share: 0.01      # The pipeline stops if a larger share of the images is blank.
  max_unreadable_share: 0.05 # The pipeline stops if a larger share of the files cannot be read.
  max_class_ratio: 20        # A class over this many times the size of another gives a warning. null allows any.

model:                       # A component of your own is named module:Class, and its options go here too.
  network: conv              # resnet, conv, residual-mlp, mlp give a vector; conv-grid, autoencoder-kl a map; ladder several.
  latent_size: 24            # The values in a latent vector, or the channels of a map of latents.
  width: 32                  # The network's channels or hidden units follow from this.
  blocks: 2                  # The network has this many residual blocks at each stage.
  downsample: 4              # A map of latents is 4 or 8 times smaller a side than the image.
  architecture: small        # autoencoder-kl is small (no norms, quick on a CPU) or stable-diffusion.
  pretrained: null           # autoencoder-kl starts from this folder or hub name.
  likelihood: auto           # auto is bernoulli for binary pixels, and otherwise the network's own choice.
  pixel_scale: null          # The scale of the likelihood's noise, for pixels in [0, 1]. null learns it.
  pixel_modes: null          # The logistics in the likelihood's mixture. null is 3 for grey and 1 for colour.
  posterior: gaussian        # q(z|x) is gaussian, iaf, uniform, exponential, categorical, or codebook (a VQ-VAE).
  prior: standard            # p(z) is standard, full-gaussian, vamp, flow, or autoregressive (over a codebook's codes).
  sampler: prior             # Samples come from the prior, or from a mixture or flow-matching fitted after training.
  hierarchy: 1               # This many top-down levels share latent_size.
  skip: false                # true feeds the latent to every block of the decoder.
  conditional: false         # true gives the encoder and the decoder each image's class.
  pixelcnn: 0                # This many masked layers let a pixel see those before it. With 0, pixels are independent.
  pixelcnn_width: 32         # The channels of the PixelCNN's layers.
  classes: 16                # The classes of a categorical latent, or the codes in a codebook.
  pseudo_inputs: 100         # The VampPrior learns this many images.
  flow_steps: 2              # A flow has this many masked transforms.
  latent_width: 128          # The hidden units of the networks in iaf, flow, autoregressive and a hierarchy.

objective:
  beta: 1.0                  # The weight of the KL term. Metrics are always at weight 1.
  schedule: linear           # How that weight rises from 0: constant, linear, sigmoid or cyclical.
  warmup: 0.05               # The rise takes this share of the run, or of each cycle.
  cycles: 4                  # The cyclical schedule rises this many times.
  free_bits: 0.0             # This many nats in each latent unit cost nothing.
  reconstruction_weight: 1.0 # The weight of the reconstruction term. With 0, only `losses` train the decoder.
  losses: {}                 # Extra loss terms and their weights, such as {l1: 1, my_losses:Smoothness: 0.1}.
  features_start: 0.25       # This share of the run passes before feature-matching joins. projected-gan joins a little later.
  lpips_start: 0.0           # This share of the run passes before lpips joins the loss.
  lpips_depth: 5             # lpips uses this many blocks of VGG-16: 5 is as published, and 3 takes half the time.
  patchgan_start: 0.8        # This share of the run passes before the discriminator joins the loss.
  patchgan_width: 32         # The channels of the discriminator's first layer.
  patchgan_layers: 2         # The discriminator halves an image this many times.
  bound: elbo                # Training minimises the negative elbo, or iwae, the importance-weighted bound.
  samples: 1                 # A training step samples this many latents for each image.
  estimator: pathwise        # The encoder's gradient is pathwise (Gumbel-softmax for categorical) or score.
  temperature: 1.0           # The temperature of the Gumbel-softmax.
  commitment: 0.25           # The weight of the term that holds the encoder to its codebook.

train:
  epochs: 15                 # The run ends at the first of epochs, max_steps and budget. null sets no limit.
  max_steps: null            # The run takes at most this many steps.
  budget: null               # The run trains on at most this many million pixels, which its time follows.
  batch_size: 256            # null takes about 16,000 pixels, so that a step costs the same at any size.
  gpu_scale: 1               # On a CUDA GPU, each step takes this many times as many images, to fill the card.
  accumulate: 1              # A batch is passed in this many micro-batches, to save memory.
  optimiser: muon            # It is muon (for hidden layers, with Adam for the rest) or adam.
  learning_rate: 6e-3        # The learning rate at the peak of its schedule.
  rate_schedule: linear      # The learning rate is constant, or linear: it rises briefly and then falls to 0.
  weight_decay: 0.15         # It acts on every parameter that has two or more axes.
  adam_beta1: 0.9            # The decay of Adam's first moment.
  adam_beta2: 0.99           # The decay of Adam's second moment.
  clip_norm: 100             # A gradient is clipped to this norm, and skipped if it is not finite. null does neither.
  ema: null                  # The decay of an average of the weights, which is kept if it validates better.
  crop: null                 # The side of random training crops. auto crops large images, if the model takes crops.
  flip: false                # true flips images left to right at random.
  init_from: null            # Training goes on from this saved model, a folder or NAME@ALIAS, with its `model` params.
  freeze_encoder: false      # true keeps model.pretrained's encoder, so diffusion models made for it keep working.
  device: auto               # It is cpu, cuda or mps. auto takes CUDA, then Apple's GPU, then the CPU.
  precision: auto            # It is float32, tf32 or bfloat16, for training alone. auto is bfloat16 where hardware has it.
  cuda_graph: false          # true replays each step as one CUDA graph.
  workers: 1                 # Above 1, Ray Train shares each batch among this many workers.

train_2d:
  steps: 1500                # A small model for the report's 2-D plots trains this long. 0 plots the real model.

selection:
  rule: auto                 # What ranks models: elbo, nll, distortion or a metric. auto follows the objective.
  kl_budget: null            # A model whose KL is over this many nats ranks last.
  budget_per: image          # That budget is for each image, or for each pixel.
  nll_samples: 16            # Where the rule is nll, it takes this many importance samples for each image.

tune:
  trials: auto               # The search tries this many choices. auto follows the budget, and 0 skips the search.
  budget: 1.5                # The search costs this many training runs.
  search: halving            # It is halving or random (both repeat exactly), or asha (with Optuna, for clusters).
  share: null                # The longest trials are this share of the final run. null follows the budget, or is 0.4 for random and asha.
  seeds: 1                   # Each finalist runs with this many seeds, and their mean is ranked.
  show_betas: []             # The report shows the images of the trials with these betas side by side.

evaluate:
  elbo_samples: 4            # The reconstruction term is averaged over this many latents for each image.
  nll_samples: 100           # The NLL takes this many importance samples, K, for each image.
  metrics: []                # Further metrics, such as [lpips, kid, sample_kid, my_metrics:Sharpness].
  kid_images: 1000           # KID scores at most this many images of a split.
  references: []             # Pretrained autoencoders to score beside the model, such as [stabilityai/sd-vae-ft-mse].

registry:
  name: null                 # The registered model's name. null follows the data set and the pixel treatment.
  promote: auto              # It is always, never, or auto: a DVC experiment may not move a shared server's champion.

cluster:                     # None of these makes a stage run again.
  cpus_per_trial: 1          # Each trial gets this many threads.
  gpus_per_trial: 0.25       # Each trial gets this share of a GPU, where there is one.
  storage: null              # With RAY_ADDRESS, checkpoints go to this folder, which every node must share.

denoiser:
  width: 64                  # The transformer has four attention heads of this width.
  blocks: 1                  # The transformer has four times this many layers.
  steps: 2000                # The denoiser trains for this many steps.
  batch_size: null           # null takes fewer of larger latents, so that a CPU can keep up.
  learning_rate: 4e-3        # The learning rate at the peak of its schedule.

generate:
  images: 1000               # Each set that is scored has this many images, if the splits have as many.
  steps: 50                  # A sample is denoised in this many steps.
  guidance: 2.0              # With model.conditional, higher values keep samples closer to their class. 1 is unguided.
  kid: false                 # true gives the samples' KID on DINOv2, and from 1,000 images their Fréchet distance.
