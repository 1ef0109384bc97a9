
denoiser:
  width: 64
  blocks: 1
  steps: 2000
  batch_size: null           # null takes fewer of larger latents, so that a CPU can keep up
  learning_rate: 4e-3

generate:
  images: 1000               # in each set that is scored, if the splits have as many
  steps: 50                  # of denoising
  guidance: 2.0              # with model.conditional: how closely samples keep to their class; 1 is unguided
  frechet: false             # true scores the samples, with a feature network from huggingface.co
  kid: false                 # true gives their KID on DINOv2's features, and from 1,000 images their Fréchet distance
