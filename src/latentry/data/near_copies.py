"""Find the training images that are re-saved or resized copies of held-out images.

Images are compared by their lowest spatial frequencies, which compression and resizing keep. A copy is close to its
original, and also much closer than the images that come next. The second test spares the frames of a video and
look-alike digits, which have neighbours at every distance. Frames from a fixed camera share most of their pixels, and
often pass both tests by chance. So in such a set a copy must be closer still, and have no pixel that is far off.
Lastly, two images that differ in a patch of colour, as a sprite's variants do, are no copies.

Neighbours come from a forest of random projection trees, in O(N log N) time. The descriptors stay on disk.
"""

import tempfile
from collections.abc import Callable, Iterator

import numpy as np

from latentry.data.binary import neighbourhoods

FREQUENCIES, CHROMA_FREQUENCIES = 10, 3  # along each axis
TOLERANCE = 0.2  # the largest distance of a copy, as a share of the image's contrast
GAP, GAP_RANKS = 0.6, 2  # a copy is within this share of the distance to the neighbour that many ranks further on
NEIGHBOURS = 12  # so a group of more than ten look-alikes is taken for a video
FIXED_CAMERA = 0.7  # most frames from one are within this distance of their mean
FRAME_GAP = 0.25  # among them, a copy is within this share of the distance to the last neighbour
FRAME_LEVELS = 48  # and none of its pixels differs from the original's by more than this
PATCH_LEVELS = 32  # in any set, no patch of 3 x 3 pixels differs by more than this, beyond what blur explains
LEAST_CONTRAST = 8.0  # in levels: the noise of compression does not shrink with an image's contrast
MOST_BLUR = 0.8  # how much of the highest frequency resizing may have taken
TREES, LEAF_SIZE = 8, 1024
CHUNK_VALUES = 1 << 20
YCBCR = np.array([[0.299, 0.587, 0.114], [-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]], np.float32)


