"""The classes of a conditional model, and the labels that pick among them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from latentry.errors import UserError

# A class for each image, or one for all: by its name, or by its place in `classes`.
Labels = Tensor | np.ndarray | Sequence[int] | Sequence[str] | int | str
NAMES_SHOWN = 40


class LabelError(UserError, ValueError):
    """A ValueError, as are the model's other refusals of an argument."""


@dataclass(frozen=True)
class Classes:
    """The names and sizes of the classes that a model or its sampler knows, if there are any."""

    names: tuple[str, ...] = ()
    counts: tuple[int, ...] = ()  # of training images

    @classmethod
    def counted(cls, names: Sequence[str], labels: np.ndarray | None) -> "Classes":
        if labels is None or not names:
            raise UserError(
                "model.conditional needs labels, and these images have no classes. Give each class a subfolder, or "
                "an array its `labels`, or set model.conditional to false."
            )
        return cls(tuple(names), tuple(np.bincount(labels, minlength=len(names)).tolist()))

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> "Classes":
        return cls(tuple(config.get("classes", ())), tuple(config.get("class_counts", ())))

    @property
    def config(self) -> dict[str, Any]:
        return {"classes": list(self.names), "class_counts": list(self.counts)} if self else {}

    def __len__(self) -> int:
        return len(self.names)

    def __str__(self) -> str:
        more = f" and {len(self) - NAMES_SHOWN:,} more, all in its config.json" if len(self) > NAMES_SHOWN else ""
        return f"The model's classes are {', '.join(self.names[:NAMES_SHOWN])}{more}."

    def largest(self, count: int) -> list[str]:
        """Return the names of at most `count` classes, those with the most training images, in label order."""
        places = sorted(range(len(self)), key=lambda place: -self.counts[place])[:count]
        return [self.names[place] for place in sorted(places) if self.counts[place]]

    def numbers(self, labels: Labels | None, count: int) -> Tensor:
        """Turn labels into class numbers (count,), on the CPU.

        -1 stands for no label, which is all that a model without classes takes.
        """
        given = labels.numpy(force=True) if isinstance(labels, Tensor) else np.array(-1 if labels is None else labels)
        if given.shape not in ((), (count,)):
            raise LabelError(f"Give one label, or one for each of the {count:,} images, not shape {given.shape}.")
        if not self:
            if given.size and (given.dtype.kind != "i" or (given != -1).any()):
                raise LabelError(
                    "This model has no classes. Train with model.conditional: true. In latent diffusion, the denoiser "
                    "then has them, and the autoencoder does not."
                )
        elif given.dtype.kind in "UO":
            given = self._by_name(given)
        elif labels is None:
            raise LabelError(f"This model is conditional, so it needs `labels`. {self}")
        elif given.size and (given.dtype.kind not in "iu" or given.min() < 0 or given.max() >= len(self)):
            raise LabelError(
                f"A label is a class's name, such as {self.names[-1]!r} in quotes, or its place from 0 to "
                f"{len(self) - 1} as an integer. {self}"
            )
        return torch.from_numpy(given.astype(np.int64)).expand(count)

    def to_sample(self, labels: Labels | None, count: int, generator: torch.Generator) -> Tensor:
        """Return `labels` as numbers or, without them, a class for each sample, as often as training had it."""
        if self and labels is None and count:
            return torch.multinomial(torch.tensor(self.counts, dtype=torch.float64), count, True, generator=generator)
        numbers = self.numbers(labels, count)
        if self and (empty := [self.names[n] for n in numbers.unique().tolist() if not self.counts[n]]):
            raise LabelError(f"The class {empty[0]!r} had no training images, so the model cannot sample it.")
        return numbers

    def matched(self, labels: np.ndarray, names: Sequence[str]) -> np.ndarray:
        """Renumber the labels of a source whose classes are `names` as this model does.

        Without classes, they stay as they are.
        """
        if not self:
            return labels
        if not names or (labels < 0).any():
            raise LabelError(
                "This model is conditional, and these images have no labels. Give each of several classes a folder, "
                f"an array its `labels`, or a command --class if all its images are of one class. {self}"
            )
        used, rows = np.unique(labels, return_inverse=True)
        found = np.array(names)[used]
        if all(map(str.isdecimal, found)) and not any(map(str.isdecimal, self.names)):  # numbers for named classes
            return self.numbers(found.astype(np.int64), len(found)).numpy()[rows]
        return self._by_name(found)[rows]

    def for_images(self, labels: np.ndarray, names: Sequence[str], instead: str | None = None) -> Tensor:
        """Return what a command gives the model with a source's images: their own labels, or one class `instead`."""
        return self.numbers(self.matched(labels, names) if self and instead is None else instead, len(labels))

    def _by_name(self, given: np.ndarray) -> np.ndarray:
        places, names = {name: place for place, name in enumerate(self.names)}, given.ravel().tolist()
        if unknown := [name for name in names if name not in places]:
            raise LabelError(f"There is no class {unknown[0]!r}. {self}")
        return np.array([places[name] for name in names], np.int64).reshape(given.shape)


NO_CLASSES = Classes()
