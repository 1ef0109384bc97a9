"""The catalogue lists the data sets that `data.source` can name, with their mirrors, checksums and splits."""

from dataclasses import dataclass

IDX_FILES = ("train-images-idx3-ubyte", "train-labels-idx1-ubyte", "t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte")
DIGITS = tuple("0123456789")


@dataclass(frozen=True)
class Archive:
    name: str
    checksum: str
    algorithm: str = "sha256"
    unpacked: bool = False  # the checksum is that of the content, so any compression of it passes


@dataclass(frozen=True)
class DataSet:
    mirrors: tuple[str, ...]
    archives: tuple[Archive, ...]
    classes: tuple[str, ...]
    shape: tuple[int, int, int] = (1, 28, 28)
    counts: tuple[int, int, int] = (50_000, 10_000, 10_000)  # train, validation and test, in the files' order


def _idx(*checksums: str, algorithm: str = "sha256", unpacked: bool = True) -> tuple[Archive, ...]:
    return tuple(Archive(f"{n}.gz", c, algorithm, unpacked) for n, c in zip(IDX_FILES, checksums, strict=True))


CATALOGUE = {
    "mnist-sample": DataSet((), (), DIGITS, counts=(8_000, 1_000, 1_000)),
    "mnist": DataSet(
        ("https://ossci-datasets.s3.amazonaws.com/mnist/", "https://storage.googleapis.com/cvdf-datasets/mnist/"),
        _idx(
            "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
            "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
            "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
            "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
        ),
        DIGITS,
    ),
    "fashion-mnist": DataSet(
        (
            "https://storage.googleapis.com/tensorflow/tf-keras-datasets/",
            "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        ),
        _idx(
            "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
            "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
            "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
            "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
        ),
        ("T-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "ankle boot"),
    ),
    # KMNIST's checksums are those that torchvision gives for its archives.
    "kmnist": DataSet(
        ("https://codh.rois.ac.jp/kmnist/dataset/kmnist/", "http://codh.rois.ac.jp/kmnist/dataset/kmnist/"),
        _idx(
            "bdb82020997e1d708af4cf47b453dcf7",
            "e144d726b3acfaa3e44228e80efcd344",
            "5c965bf0a639b31b8f53240b1b52f4d7",
            "7320c461ea6c1c855c0b718fb2a4b134",
            algorithm="md5",
            unpacked=False,
        ),
        ("o", "ki", "su", "tsu", "na", "ha", "ma", "ya", "re", "wo"),
    ),
    "cifar10": DataSet(
        ("https://www.cs.toronto.edu/~kriz/",),
        (Archive("cifar-10-binary.tar.gz", "c32a1d4ab5d03f1284b67883e8d87530", "md5"),),
        ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"),
        shape=(3, 32, 32),
        counts=(45_000, 5_000, 10_000),
    ),
}
