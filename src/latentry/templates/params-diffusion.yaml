
denoiser:
  width: 64
  blocks: 1
  steps: 8000
  batch_size: 64
  learning_rate: 2e-3

generate:
  images: 1000               # in each set whose Fréchet distance is measured, if the splits have as many
  steps: 50                  # of denoising
  frechet: true              # downloads its feature network from huggingface.co
