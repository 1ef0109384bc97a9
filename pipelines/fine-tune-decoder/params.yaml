# Change a value and run `dvc repro`: only the stages that it affects run again.
# In model, objective and train, a list or a range such as {start: 2, low: 1, high: 4} is searched, starting from
# its first entry. A single value is never changed.
seed: 0                      # of training and search, never of the splits or the evaluation

data:
  source: mnist-sample       # mnist, fashion-mnist, kmnist, cifar10, or a path: folder, zip, .npy, .npz
  pixels: levels             # dynamic or threshold (both binary), levels (all 256), or auto, which follows the images
  size: 256                  # a side, or [height, width]; null keeps a common size up to 128, else takes 64
  channels: 3                # 1 or 3; null follows the images
  bit_depth: null            # the bits that 16-bit images fill, such as 12; null takes it from the brightest value
  crops: auto                # more views of each larger image to train on, from its own resolution down; or auto

checks:
  min_images: 20
  max_blank_share: 0.01
  max_unreadable_share: 0.05
  max_class_ratio: null      # largest class over smallest; null for any

# A network, posterior, prior or likelihood of your own is module:Class, and its options go here too.
model:
  network: autoencoder-kl    # conv, residual-mlp, mlp; ladder (a spatial hierarchy); conv-grid, autoencoder-kl (a map)
  latent_size: 4             # channels, for a map of latents; those of the top level, for the ladder
  width: 32
  blocks: 2                  # residual blocks at each stage; mlp has none
  likelihood: auto           # bernoulli for binary pixels; for levels, logistic, coupled-logistic, logistic-mixture, categorical or gaussian
  pixel_scale: 0.354         # the gaussian's standard deviation, for pixels in [0, 1]; null learns it
  pixel_modes: null          # logistics in the mixture of coupled-logistic; null is 3 for grey and 1 for colour
  downsample: 4              # spatial latents: 4 or 8
  architecture: small        # autoencoder-kl: small (no norms, quick on a CPU) or stable-diffusion
  pretrained: stabilityai/sd-vae-ft-mse # autoencoder-kl: a folder or hub name to start from
  posterior: gaussian        # gaussian, iaf, uniform, exponential, categorical, or codebook (a VQ-VAE)
  prior: standard            # standard, full-gaussian, vamp, flow, or autoregressive (over a codebook's codes)
  sampler: prior             # What samples are drawn from: the prior, or a mixture or flow-matching fitted to the latents.
  hierarchy: 1               # top-down levels, which share latent_size
  skip: false                # let the latent into every block of the decoder
  conditional: false         # give the model each image's class, so that it can sample the one you ask for
  pixelcnn: 0                # masked layers by which a pixel sees those before it; 0 for independent pixels
  pixelcnn_width: 32
  classes: 16                # of a categorical latent, or codes in a codebook
  pseudo_inputs: 100         # vamp
  flow_steps: 2              # iaf and flow
  latent_width: 128          # of the networks in iaf, flow, autoregressive and a hierarchy

objective:
  beta: 1e-6                 # the weight on the KL term; metrics are always at weight 1
  schedule: constant         # how the weight rises from 0: constant, linear, sigmoid or cyclical
  warmup: 0.05               # the rise's share of the run, or of each cycle
  cycles: 4
  free_bits: 0.0             # nats per latent unit that cost nothing
  perceptual: 0.0            # the weight, per pixel value, of a loss on pretrained features
  losses: {lpips: 0.1}       # extra loss terms and their weights, such as {lpips: 1, patchgan: 0.5, my_losses:Smoothness: 0.1}
  lpips_start: 0.0           # the share of the run that passes before lpips joins the loss
  lpips_depth: 5             # the blocks of VGG-16 in that loss: 5 is LPIPS as published, and 3 takes half the time
  patchgan_start: 0.8        # the share of the run that passes before the discriminator joins the loss
  patchgan_width: 32         # the channels of the discriminator's first layer
  patchgan_layers: 2         # how often the discriminator halves an image
  bound: elbo                # or iwae, the importance-weighted bound over `samples`
  samples: 1                 # latents for each image in a training step
  estimator: pathwise        # of the encoder's gradient: pathwise (Gumbel-softmax for categorical) or score
  temperature: 1.0           # of the Gumbel-softmax
  commitment: 0.25           # the weight that holds the encoder to its codebook

train:
  epochs: 100
  max_steps: 280000          # ends the run sooner than its epochs would
  budget: null               # so does this: the millions of pixels to train on, which its time follows
  batch_size: 192            # null takes about 16,000 pixels, so that a step costs the same at any size
  accumulate: 32             # micro-batches that a batch is passed in, to save memory
  optimiser: adam            # muon (for hidden layers, with Adam for the rest) or adam
  learning_rate: 1e-5
  rate_schedule: constant    # linear (a brief rise, then down to 0) or constant
  weight_decay: 0.0
  adam_beta1: 0.5
  adam_beta2: 0.9
  clip_norm: null            # null for no clipping. With it, a step whose gradient is not finite is skipped
  ema: 0.999                 # the decay of an average of the weights, which is kept if it validates better
  crop: null                 # the side of random training crops, or auto, which crops large images where it can
  flip: false                # random left-right flips
  init_from: null            # a saved model to go on from, with its `model` params: a folder or NAME@ALIAS
  freeze_encoder: true       # with model.pretrained: diffusion models made for it keep working
  device: auto               # auto, cpu, cuda or mps
  precision: auto            # float32 or bfloat16; auto is bfloat16 only on CPUs that have it in hardware
  cuda_graph: false          # replay each step as one CUDA graph
  workers: 1                 # above 1, Ray Train shares each batch among this many

train_2d:
  steps: 300                 # of the small model behind the report's 2-D plots

selection:
  rule: lpips                # elbo, nll, distortion (least reconstruction within kl_budget), probe_accuracy, ssim, ...
  kl_budget: null            # nats
  budget_per: image          # or pixel
  nll_samples: 16            # K, where the rule is nll

tune:
  trials: 0                  # choices to try: auto is as many as the budget pays for, and 0 skips the search
  budget: 1.5                # what the search costs, in training runs
  search: halving            # halving or random (both repeat exactly), or asha (with Optuna, for clusters)
  share: null                # the longest trials, as a share of the final run; null follows the budget
  seeds: 1                   # runs of each finalist; their mean is ranked
  show_betas: []             # the report shows these trials' images side by side
  space: {}                  # lists and ranges to search instead of those above

evaluate:
  elbo_samples: 1            # latents per image in the reconstruction term
  nll_samples: 2             # K
  metrics: [lpips, kid]      # further metrics, such as [lpips, kid, my_metrics:Sharpness]
  kid_images: 5000           # the most images of a split that kid scores
  references: [stabilityai/sd-vae-ft-mse] # pretrained autoencoders to score beside the model, such as [stabilityai/sd-vae-ft-mse]

registry:
  name: null                 # null follows the data set and the pixel treatment
  promote: auto              # Who may move the champion: always, never, or auto, which is not a DVC experiment on a shared server.

cluster:                     # none of these makes a stage run again
  cpus_per_trial: 1
  gpus_per_trial: 0.25       # where there is a GPU
  storage: null              # with RAY_ADDRESS: a folder that every node shares
