"""From an array to a saved model, with no project: `python train_from_python.py`."""

import numpy as np

import latentry

# Any (N, H, W), (N, C, H, W) or (N, H, W, C) array will do, and so will a folder's path. These are 1,000 soft discs.
rng = np.random.default_rng(0)
rows, columns = np.mgrid[:16, :16]
row, column, radius = rng.uniform((4, 4, 2), (12, 12, 5), (1000, 3)).T[..., None, None]
images = (radius - np.hypot(rows - row, columns - column)).clip(0, 1)

vae = latentry.fit(images[:900], recipe="quickstart", params={"train.epochs": 5, "train.batch_size": 32})
metrics = latentry.evaluate(vae, images[900:])
vae.save("discs")

print(f"Negative ELBO {metrics['neg_elbo']:.1f} and NLL {metrics['nll']:.1f} nats on {metrics['images']} new images")
print("Samples:", tuple(latentry.load("discs").sample(16, seed=0).shape))
