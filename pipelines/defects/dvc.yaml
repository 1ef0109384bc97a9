# latentry's stage graph. Every recipe uses it; what differs is in params.yaml.
plots:
  - Negative ELBO:
      x: epoch
      y: {reports/curves.csv: [train_neg_elbo, validation_neg_elbo]}
  - Reconstruction:
      x: epoch
      y: {reports/curves.csv: [train_reconstruction, validation_reconstruction]}
  - KL:
      x: epoch
      y: {reports/curves.csv: [train_kl, validation_kl]}
  - KL weight:
      x: epoch
      y: {reports/curves.csv: kl_weight}

stages:
  # Refuses bad params before any work. A fingerprint in .stamps follows your code, outside files and a results version.
  check:
    cmd: latentry check
    always_changed: true
    outs: [.stamps]
    meta: {release: 0.4.0}  # of latentry. `latentry upgrade` starts from its templates
  fetch:
    cmd: latentry fetch
    deps: [.stamps/fetch]
    params: [data.source, data.size, data.channels]
    outs: [data/fetched]
  validate:
    cmd: latentry validate
    deps: [.stamps/validate, data/fetched]
    params: [checks]
    outs: [data/manifest.csv, reports/checks.json]
  prepare:
    cmd: latentry prepare
    deps: [.stamps/prepare, data/fetched, data/manifest.csv]
    outs: [data/prepared]
  tune:
    cmd: latentry tune
    deps: [.stamps/tune, data/prepared]
    params: [seed, data.pixels, model, objective, train, selection, tune]
    outs:
      - models/search
    # DVC's run cache skips a stage that has an uncached output, unless that is declared as a plot or a metric.
    plots:
      - reports/search.csv: {cache: false, template: scatter, x: trial, y: neg_elbo}
  train:
    cmd: latentry train
    deps: [.stamps/train, data/prepared, models/search/winner.json]
    params: [seed, data.pixels, model, objective, train, selection]
    outs: [models/vae, models/training.json, reports/curves.csv]
  train-2d:
    cmd: latentry train-2d
    deps: [.stamps/train_2d, data/prepared]
    params: [seed, data.pixels, train.device, train_2d]
    outs: [models/vae-2d, models/training-2d.json]
  evaluate:
    cmd: latentry evaluate
    deps: [.stamps/evaluate, data/prepared, models/vae, models/training.json, models/search/trials.json]
    params: [selection, evaluate]
    outs:
      - models/scores.safetensors
    metrics:
      - reports/metrics.json: {cache: false}
  report:
    cmd: latentry report
    deps:
      - .stamps/report
      - data/manifest.csv
      - data/prepared
      - models/search
      - models/vae
      - models/vae-2d
      - models/training.json
      - models/scores.safetensors
      - reports/checks.json
      - reports/search.csv
      - reports/metrics.json
    outs:
      - reports/index.html
    plots:
      - reports/figures: {cache: false}
  # DVC cannot see the MLflow store, so this always runs. It changes only what is missing there.
  register:
    cmd: latentry register
    always_changed: true
    deps: [models/vae, models/training-2d.json, reports/metrics.json, reports/index.html]
    params: [registry]
    outs: [models/registered.json]
