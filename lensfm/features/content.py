"""Texts and vectors as attributes. What is learned of them comes from the rated rows alone."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from lensfm.core.arrays import Array, Csr, indptr_of, positions_of, rank_in_group
from lensfm.core.errors import LensfmError
from lensfm.core.threads import serial_blas
from lensfm.features.attributes import Attribute

# A factor model pays for each of a row's features in every step, so it gets only so many: a text's
# heaviest words, or a vector's leading principal components.
MOST_FEATURES = 64
DESCRIBING_WORDS = 3
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\x{30FC}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"


def words_of(texts: Sequence[str | None]) -> list[list[str]]:
    """Split each text into its runs of letters and digits, in lower case.

    In a script that is written without spaces, each pair of neighbouring characters is a word.
    """
    import pyarrow as pa
    import pyarrow.compute as pc

    folded = [unicodedata.normalize("NFKC", text or "").casefold() for text in texts]
    spaced = pc.replace_substring_regex(pa.array(folded, pa.large_string()), r"[^\pL\pM\pN]+", " ")
    marked = pc.replace_substring_regex(spaced, f"([{_UNSPACED}]+)", r" _\1 ")

    def split(run: str) -> list[str]:
        if not run.startswith("_"):
            return [run]
        return [run[n : n + 2] for n in range(1, max(2, len(run) - 1))]

    return [[word for run in text.split() for word in split(run)] for text in marked.to_pylist()]


@dataclass(frozen=True)
class TextAttribute(Attribute):
    """The matrix counts each word. A word weighs (1 + log count) * idf, and a row has length 1.

    With n training rows of which df have the word, idf = 1 + log((1 + n) / (1 + df)).
    """

    kind: str = "text"
    idf: Array | None = None  # of the words of training, and then of any other word

    @staticmethod
    def learn(name: str, values: Sequence[Any]) -> Attribute:
        return TextAttribute(name, [], Csr.from_lists([]), 0).encode(values)

    def encode(self, values: Sequence[Any]) -> Attribute:
        counts = [Counter(words) for words in words_of(values)]
        labels = self.labels + sorted(set(chain.from_iterable(counts)).difference(self.labels))
        column = {label: position for position, label in enumerate(labels)}
        pattern = Csr.from_lists([[column[word] for word in row] for row in counts])
        data = np.fromiter(chain.from_iterable(row.values() for row in counts), np.float32)
        return replace(self, labels=labels, matrix=replace(pattern, data=data))

    def trained_on(self, n_rows: int) -> Attribute:
        """Put the most frequent words first. Those that two rows share are features."""
        trained = self.matrix.indices[: self.matrix.indptr[n_rows]]
        frequency = np.bincount(trained, minlength=len(self.labels))
        order = np.lexsort((np.argsort(np.argsort(np.array(self.labels, object))), -frequency))
        known = np.append(frequency[order][: np.count_nonzero(frequency)], 0)
        return replace(
            self,
            labels=[self.labels[each] for each in order.tolist()],
            matrix=self.matrix.map_columns(positions_of(order, len(order))),
            n_features=int(np.count_nonzero(frequency > 1)),
            idf=(1 + np.log((1 + n_rows) / (1 + known))).astype(np.float32),
        )

    @cached_property
    def unit_vectors(self) -> Csr:
        """The TF-IDF weights of the words of training. Other words count only in the length."""
        matrix, rows = self.matrix, self.matrix.entry_rows
        assert matrix.data is not None and self.idf is not None
        weights = (1 + np.log(matrix.data)) * self.idf.take(matrix.indices, mode="clip")
        weights /= np.sqrt(np.bincount(rows, weights**2))[rows]
        return replace(matrix, data=weights).keep(matrix.indices < len(self.idf) - 1)

    @cached_property
    def features(self) -> Csr:
        shared = self.unit_vectors.keep(self.unit_vectors.indices < self.n_features)
        if shared.sizes.max(initial=0) <= MOST_FEATURES:
            return shared
        heaviest_first = np.argsort(-np.asarray(shared.data), kind="stable")
        return shared.keep(rank_in_group(shared.entry_rows, heaviest_first) < MOST_FEATURES)

    def describe(self, row: int) -> str:
        """Return one row's heaviest words."""
        own = self.take(np.array([row])).features
        heaviest = own.indices[np.argsort(-np.asarray(own.data))[:DESCRIBING_WORDS]]
        return " ".join(self.labels[word] for word in heaviest)


@dataclass(frozen=True)
class VectorAttribute(Attribute):
    """The matrix has each vector as given, or an empty row. Its labels number the dimensions."""

    kind: str = "vector"
    mean: Array | None = None  # of the training rows
    components: Array | None = None  # [dimensions, n_features]

    @staticmethod
    def learn(name: str, values: Sequence[Any]) -> Attribute:
        labels = [str(n + 1) for n in range(len(next(filter(None, values))))]
        return VectorAttribute(name, labels, Csr.from_lists([]), 0).encode(values)

    def encode(self, values: Sequence[Any]) -> Attribute:
        given, size = list(filter(None, values)), len(self.labels)
        if given and len(given[0]) != size:
            raise LensfmError(
                f"the vectors of {self.name!r} have {len(given[0])} numbers, and the model's {size}"
            )
        vectors = np.array(given, np.float32).reshape(-1, size)
        return replace(self, matrix=_as_rows(vectors, np.array([bool(v) for v in values], bool)))

    def _given(self) -> Array:
        """Return the vectors of the rows that have one."""
        return np.asarray(self.matrix.data).reshape(-1, len(self.labels))

    def trained_on(self, n_rows: int) -> Attribute:
        vectors = self._given()[: np.count_nonzero(self.matrix.sizes[:n_rows])]
        mean = vectors.sum(axis=0, dtype=float) / max(len(vectors), 1)
        with serial_blas():
            centred = vectors - mean
            axes = np.linalg.eigh(centred.T @ centred).eigenvectors[:, ::-1][:, :MOST_FEATURES]
        return replace(
            self,
            n_features=axes.shape[1],
            mean=mean.astype(np.float32),
            components=np.ascontiguousarray(axes, np.float32),
        )

    @cached_property
    def unit_vectors(self) -> Array:
        """The vectors less their mean, scaled to length 1, as [rows, dimensions]."""
        centred = self._given() - self.mean
        lengths = np.linalg.norm(centred, axis=1, keepdims=True)
        vectors = np.zeros((len(self.matrix), len(self.labels)), np.float32)
        vectors[self.matrix.sizes > 0] = centred / np.where(lengths > 0, lengths, 1)
        return vectors

    @cached_property
    def features(self) -> Csr:
        has_one = self.matrix.sizes > 0
        with serial_blas():
            return _as_rows(self.unit_vectors[has_one] @ self.components, has_one)

    def describe(self, row: int) -> str:
        return self.name


def _as_rows(vectors: Array, has_one: Array) -> Csr:
    """Return a matrix with these vectors in the rows of the mask, and nothing in the others."""
    count, size = vectors.shape
    indices = np.tile(np.arange(size, dtype=np.int32), count)
    return Csr(indptr_of(has_one * size), indices, vectors.ravel())