def find_near_copies(
    images: np.ndarray, rows: np.ndarray, held_out: np.ndarray, advance: Callable[[float], object] = float
) -> np.ndarray:
    """Return for each of `rows` the row of the held-out image that it copies, or -1.

    `images` is uint8 (N, C, H, W). `rows` are distinct images, and `held_out` is a mask over them. The calls of
    `advance` add up to 1.
    """
    originals, queries = np.full(len(rows), -1, np.int32), np.flatnonzero(held_out)
    if len(queries) in (0, len(rows)):
        return originals
    with tempfile.TemporaryFile() as scratch:
        for chunk in _chunks(rows, images[0].size):
            scratch.write(_describe(images[chunk]).tobytes())
        scratch.flush()
        descriptors = np.asarray(np.memmap(scratch, np.float32, "r")).reshape(len(rows), -1)
        neighbours = _neighbours(descriptors, held_out, advance)
        sample = descriptors[:: max(len(rows) // LEAF_SIZE, 1)]
        fixed_camera = np.median(_distance(sample, sample.mean(0), images.shape[2:])) < FIXED_CAMERA
        nearest = np.full(len(rows), np.inf, np.float32)
        for chunk in _chunks(np.arange(len(queries)), NEIGHBOURS * descriptors.shape[1]):
            query, others = queries[chunk], neighbours[chunk]
            distances = _distance(descriptors[query, None], descriptors[others], images.shape[2:])
            distances[others < 0] = np.inf
            copies = _are_copies(distances) & ~held_out[others]
            if fixed_camera:
                copies &= distances < FRAME_GAP * distances.max(1, keepdims=True)
            for row, rank in np.argwhere(copies):
                copy, original = others[row, rank], rows[query[row]]
                if fixed_camera and np.abs(images[rows[copy]].astype(np.int16) - images[original]).max() > FRAME_LEVELS:
                    continue
                if distances[row, rank] < nearest[copy] and not _differ_in_a_patch(
                    images[rows[copy]], images[original]
                ):
                    nearest[copy], originals[copy] = distances[row, rank], original
    return originals


def _chunks(rows: np.ndarray, values_each: int) -> Iterator[np.ndarray]:
    step = max(1, CHUNK_VALUES // values_each)
    return (rows[start : start + step] for start in range(0, len(rows), step))


def _describe(images: np.ndarray) -> np.ndarray:
    """Compute the lowest DCT coefficients of luma, then of chroma, as (N, D). Their distances are in RMS levels."""
    down, across = map(_cosines, images.shape[2:])
    spectra = down @ images.astype(np.float32) @ across.T
    if images.shape[1] == 1:
        return spectra.reshape(len(images), -1)
    # For other channels than red, green and blue, the cosines give their mean and then their differences.
    mixing = YCBCR if images.shape[1] == 3 else _cosines(images.shape[1])
    spectra = np.einsum("kc,nchw->nkhw", mixing, spectra)
    chroma = spectra[:, 1:, :CHROMA_FREQUENCIES, :CHROMA_FREQUENCIES]
    return np.hstack([spectra[:, 0].reshape(len(images), -1), chroma.reshape(len(images), -1)])


def _cosines(size: int) -> np.ndarray:
    frequency = np.arange(min(FREQUENCIES, size))[:, None]
    waves = np.cos(np.pi * frequency * (np.arange(size) + 0.5) / size)
    return (waves * np.where(frequency, np.sqrt(2), 1) / size).astype(np.float32)


def _distance(a: np.ndarray, b: np.ndarray, sides: tuple[int, ...]) -> np.ndarray:
    """Measure the difference that blur does not explain, as a share of contrast.

    A slight blur takes from each coefficient a share that grows with its squared frequency. That share is fitted.
    """
    squares = np.add.outer(*(np.arange(min(FREQUENCIES, side)) ** 2 for side in sides)).ravel() / FREQUENCIES**2
    mean, difference = (a + b)[..., : len(squares)] / 2, a - b
    blur = mean * squares.astype(np.float32)
    amount = np.vecdot(difference[..., : len(squares)], blur) / (np.vecdot(blur, blur) + 1e-9)
    difference[..., : len(squares)] -= amount.clip(-MOST_BLUR, MOST_BLUR)[..., None] * blur
    return np.linalg.norm(difference, axis=-1) / np.maximum(np.linalg.norm(mean[..., 1:], axis=-1), LEAST_CONTRAST)


def _differ_in_a_patch(a: np.ndarray, b: np.ndarray) -> bool:
    """Say whether, in some patch, each image (C, H, W) lies far outside the range that the other has nearby.

    Blur keeps a pixel within the range of its neighbours, so it does not count.
    """
    outside = []
    for one, other in ((a, b), (b, a)):
        around = neighbourhoods(other).astype(np.int16)
        outside.append(np.maximum(one - around.max(0), around.min(0) - one).clip(0))
    return bool(neighbourhoods(np.minimum(*outside)).mean(0).max() > PATCH_LEVELS)


def _are_copies(distances: np.ndarray) -> np.ndarray:
    """Mark each image's neighbours, (N, NEIGHBOURS), up to the last gap that lies within the tolerance."""
    ranked = np.sort(distances)
    near, far = ranked[:, :-GAP_RANKS], ranked[:, GAP_RANKS:]
    return distances <= np.where((near < TOLERANCE) & (near < GAP * far), near, -1).max(1, keepdims=True)


def _neighbours(descriptors: np.ndarray, asked: np.ndarray, advance: Callable[[float], object]) -> np.ndarray:
    """Find the approximate nearest neighbours of the rows in the mask `asked`, padded with -1."""
    slots, rng = asked.cumsum() - 1, np.random.default_rng(0)
    best = np.full((slots[-1] + 1, NEIGHBOURS), -1, np.int32)
    best_squares = np.full(best.shape, np.inf, np.float32)
    trees = TREES if len(descriptors) > LEAF_SIZE else 1
    for _ in range(trees):
        for leaf in _leaves(descriptors, np.arange(len(descriptors), dtype=np.int32), rng):
            points, own = descriptors[leaf], np.flatnonzero(asked[leaf])
            points -= points.mean(0)
            norms = np.vecdot(points, points)
            squares = norms[own, None] + norms - 2 * points[own] @ points.T
            slot = slots[leaf[own]]
            known = np.c_[best[slot], leaf[own]]  # these, the image itself among them, must not count twice
            column = np.searchsorted(leaf, known).clip(max=len(leaf) - 1)
            row, rank = np.nonzero(leaf[column] == known)
            squares[row, column[row, rank]] = np.inf
            squares = np.hstack([best_squares[slot], squares])
            candidates = np.hstack([best[slot], np.broadcast_to(leaf, (len(own), len(leaf)))])
            chosen = np.argpartition(squares, NEIGHBOURS - 1)[:, :NEIGHBOURS]
            best[slot], best_squares[slot] = (np.take_along_axis(each, chosen, 1) for each in (candidates, squares))
            advance(len(leaf) / len(descriptors) / trees)
    best[np.isinf(best_squares)] = -1
    return best


def _leaves(descriptors: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Halve `rows` along the line through two of them, until few are left. Each leaf is sorted."""
    if len(rows) <= LEAF_SIZE:
        yield rows
        return
    direction = np.subtract(*descriptors[rng.choice(rows, 2, replace=False)])
    heights = np.concatenate([descriptors[chunk] @ direction for chunk in _chunks(rows, len(direction))])
    for half in np.split(np.argpartition(heights, len(rows) // 2), [len(rows) // 2]):
        yield from _leaves(descriptors, np.sort(rows[half]), rng)
