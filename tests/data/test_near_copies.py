import io
import tracemalloc
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from latentry.data.fetched import Fetched, write_fetched
from latentry.data.manifest import COPIES, build_manifest
from latentry.data.near_copies import find_near_copies
from latentry.data.preprocessing import Preprocessing
from latentry.data.source import Item, Source


def resaved(image, scale, quality):
    image = Image.fromarray(image).resize((round(image.shape[1] * scale), round(image.shape[0] * scale)))
    image.save(file := io.BytesIO(), "JPEG" if quality else "PNG", quality=quality)
    return np.asarray(Image.open(file))


EDITS = [(1, 95), (1, 75), (1, 50), (2, None), (0.75, 75), (0.5, None)]


def scenes(count, size=(96, 64)):
    """Smooth colour images, all different."""
    coarse = np.random.default_rng(0).integers(0, 256, (count, 8, 12, 3), np.uint8)
    return [np.asarray(Image.fromarray(image).resize(size)) for image in coarse]


@pytest.fixture
def manifest_of(tmp_path):
    def build(shape, published=False, **splits):
        items = [
            Item(f"{split}/{number}", np.atleast_3d(image).copy, split=split)
            for split, images in splits.items()
            for number, image in enumerate(images)
        ]
        source = Source(items, len(items), Counter(), Counter())
        write_fetched(replace(source, published=published), Preprocessing(shape), tmp_path)
        return build_manifest(Fetched.open(tmp_path)).set_axis([item.path for item in items])

    return build


@pytest.mark.parametrize("kind", ["digits", "scenes"])
def test_copies_are_dropped_and_named_and_little_else_is(kind, manifest_of, digits):
    images, shape = (digits[:5000, 0], (1, 28, 28)) if kind == "digits" else (scenes(600), (3, 32, 32))
    copies = [resaved(image, *EDITS[number % len(EDITS)]) for number, image in enumerate(images[:240])]
    manifest = manifest_of(shape, test=images[:400], train=[*copies, *images[400:]])
    test, copied, others = manifest[:400], manifest[400:640], manifest[640:]
    assert np.mean(copied["copy_of"].to_numpy() == test.index[:240]) >= 0.95
    assert others["copy_of"].notna().mean() < 0.005
    assert (test["split"] == "test").all()
    assert list(test["index"]) == list(range(400))
    assert manifest["split"].isna().equals(manifest["status"].isin(COPIES))


def test_every_copy_of_an_image_goes_and_held_out_images_stay(manifest_of):
    first, second, *others = scenes(40)
    copies = [resaved(first, *edit) for edit in EDITS]
    train = [first, *copies, *[copies[1]] * 20, *others]
    manifest = manifest_of((3, 32, 32), test=[first, second], validation=[resaved(second, 1, 75)], train=train)
    assert list(manifest["status"] == "ok") == [True] * 3 + [False] * 27 + [True] * 38
    assert tuple(manifest["status"][["train/0", "train/1"]]) == COPIES
    assert set(manifest["copy_of"].dropna()) == {"test/0"}


def test_published_splits_keep_their_copies(manifest_of):
    images = scenes(20)
    manifest = manifest_of((3, 32, 32), True, test=images[:1], train=[resaved(images[0], 1, 75), *images])
    assert (manifest["status"] == "ok").all()


@pytest.mark.parametrize("motion", ["pan", "sensor noise alone"])
def test_a_video_keeps_most_of_its_training_frames(motion, manifest_of):
    rng, wide = np.random.default_rng(0), scenes(1, (1200, 64))[0]
    frames = np.stack([wide[:, start if motion == "pan" else 0 :][:, :64] for start in range(500)])
    frames = (frames + rng.normal(0, 2, frames.shape)).clip(0, 255).astype(np.uint8)
    held_out = rng.random(len(frames)) < 0.2
    manifest = manifest_of((3, 64, 64), test=frames[held_out], train=frames[~held_out])
    assert (manifest["split"] == "train").sum() > 0.6 * (~held_out).sum()


def test_a_fixed_cameras_frames_stay_and_their_copies_go(manifest_of):
    rng, frames = np.random.default_rng(0), np.stack(scenes(1, (64, 64)) * 250).astype(float)
    for frame, place in zip(frames, rng.choice(52 * 52, len(frames), replace=False), strict=True):
        frame[place // 52 :, place % 52 :][:12, :12] = 230
    frames = (frames + rng.normal(0, 3, frames.shape)).clip(0, 255).astype(np.uint8)
    copies = [resaved(frame, 1, 95) for frame in frames[:10]]
    copy_of = manifest_of((3, 32, 32), test=frames[:50], train=[*frames[50:], *copies])["copy_of"]
    assert copy_of[50:250].notna().mean() < 0.01
    assert list(copy_of[250:]) == list(copy_of.index[:10])


def test_the_same_shape_in_another_colour_is_no_copy(manifest_of, digits):
    tinted = [digits[:30, 0, :, :, None] * np.uint8(tint) for tint in ([1, 0, 1], [1, 0, 0])]
    assert (manifest_of((3, 28, 28), test=tinted[0], train=tinted[1])["status"] == "ok").all()


def test_a_patch_of_another_colour_makes_a_variant_and_no_copy(manifest_of):
    images = np.stack(scenes(60, (64, 64)))
    variants = images[:20].copy()
    images[:20, 30:35, 30:35], variants[:, 30:35, 30:35] = (250, 220, 180), (160, 110, 80)
    assert (manifest_of((3, 64, 64), test=images[:20], train=[*variants, *images[20:]])["status"] == "ok").all()


def test_blank_tiny_and_few_images():
    for shape in ((2, 1, 2, 2), (3000, 3, 2, 5), (5, 1, 64, 64)):
        rows = np.arange(shape[0])
        assert set(find_near_copies(np.zeros(shape, np.uint8), rows, rows == 0)) <= {-1, 0}
    assert len(find_near_copies(np.zeros((1, 1, 8, 8), np.uint8), rows[:0], rows[:0] == 0)) == 0


def test_memory_hardly_grows_with_the_images(digits):
    peaks = []
    for count in (2500, 10_000):
        tracemalloc.start()
        find_near_copies(digits, np.arange(count), np.arange(count) % 5 == 0)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 2 * peaks[0]
