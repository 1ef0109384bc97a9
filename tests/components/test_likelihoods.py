import pytest
import torch
from small import stirred

from latentry.components.likelihoods.bernoulli import Bernoulli
from latentry.components.likelihoods.categorical import Softmax
from latentry.components.likelihoods.logistic import Logistic
from latentry.components.likelihoods.logistic_mixture import LogisticMixture
from latentry.components.likelihoods.pixelcnn import PixelCNN


def every_image(shape, levels):
    size = torch.Size(shape).numel()
    return torch.cartesian_prod(*[torch.arange(levels) / (levels - 1)] * size).view(-1, *shape)


# Each with an image small enough to list all of its values.
TINY = {
    "mixture": (LogisticMixture, (2, 1, 1)),
    "categorical": (Softmax, (1, 1, 2)),
    "pixelcnn": (lambda: PixelCNN(Bernoulli(), (1, 2, 3), 3, 8), (1, 2, 3)),
    "pixelcnn in colour, with skips": (lambda: PixelCNN(Bernoulli(), (3, 1, 2), 2, 8, True), (3, 1, 2)),
    "pixelcnn over levels": (lambda: PixelCNN(Logistic(), (1, 2, 1), 1, 4), (1, 2, 1)),
}


@pytest.fixture(params=TINY)
def case(request):
    torch.manual_seed(0)
    make, shape = TINY[request.param]
    likelihood = stirred(make()).requires_grad_(False)
    output = likelihood.output_for(torch.full(shape, 0.4))[None]
    return (
        likelihood,
        output + 0.3 * torch.randn_like(output),
        every_image(shape, 2 if getattr(likelihood, "within", likelihood).binary_pixels else 256),
    )


def test_probabilities_sum_to_one_over_every_image(case):
    likelihood, output, images = case
    log_prob = likelihood.distribution(output).log_prob(images)
    assert log_prob.double().exp().sum().item() == pytest.approx(1, abs=1e-4)
    assert torch.allclose(likelihood.log_prob(output.expand(50, -1, -1, -1), images[:50]), log_prob[:50], atol=1e-4)


def test_samples_agree_with_log_prob(case):
    likelihood, output, images = case
    p = likelihood.distribution(output)
    masses, drawn = p.log_prob(images).exp(), p.sample((6000,))[:, 0]
    # Whole images, in 8 groups of about equal mass, ranked by how likely they are.
    ranked = masses.sort().values
    edges = ranked[torch.searchsorted(ranked.cumsum(0), torch.arange(1, 8) / 8)] * 1.0001
    expected = torch.bucketize(masses, edges).bincount(masses, 8)
    assert torch.allclose(
        torch.bucketize(p.log_prob(drawn).exp(), edges).bincount(minlength=8) / 6000, expected, atol=0.025
    )
    assert torch.allclose(drawn.mean(0), torch.einsum("n,n...->...", masses, images), atol=0.025)


def test_mean_images_average_to_the_mean(case):
    likelihood, output, images = case
    mean = torch.einsum("n,n...->...", likelihood.distribution(output).log_prob(images).exp(), images)
    mean_images = likelihood.mean_image(output.expand(2000, -1, -1, -1), torch.Generator().manual_seed(0))
    assert torch.allclose(mean_images.mean(0), mean, atol=0.03)


@pytest.mark.parametrize("skip", [False, True])
def test_no_pixel_sees_itself_or_a_later_one(skip):
    torch.manual_seed(0)
    likelihood, output = stirred(PixelCNN(Bernoulli(), (3, 4, 4), 3, 6, skip)), torch.randn(1, 12, 4, 4)
    sees = torch.autograd.functional.jacobian(lambda x: likelihood.conditionals(output, x), torch.rand(1, 3, 4, 4))
    sees = sees[0, :, :, :, 0].permute(1, 2, 0, 4, 5, 3).reshape(48, 48) != 0  # by row, column and channel
    assert torch.equal(sees, torch.ones(48, 48).tril(-1).bool())


@pytest.mark.parametrize(("layers", "skip"), [(1, False), (3, False), (3, True)])
def test_drawing_in_order_gives_the_conditionals_of_the_whole_image(layers, skip):
    torch.manual_seed(0)
    likelihood, output = stirred(PixelCNN(Bernoulli(), (1, 9, 14), layers, 6, skip)), torch.randn(2, 4, 9, 14)
    x, means = likelihood.generate(output, torch.rand(2, 1, 9, 14))
    assert torch.allclose(means, likelihood.conditionals(output, x).sigmoid(), atol=1e-4)
