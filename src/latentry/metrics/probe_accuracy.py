"""The accuracy of a linear probe on the embeddings, and that of their nearest neighbours, beside PCA's."""

from collections.abc import Mapping
from typing import Any

from latentry.config.components import find
from latentry.config.schema import PROBE, Params
from latentry.data.split import Split, labels_of
from latentry.errors import UserError
from latentry.metrics.base import Baseline, SplitMetric, Values
from latentry.metrics.description import Description
from latentry.metrics.probe import Probe, can_probe
from latentry.models.vae import VAE

KEYS = (PROBE, "neighbour_accuracy")


class ProbeAccuracy(SplitMetric):
    """A conditional model's encoder is given the class, so such a model is not scored."""

    label, higher_is_better, format, judges = "Linear probe's accuracy", True, ".1%", "embeddings"
    further_keys: Mapping[str, Description] = {
        "neighbour_accuracy": Description("Nearest neighbour's accuracy", "", True, ".1%", "embeddings")
    }

    probe: Probe | None = None
    pca: Probe | None = None

    @classmethod
    def check_params(cls, params: Params, options: Mapping[str, Any]) -> None:
        if params.model.conditional and find("network", params.model.network).takes_classes:
            param = "selection.rule" if params.selection.rule == PROBE else "evaluate.metrics"
            raise UserError(f"model.conditional gives the encoder the class that {PROBE} asks for. Change {param}.")

    def forward(self, vae: VAE, split: Split, train: Split | None) -> Values:
        if vae.classes or train is None or not can_probe(labels_of(train), labels_of(split)):
            return {}
        self.probe = self.probe or Probe.of_latents(vae, train)
        return dict(zip(KEYS, self.probe.correct(split), strict=True))

    def baselines(self, vae: VAE, split: Split, train: Split) -> dict[str, Baseline]:
        assert self.probe
        self.pca = self.pca or Probe.of_pca(self.probe.dimensions, train)
        return {"pca_probe": Baseline(dict(zip(KEYS, self.pca.correct(split), strict=True)), self.pca.dimensions)}
