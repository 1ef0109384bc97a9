"""How well a model tells good images from the same images with a defect pasted in. It needs no labels."""

from collections.abc import Mapping

import numpy as np

from latentry.data.split import Split, evenly_spaced
from latentry.metrics.auroc import Auroc, Errors, defective_in
from latentry.metrics.base import Values
from latentry.metrics.description import Description
from latentry.metrics.pasted import with_defects
from latentry.metrics.ranking import auroc_values
from latentry.models.vae import VAE

MOST_IMAGES = 200


class PastedAuroc(Auroc):
    label, passes = "AUROC on pasted defects", 2
    further_keys: Mapping[str, Description] = {}

    def values(self, vae: VAE, split: Split, errors: Errors) -> Values:
        if not len(good := split["images"][evenly_spaced(np.flatnonzero(~defective_in(split)), MOST_IMAGES)]):
            return {}
        both = self.by_batch(vae, np.concatenate([good, with_defects(good)]), errors)
        scores = np.concatenate([found.amax((1, 2)).numpy(force=True) for _, found in both])
        return {"pasted_auroc": auroc_values(scores, np.arange(len(scores)) >= len(good)).reshape(2, -1).mean(0)}
