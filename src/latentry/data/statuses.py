"""A status says in the manifest why a file is left out."""

from typing import NoReturn

# Named as an image that can be read: if it is none, that is reported.
IMAGE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif"),
    *(".avif", ".heic", ".heif", ".hif", ".ppm", ".pgm", ".pbm", ".pnm"),
}
TEXT_SUFFIXES = {".txt", ".md", ".csv", ".tsv", ".json", ".jsonl", ".xml", ".xmp", ".yaml", ".yml", ".html", ".log"}
TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl")
METADATA = tuple(f"metadata{ending}" for ending in TABLE_SUFFIXES)
RAW = "unsupported format: camera RAW"
RAW_WITH_IMAGE = "camera RAW beside a readable image of the same name"
MASK = "mask of another image"
EXTRA_CHANNELS = "unsupported format: more than 16 channels"
DICOM = "unsupported format: DICOM"
OTHER_FORMATS = {
    RAW: "dng cr2 cr3 crw nef nrw arw sr2 srf raf orf rw2 rwl pef srw x3f 3fr iiq erf kdc dcr mef mos mrw",
    DICOM: "dcm dicom ima",
    "unsupported format: raw pixel data": "raw",
    "unsupported format: JPEG 2000": "jp2 j2k j2c jpf jpx",
    "unsupported format: JPEG XL": "jxl",
    "unsupported format: high dynamic range": "exr hdr pfm",
    "unsupported format: vector graphics": "svg svgz eps ai emf wmf",
    "unsupported format: image editor's file": "psd psb xcf kra",
    "unsupported format: scientific image": "nii nrrd mha mhd mrc fits fit fts czi nd2 lif dm3 dm4 mrxs",
    "unsupported format: other image": "tga ico icns pcx dds qoi sgi ras xbm xpm pam jxr wdp jls",
}
CONTAINERS = {
    "video: frames are not extracted": "mp4 m4v mov avi mkv webm mpg mpeg wmv mts 3gp",
    "archive: not opened inside a source": "zip tar gz tgz bz2 xz zst 7z rar",
    "data file: not opened inside a source": "npy npz h5 hdf5 mat nc parquet arrow tfrecord tfrecords pt pkl",
    "document: images are not extracted": "pdf docx pptx",
}
BY_SUFFIX = {f".{end}": status for status, ends in (OTHER_FORMATS | CONTAINERS).items() for end in ends.split()}
# No image is known to be lost, so these don't count towards checks.max_unreadable_share.
HARMLESS = (*CONTAINERS, RAW_WITH_IMAGE, MASK)


class Unreadable(Exception):
    """A file cannot be read as an image. The exception's text is the file's status in the manifest."""


def refuse(status: str) -> NoReturn:
    raise Unreadable(status)


def suffix(name: str) -> str:
    stem, dot, ending = name.rpartition("/")[2].rpartition(".")
    return (dot + ending).lower() if stem else ""


def is_named_as_image(name: str) -> bool:
    return suffix(name) in IMAGE_SUFFIXES


def is_metadata(name: str) -> bool:
    return name.rpartition("/")[2].lower() in METADATA


def describes_images(name: str) -> bool:
    return is_metadata(name) or suffix(name) == ".txt"


def is_raw(name: str) -> bool:
    """Say whether a file is camera RAW, the one fault that its name decides alone."""
    return BY_SUFFIX.get(suffix(name)) == RAW


def may_hold_image(name: str, status: str) -> bool:
    """Say whether a file that cannot be read gets a row in the manifest."""
    if status in ("not an image", "empty"):
        return is_named_as_image(name)
    return suffix(name) not in TEXT_SUFFIXES
