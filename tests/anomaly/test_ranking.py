import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from latentry.anomaly.maps import coverage, over_image
from latentry.data.good import defective, good_classes
from latentry.data.preprocessing import Preprocessing
from latentry.errors import UserError
from latentry.metrics.ranking import PixelAuroc, auroc_values
from latentry.metrics.sampling import stderr


def test_the_auroc_is_scikit_learns_and_its_error_is_that_of_repeated_draws():
    rng, truth = np.random.default_rng(0), np.arange(150) < 30
    draws = (rng.normal(size=(400, 150)) + truth).round(1)
    values = [auroc_values(scores, truth) for scores in draws]
    assert values[0].mean() == pytest.approx(roc_auc_score(truth, draws[0]))
    assert np.mean([stderr(one) for one in values]) == pytest.approx(np.std([one.mean() for one in values]), rel=0.1)


def test_the_auroc_over_pixels_is_scikit_learns_and_what_was_not_seen_scores_lowest():
    rng, pixels = np.random.default_rng(0), PixelAuroc()
    masks = rng.random((3, 40, 50)) < 0.1
    maps = (rng.normal(size=masks.shape) + masks).astype(np.float32)
    maps[:, :5], maps[0, 9, 9] = np.nan, 1e30
    assert pixels.value is None
    for one in zip(maps, masks, strict=True):
        pixels.add(*one)
    assert pixels.value == pytest.approx(roc_auc_score(masks.ravel(), np.nan_to_num(maps, nan=-99).ravel()), abs=1e-4)


@pytest.mark.parametrize("resize", ["crop", "pad", "stretch"])
@pytest.mark.parametrize("size", [(60, 100), (90, 50)])
def test_a_map_lies_where_its_image_did(resize, size):
    how, image = Preprocessing((1, 32, 32), resize=resize), np.zeros((*size, 1), np.uint8)
    image[27:32, 29:34] = 255
    found = over_image(how.fit(image)[0].astype(np.float32), how, size)
    assert np.unravel_index(np.nanargmax(found), size) == pytest.approx((29, 31), abs=1)
    assert np.isfinite(found).mean() == pytest.approx(coverage(how, size))


def test_the_good_class_is_found_by_its_name_or_by_being_alone_in_training():
    classes = ["OK", "cell", "no_good", "not ok"]
    assert good_classes("auto", classes, classes) == ["OK"]
    assert good_classes("auto", classes, ["cell"]) == good_classes(["cell"], classes, classes) == ["cell"]
    assert defective(np.arange(-1, 4), classes, ["cell"]).tolist() == [False, False, False, True, True]
    with pytest.raises(UserError, match=r"Set data\.good"):
        good_classes("auto", classes, classes[1:])
    with pytest.raises(UserError, match="none of the classes"):
        good_classes(["cel"], classes, classes)
