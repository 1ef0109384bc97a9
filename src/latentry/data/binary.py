"""Tell near-binary images (digits, scans, masks) from those whose grey levels matter."""

import numpy as np

SAMPLE_VALUES = 1 << 21
PEAK_WIDTH = 13  # levels that count as one tone
DARKEST_LIGHT, LIGHTEST_DARK = 176, 80
EDGE = 64  # the range of levels, over 3 x 3 pixels, that makes an edge
MOST_CHROMA = 16
LEAST_IN_TONE, PURITY = 0.3, 0.65


def is_near_binary(images: np.ndarray, rows: np.ndarray) -> bool:
    """Say whether `rows` of `images`, uint8 (N, C, H, W), hold one dark and one light tone, with greys only at edges.

    Other levels are weighed against the rarer tone, so that a plain background counts for nothing.
    """
    if not len(rows):
        return False
    count = min(len(rows), max(8, SAMPLE_VALUES // images[0].size))
    sample = images[rows[np.linspace(0, len(rows) - 1, count).astype(int)]]
    grey, coloured = sample[:, sample.shape[1] // 2], np.ptp(sample, axis=1) > MOST_CHROMA
    tones = np.convolve(np.bincount(grey[~coloured], minlength=256), np.ones(PEAK_WIDTH), "valid")
    dark = tones[: LIGHTEST_DARK - PEAK_WIDTH].argmax()
    light = DARKEST_LIGHT + tones[DARKEST_LIGHT:].argmax()
    in_tone = np.zeros(256, bool)
    in_tone[dark : dark + PEAK_WIDTH] = in_tone[light : light + PEAK_WIDTH] = True
    around = neighbourhoods(grey)
    flat = in_tone[grey] | in_tone[around.sum(0, np.uint16) // 9]  # the mean sees through a scanner's noise
    others = np.count_nonzero(coloured | ~(flat | (np.ptp(around, axis=0) >= EDGE)))
    rarer = min(tones[dark], tones[light])
    if np.mean(in_tone[grey]) < LEAST_IN_TONE:  # fine texture is all edges
        return False
    return bool(rarer > PURITY * (rarer + others))


def neighbourhoods(grey: np.ndarray) -> np.ndarray:
    """Stack the 3 x 3 pixels around each pixel, as (9, N, H, W)."""
    height, width = grey.shape[1:]
    padded = np.pad(grey, ((0, 0), (1, 1), (1, 1)), "edge")
    return np.stack([padded[:, y : y + height, x : x + width] for y in range(3) for x in range(3)])
