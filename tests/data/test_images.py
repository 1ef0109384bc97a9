import io
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, PngImagePlugin

from latentry.data.fetched import printable
from latentry.data.images import decode, read_header
from latentry.data.samples import Samples
from latentry.data.statuses import Unreadable

GREY = np.kron(np.array([[0, 85, 170], [255, 170, 85]], np.uint8), np.ones((16, 16), np.uint8))
COLOUR = np.stack([GREY, 255 - GREY, GREY // 2], 2)


def encoded(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def header(content):
    return read_header(io.BytesIO(content))


def read(content, bit_depth=16):
    found = decode(header(content))
    return found.levels(bit_depth) if isinstance(found, Samples) else found


def tiff(values, **options):
    tifffile.imwrite(file := io.BytesIO(), values, **options)
    return file.getvalue()


def widened(levels, bits=16):
    return np.rint(levels * ((2**bits - 1) / 255)).astype(np.uint16)


def png(width, height, bits, colour_type, rows):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, bits, colour_type, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(b"\0" + rows)) + chunk(b"IEND", b"")


@pytest.mark.parametrize(
    ("mode", "kind"),
    [
        *(("RGB", kind) for kind in ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "AVIF", "HEIF", "PPM")),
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


@pytest.mark.parametrize("pixels", [GREY, COLOUR, np.dstack([GREY] * 3)], ids=["grey", "colour", "grey as RGB"])
def test_a_plain_png_is_read_as_one_with_metadata_is(pixels):
    plain, other = (encoded(Image.fromarray(pixels), "PNG", **options) for options in ({}, {"dpi": (9, 9)}))
    assert header(plain)[:3] == header(other)[:3] and np.array_equal(read(plain), read(other))
    assert np.array_equal(read(plain[:-13] + b"?" + plain[-12:]), read(other))  # a checksum, which viewers ignore


def test_a_transparent_palette_entry_is_white_and_a_gif_gives_its_first_frame():
    first, second = Image.fromarray(GREY), Image.fromarray(255 - GREY)
    assert read(encoded(first.convert("P"), "PNG", transparency=0))[0, 0, 0] == 255
    assert np.array_equal(read(encoded(first, "GIF", save_all=True, append_images=[second]))[..., 0], GREY)


@pytest.mark.parametrize("exif", [b"Exif\0\0garbage!garbage!", b"Exif\0\0II*\0\x08"])
def test_damaged_metadata_does_no_harm(exif):
    content = encoded(Image.fromarray(GREY), "JPEG", exif=exif, dpi=(72, 72))
    assert header(content).size == read(content).shape[:2] == GREY.shape


@pytest.mark.parametrize("kind", ["PNG", "GIF", "BMP"])
def test_a_palette_tells_grey_from_colour(kind):
    images = (Image.fromarray(pixels).convert("RGB").quantize() for pixels in (GREY, COLOUR))
    assert [header(encoded(image, kind)).channels for image in images] == [1, 3]


UPRIGHT = {
    1: GREY,
    2: GREY[:, ::-1],
    3: GREY[::-1, ::-1],
    4: GREY[::-1],
    5: GREY.T,
    6: np.rot90(GREY, -1),
    7: GREY[::-1, ::-1].T,
    8: np.rot90(GREY),
}


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF", "HEIF", "16-bit PNG", "16-bit TIFF"])
def test_every_exif_orientation(kind):
    image = Image.fromarray(widened(GREY) if "16" in kind else GREY)
    for orientation, expected in UPRIGHT.items():
        exif = Image.Exif()
        exif[274] = orientation
        content = encoded(image, kind.split()[-1], exif=exif.tobytes())
        found = read(content)[..., 0]
        assert header(content).size == found.shape == expected.shape
        assert np.abs(found - expected.astype(int)).mean() < 3


DEEP_COLOUR = {
    "TIFF": lambda x: tiff(x),
    "planar": lambda x: tiff(x.transpose(2, 0, 1), photometric="rgb", planarconfig="separate"),
    "LZW": lambda x: tiff(x, compression="lzw", predictor=True),
    "tiled big-endian BigTIFF": lambda x: tiff(x, tile=(16, 16), byteorder=">", bigtiff=True),
    "opaque TIFF": lambda x: tiff(np.dstack([x, np.full_like(x[..., 0], 65535)])),
    "PNG": imagecodecs.png_encode,
    "PPM": lambda x: b"P6 48 32 65535\n" + x.astype(">u2").tobytes(),
    "plain PPM": lambda x: b"P3\n# a comment\n48 32 65535\n" + "\n".join(map(str, x.ravel())).encode(),
}


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
@pytest.mark.parametrize("kind", DEEP_COLOUR)
def test_16_bit_colour_at_each_depth(kind, bits):
    assert np.array_equal(read(DEEP_COLOUR[kind](widened(COLOUR, bits)), bits), COLOUR)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        *((tiff((COLOUR / 255).astype(kind), photometric="rgb"), COLOUR) for kind in ("f2", "f4", "f8")),
        (tiff(np.float32(GREY / 255)), GREY),
        (tiff(COLOUR.transpose(2, 0, 1), photometric="rgb", planarconfig="separate"), COLOUR),
        (tiff(widened(GREY, 12), bitspersample=12), GREY),
        (tiff(widened(255 - GREY), photometric="miniswhite"), GREY),
        (tiff(widened(np.dstack([255 - COLOUR, 0 * GREY])), photometric="separated"), COLOUR),
        (tiff(widened(np.dstack([0 * COLOUR, 255 - GREY])), extrasamples=["assocalpha"]), GREY),
        (encoded(Image.fromarray(GREY), "PPM"), GREY),
        (encoded(Image.fromarray(GREY > 100), "PPM"), 255 * (GREY > 100)),
        (b"P5 48 32 65535\n" + widened(GREY).astype(">u2").tobytes(), GREY),
        (b"P5 48 32 4095\n" + widened(GREY, 12).astype(">u2").tobytes(), GREY),
        (b"P5 48 32 3\n" + (GREY // 85).tobytes(), GREY),
    ],
    ids=range(14),
)
def test_files_that_state_their_range(content, expected):
    assert np.array_equal(read(content), np.atleast_3d(expected))


@pytest.mark.parametrize("kind", ["TIFF", "PNG"])
def test_full_16_bit_colour_has_the_levels_that_pillow_gives(kind):
    content = DEEP_COLOUR[kind](np.random.default_rng(0).integers(0, 65536, (32, 48, 3), np.uint16))
    assert np.array_equal(read(content), Image.open(io.BytesIO(content)))


@pytest.mark.parametrize("compression", ["webp", "zstd", "lzma", "lzw", "zlib", "packbits", "png", "jpeg2000"])
def test_compressed_8_bit_tiff(compression):
    assert np.array_equal(read(tiff(COLOUR, compression=compression)), COLOUR)


@pytest.mark.parametrize("maker", ["imagej", "ome"])
def test_pages_that_are_channels_make_one_image(maker):
    def pages(values, axes):
        return read(tiff(values, photometric="minisblack", metadata={"axes": axes}, **{maker: True}), 12)

    planes = COLOUR.transpose(2, 0, 1)
    assert np.array_equal(pages(planes, "CYX"), COLOUR)
    assert np.array_equal(pages(widened(np.stack([planes, 255 - planes]), 12), "ZCYX"), COLOUR)
    assert np.array_equal(pages(planes, "ZYX"), COLOUR[..., :1])


def test_long_png_metadata_is_read_up_to_a_limit():
    def with_text(length):
        (text := PngImagePlugin.PngInfo()).add_text("workflow", "x" * length, zip=True)
        return encoded(Image.fromarray(COLOUR), "PNG", pnginfo=text)

    assert np.array_equal(read(with_text(5 << 20)), COLOUR)
    with pytest.raises(Unreadable, match="metadata too large"):
        read(with_text(65 << 20))


@pytest.mark.parametrize(
    ("content", "status"),
    [
        (b"", "empty"),
        (b"<html>", "not an image"),
        (encoded(Image.fromarray(COLOUR), "JPEG")[:-60], "damaged"),
        (encoded(Image.fromarray(COLOUR), "PNG")[:-60], "damaged"),
        (tiff(widened(COLOUR))[:-60], "damaged"),
        (imagecodecs.png_encode(widened(COLOUR))[:-60], "damaged"),
        (b"P5 2 2 65535 \0\0", "damaged"),
        (b"II*\0garbage", "damaged"),
        (encoded(Image.fromarray(COLOUR), "AVIF")[:-60], "damaged"),
        (encoded(Image.fromarray(COLOUR), "HEIF")[:-60], "damaged"),
        (tiff(np.float32(COLOUR), photometric="rgb"), "values out of range"),
        (tiff(np.float32(GREY) * np.nan), "values out of range"),
        (tiff(-np.int16(GREY)), "values out of range"),
        (tiff(np.zeros((17, 8, 8), np.uint16), planarconfig="separate"), "more than 16 channels"),
        (bytes(128) + b"DICM", "DICOM"),
        (png(9000, 9000, 8, 0, b""), "too large"),
        (png(10_000, 10_000, 8, 0, b""), "too large"),
        (png(90_000, 90_000, 8, 0, b""), "too large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_unreadable_files(content, status):
    with pytest.raises(Unreadable, match=status):
        read(content)


@pytest.mark.parametrize("count", [2, 4, 5, 16])
@pytest.mark.parametrize("kind", [np.uint8, np.uint16])
def test_every_band_of_a_tiff_is_read(count, kind):
    bands = np.random.default_rng(count).integers(0, 256, (20, 24, count), np.uint8)
    values, grey = (bands if kind is np.uint8 else widened(bands)), {"photometric": "minisblack"}
    planes = values.transpose(2, 0, 1)
    for content in (
        tiff(values, planarconfig="contig", extrasamples=[0] * (count - 1), **grey),
        tiff(planes, planarconfig="separate", extrasamples=[0] * (count - 1), **grey),
        tiff(planes, imagej=True, metadata={"axes": "CYX"}),
        tiff(values, **grey),
        tiff(planes, **grey),
    ):
        assert header(content)[:2] == ((20, 24), count)
        assert np.array_equal(read(content), bands)


def test_a_name_keeps_its_spaces_and_joiners_and_loses_what_steers_a_terminal():
    assert printable(name := "1.00\u202fPM\xa0\U0001f469\u200d\U0001f4bb.png") == name
    assert printable("a\x1b[2J\n\u202e\u2028\udcff.png") == r"a\x1b[2J\n\u202e\u2028\udcff.png"
