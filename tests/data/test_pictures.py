import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from latentry.data.pictures import Unreadable, decode, fit, may_have_colour, open_picture, shown_size

GREY = np.kron(np.array([[0, 85, 170], [255, 170, 85]], np.uint8), np.ones((16, 16), np.uint8))
COLOUR = np.stack([GREY, 255 - GREY, GREY // 2], 2)


def encoded(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def read(content):
    return decode(open_picture(io.BytesIO(content)))


def png(width, height, bits, colour_type, rows):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, bits, colour_type, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(b"\0" + rows)) + chunk(b"IEND", b"")


@pytest.mark.parametrize(
    ("mode", "kind"),
    [
        *(("RGB", kind) for kind in ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF")),
        ("CMYK", "JPEG"),
        ("CMYK", "TIFF"),
        ("P", "PNG"),
    ],
)
def test_formats_and_modes(mode, kind):
    image = Image.fromarray(COLOUR).convert(mode, palette=Image.Palette.ADAPTIVE)
    assert (
        np.abs(
            read(encoded(image, kind, quality=95) if kind != "TIFF" else encoded(image, kind)) - COLOUR.astype(int)
        ).mean()
        < 4
    )


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_16_bits_are_scaled_not_clipped(kind):
    assert np.array_equal(read(encoded(Image.fromarray(GREY.astype(np.uint16) * 257), kind))[..., 0], GREY)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (png(2, 1, 1, 0, b"\x40"), [0, 255]),
        (png(4, 1, 2, 0, b"\x1b"), [0, 85, 170, 255]),
        (png(2, 1, 4, 0, b"\x5f"), [85, 255]),
        (png(1, 1, 16, 2, b"\xff\xff\x80\x80\0\0"), [255, 128, 0]),
        (png(2, 1, 8, 4, b"\0\0\0\x80"), [255, 127]),
        (png(1, 1, 8, 6, b"\xff\0\0\x80"), [255, 127, 127]),
    ],
    ids=["1 bit", "2 bits", "4 bits", "16-bit colour", "grey with alpha", "colour with alpha"],
)
def test_depths_and_transparency_over_white(content, expected):
    assert read(content).ravel().tolist() == expected


def test_a_transparent_palette_entry_is_white_and_a_gif_gives_its_first_frame():
    first, second = Image.fromarray(GREY), Image.fromarray(255 - GREY)
    assert read(encoded(first.convert("P"), "PNG", transparency=0))[0, 0, 0] == 255
    assert np.array_equal(read(encoded(first, "GIF", save_all=True, append_images=[second]))[..., 0], GREY)


@pytest.mark.parametrize("exif", [b"Exif\0\0garbage!garbage!", b"Exif\0\0II*\0\x08"])
def test_damaged_metadata_does_no_harm(exif):
    image = open_picture(io.BytesIO(encoded(Image.fromarray(GREY), "JPEG", exif=exif, dpi=(72, 72))))
    assert shown_size(image) == decode(image).shape[:2] == GREY.shape


@pytest.mark.parametrize("kind", ["PNG", "GIF", "BMP"])
def test_a_palette_tells_grey_from_colour(kind):
    images = (Image.fromarray(pixels).convert("RGB").quantize() for pixels in (GREY, COLOUR))
    assert [may_have_colour(open_picture(io.BytesIO(encoded(image, kind)))) for image in images] == [False, True]


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_exif_rotation(kind):
    exif = Image.Exif()
    exif[274] = 6  # shown turned clockwise
    content = encoded(Image.fromarray(GREY), kind, exif=exif)
    found = read(content)[..., 0]
    assert shown_size(open_picture(io.BytesIO(content))) == found.shape
    assert np.abs(found - np.rot90(GREY, -1).astype(int)).mean() < 3


@pytest.mark.parametrize(
    ("content", "status"),
    [
        (b"", "empty"),
        (b"<html>", "not an image"),
        (encoded(Image.fromarray(COLOUR), "JPEG")[:-60], "damaged"),
        (encoded(Image.fromarray(COLOUR), "PNG")[:-60], "damaged"),
        (png(9000, 9000, 8, 0, b""), "too large"),
        (png(10_000, 10_000, 8, 0, b""), "too large"),
        (png(90_000, 90_000, 8, 0, b""), "too large"),
    ],
    ids=range(7),
)
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_unreadable_files(content, status):
    with pytest.raises(Unreadable, match=status):
        read(content)


def test_fitting_crops_the_centre_and_does_not_squash():
    stripes = np.kron(np.array([[0, 200, 200, 200, 0]], np.uint8), np.ones((20, 10), np.uint8))[..., None]
    assert np.array_equal(fit(stripes, (3, 10, 10)), np.full((3, 10, 10), 200))
