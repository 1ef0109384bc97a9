import pytest
from projects import REPOSITORY

from latentry.export.card import Facts, model_card
from latentry.models.folder import read_config

FIXTURES = REPOSITORY / "tests/fixtures"


def warns_of_its_prior(name, model=None, **changes):
    config = read_config(FIXTURES / name) | changes
    config["model"] |= model or {}
    return "Samples of its prior are scrambled" in model_card(Facts("here", config))


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_a_card_warns_of_a_fixed_priors_samples_on_a_map_whatever_the_networks_name(version):
    assert warns_of_its_prior(f"format-{version}/autoencoder-kl")
    assert warns_of_its_prior(f"format-{version}/autoencoder-kl", {"network": "conv-grid"})
    assert warns_of_its_prior(f"format-{version}/autoencoder-kl", {"network": "not_imported:Network"})


def test_a_card_has_no_such_warning_for_a_vector_a_learned_prior_or_a_model_that_draws_nothing():
    for name in ("format-1/conv", "format-4/categorical", "format-4/ladder", "format-4/vq-vae"):
        assert not warns_of_its_prior(name)
    assert not warns_of_its_prior("format-4/autoencoder-kl", patchwise=True)
