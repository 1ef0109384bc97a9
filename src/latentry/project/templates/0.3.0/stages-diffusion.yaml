
  pull-autoencoder:
    cmd: latentry diffusion pull
    deps: [models/registered.json]
    outs: [models/autoencoder]
  encode:
    cmd: latentry diffusion encode
    deps: [.stamps/latents, data/prepared, models/autoencoder]
    outs: [data/latents]
  train-denoiser:
    cmd: latentry diffusion train
    deps: [.stamps/denoiser, data/latents, models/autoencoder]
    params: [seed, train.device, train.precision, denoiser]
    outs: [models/denoiser, models/training-denoiser.json]
  generate:
    cmd: latentry diffusion generate
    deps: [.stamps/generate, data/prepared, models/denoiser, models/training-denoiser.json]
    params: [seed, generate]
    outs:
      - reports/diffusion: {cache: false}
  register-denoiser:
    cmd: latentry diffusion register
    always_changed: true
    deps: [models/denoiser, models/registered.json, reports/diffusion]
