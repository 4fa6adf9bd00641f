"""A lazy view of the rows of an in-memory, memory-mapped or Dask array.

The data are stored in blocks. Each pass reads a block in cache-sized chunks, converts each chunk
to float64, transforms it and passes it to a kernel.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from .._typing import Array, Mask
from .arrays import (
    CLIP_VALUE,
    MIN_CHUNK_ROWS,
    apply_rowwise,
    find_complete_rows,
    find_empty_rows,
    iter_chunk_slices,
    take_rows,
)
from .subsampling import INDEX_BATCH_ROWS, sample_row_mask

type Sums = tuple[Any, ...]  # Statistics that are additive over chunks.
type Tasks[T] = dict[int, Callable[[Array], T]]  # Keyed by block index.
type Transform = Callable[[Array], Array]
type Chunk = tuple[NDArray[Any], ...]  # Rows of X, then the same rows of each row-aligned array.

# Size limit: a view of up to this many elements, 32 MB, may be held in memory.
MAX_IN_MEMORY_ELEMENTS = 2**22


class Blocks(Protocol):
    """Storage of the rows in consecutive blocks."""

    def reduce[T](self, tasks: Tasks[T], combine: Callable[[Sequence[T]], T]) -> T:
        """Run each task on its block, and combine the results in block order."""

    def fix_row_order(self, row_masks: list[Mask], /) -> Blocks:
        """Return blocks whose nonempty rows are at `row_masks`, one per block, in every pass."""

    def __len__(self) -> int: ...


@dataclass(frozen=True)
class SingleBlock:
    """An in-memory or memory-mapped array, as a single block."""

    X: Array

    def reduce[T](self, tasks: Tasks[T], combine: Callable[[Sequence[T]], T]) -> T:
        """Run the task of block 0."""
        return tasks[0](self.X)

    def fix_row_order(self, row_masks: list[Mask], /) -> SingleBlock:
        """Return `self`: the row order of an array is already fixed."""
        return self

    def __len__(self) -> int:
        return 1


@dataclass(frozen=True)
class ChunkedArray:
    """The rows that `row_mask` selects, minus `center`, after `transforms`.

    The sample has `n_rows` rows. Those that a pass does not yield count as missing.
    """

    blocks: Blocks
    block_lengths: Sequence[int]  # The number of rows in each block.
    row_mask: Mask  # The stored rows that a pass reads, shape (sum(lengths),).
    n_observed: int  # Rows that a pass yields: fewer than it reads if a transform drops some.
    n_rows: int  # Observed or missing. A subsample has fewer than sum(lengths).
    n_columns: int  # After the transforms.
    has_incomplete_rows: bool  # Whether a yielded row may contain NaN.
    center: Array | None = None  # Subtracted before the transforms.
    transforms: tuple[Transform, ...] = ()

    @classmethod
    def from_array(cls, X: Array, n_rows: int | None = None) -> ChunkedArray:
        """Return a view of `X`, the observed rows of a sample of `n_rows` (default ``len(X)``)."""
        n, d = X.shape
        has_incomplete_rows = not find_complete_rows(X).all()
        return cls(SingleBlock(X), [n], np.ones(n, bool), n, n_rows or n, d, has_incomplete_rows)

    @property
    def n_missing(self) -> int:
        """Number of missing rows."""
        return self.n_rows - self.n_observed

    @property
    def has_nan(self) -> bool:
        """Whether any row or entry is missing."""
        return self.has_incomplete_rows or self.n_missing > 0

    @cached_property
    def moments(self) -> tuple[Array, Array]:
        """Mean and maximum likelihood covariance. The rows must be complete."""
        # Centering on one row avoids cancellation, and gives a constant column exactly 0 variance.
        origin = self._read_first_row()
        # Each chunk also writes and adds a d x d matrix, which should not dominate its cost.
        d = self.n_columns
        min_rows = max(MIN_CHUNK_ROWS, min(8 * d, 2 * MAX_IN_MEMORY_ELEMENTS // d))
        with np.errstate(over="ignore", invalid="ignore"):
            column_sums, gram = self.subtract(origin).sum_chunks(
                lambda X: (np.ones(len(X)) @ X, X.T @ X), min_rows=min_rows
            )
            offset = column_sums / self.n_observed
            covariance = gram / self.n_observed - np.outer(offset, offset)
        return origin + offset, check_finite_moments(covariance)

    def subtract(self, vector: Array) -> ChunkedArray:
        """Subtract `vector`, of shape (n_columns,), from each row."""
        if self.transforms:
            return self.transform(lambda X: X - vector)
        return replace(self, center=vector if self.center is None else self.center + vector)

    def project(self, matrix: Array) -> ChunkedArray:
        """Multiply each row by `matrix`, of shape (n_columns, n_components)."""
        return self.transform(lambda X: X @ matrix, n_columns=matrix.shape[1])

    def scale_to_float32(self, scale: Array) -> ChunkedArray:
        """Multiply the columns by `scale`, cast to float32 and clip to `CLIP_VALUE`."""

        def scale_chunk(X: Array) -> Array:
            with np.errstate(over="ignore", invalid="ignore"):
                scaled: Array = apply_rowwise(np.multiply, X, scale).astype(np.float32)
            return scaled.clip(-CLIP_VALUE, CLIP_VALUE, out=scaled)

        return self.transform(scale_chunk)

    def transform(self, function: Transform, **changes: Any) -> ChunkedArray:
        """Apply `function` lazily to each chunk. `changes` sets the fields that it affects."""
        return replace(self, transforms=(*self.transforms, function), **changes)

    def drop_incomplete_rows(self) -> ChunkedArray:
        """Count the rows that contain NaN as missing."""
        return self._filter_rows(find_complete_rows)

    def drop_empty_rows(self) -> ChunkedArray:
        """Count the rows that are all NaN after the transforms as missing."""
        return self._filter_rows(lambda X: ~find_empty_rows(X))

    def restore_empty_rows(self) -> ChunkedArray:
        """Yield the all-NaN rows too. The transforms must not drop rows."""
        n = len(self.row_mask)
        return replace(
            self, row_mask=np.ones(n, bool), n_observed=n, has_incomplete_rows=self.has_nan
        )

    def exclude_rows(self, is_excluded: Mask) -> ChunkedArray:
        """Remove rows from the sample, so that they count as neither observed nor missing."""
        row_mask = self.row_mask & ~is_excluded
        n_observed = int(np.count_nonzero(row_mask))
        n_rows = self.n_rows - int(np.count_nonzero(is_excluded))
        return replace(self, row_mask=row_mask, n_observed=n_observed, n_rows=n_rows)

    def _filter_rows(self, predicate: Callable[[Array], Mask]) -> ChunkedArray:
        if not self.has_incomplete_rows:
            return self
        # Filter by value, not by index: a Dask DataFrame's row order can change between passes.
        rows = self.transform(lambda X: X[predicate(X)])
        counts = rows.sum_chunks(lambda X: (len(X), find_complete_rows(X).sum()))
        n_observed, n_complete = map(int, counts or (0, 0))
        return replace(rows, n_observed=n_observed, has_incomplete_rows=n_complete < n_observed)

    def sample_row_mask(self, size: int, rng: np.random.Generator | None = None) -> Mask:
        """Return the mask of a random sample of the stored rows, about `size` of them observed."""
        n = len(self.row_mask)
        return sample_row_mask(n, size * n // max(self.n_observed, 1), rng)

    def select_rows(self, is_sampled: Mask) -> ChunkedArray:
        """Return the subsample that `is_sampled`, a mask over the stored rows, selects."""
        if is_sampled.all():
            return self
        rows = replace(self, row_mask=is_sampled & self.row_mask)
        drops_rows = self.n_observed < np.count_nonzero(self.row_mask)
        count = int(sum(rows.map_chunks(len)) if drops_rows else np.count_nonzero(rows.row_mask))
        n_rows = round(int(np.count_nonzero(is_sampled)) * self.n_rows / len(is_sampled))
        return replace(rows, n_observed=count, n_rows=max(n_rows, count))

    def subsample(self, size: int, rng: np.random.Generator | None = None) -> ChunkedArray:
        """Return a random subsample that has about `size` observed rows."""
        return self.select_rows(self.sample_row_mask(size, rng))

    def materialize(self) -> ChunkedArray:
        """Evaluate a small transformed view, so that later passes do not read the blocks."""
        is_too_large = self.n_observed * self.n_columns > MAX_IN_MEMORY_ELEMENTS
        if is_too_large or not self.n_observed or not self.transforms:
            return self
        return ChunkedArray.from_array(self.to_array(), self.n_rows)

    def to_array(self) -> Array:
        """Return the observed rows, with shape (n_observed, n_columns)."""
        chunks = self.map_chunks(np.asarray, max(self.n_observed, 1))
        if not chunks:
            return np.empty((0, self.n_columns))
        return np.concatenate(chunks) if len(chunks) > 1 else chunks[0]

    def map_chunks[T](
        self, kernel: Callable[[Array], T], min_rows: int = MIN_CHUNK_ROWS
    ) -> list[T]:
        """Return the result of `kernel` for each chunk, in order. It may overwrite its chunk."""
        return self._reduce(
            lambda chunks: [kernel(*chunk) for chunk in chunks], concatenate_lists, min_rows, ()
        )

    def sum_chunks(
        self, kernel: Callable[..., Sums], *row_arrays: NDArray[Any], min_rows: int = MIN_CHUNK_ROWS
    ) -> Sums:
        """Return the elementwise sum of the tuples that `kernel` returns for the chunks.

        Each of `row_arrays` has one entry per stored row, and `kernel` also receives the entries
        of its chunk. The transforms must then not drop rows.
        """
        return self._reduce(
            lambda chunks: sum_tuples(kernel(*chunk) for chunk in chunks),
            sum_tuples,
            min_rows,
            row_arrays,
        )

    def _read_first_row(self) -> Array:
        is_first = np.zeros(len(self.row_mask), bool)
        is_first[self.row_mask.argmax()] = True
        X_first = replace(self, row_mask=is_first).to_array()
        # If a transform drops that row, a full pass is needed.
        return np.asarray(X_first[0] if len(X_first) else self.map_chunks(lambda X: X[0].copy())[0])

    def _reduce[T](
        self,
        fold: Callable[[Iterator[Chunk]], T],
        combine: Callable[[Sequence[T]], T],
        min_rows: int,
        row_arrays: tuple[NDArray[Any], ...],
    ) -> T:
        """Run one pass: `fold` reduces the chunks of a block, and `combine` the blocks' results."""
        boundaries = np.cumsum(self.block_lengths)[:-1]
        splits = (np.split(values, boundaries) for values in (self.row_mask, *row_arrays))
        fold_block = partial(_fold_block, fold, self.center, self.transforms, min_rows)
        tasks: Tasks[T] = {
            k: partial(fold_block, np.packbits(mask), block_arrays)
            for k, (mask, *block_arrays) in enumerate(zip(*splits, strict=True))
            if mask.any()
        }
        return self.blocks.reduce(tasks, combine) if tasks else combine([])


def check_finite_moments(moments: Array) -> Array:
    """Return `moments`, or raise ValueError if they have overflowed."""
    if not np.isfinite(moments).all():
        raise ValueError("X contains values so large that their squares overflow. Rescale X.")
    return moments


def sum_tuples(tuples: Iterator[Sums] | Sequence[Sums]) -> Sums:
    """Return the elementwise sum of `tuples`, skipping empty ones."""
    total: Sums = ()
    for terms in filter(None, tuples):
        total = tuple(a + b for a, b in zip(total, terms, strict=True)) if total else terms
    return total


def concatenate_lists[T](lists: Sequence[list[T]]) -> list[T]:
    """Return the items of `lists` in one list, in order."""
    return [item for items in lists for item in items]


def _fold_block[T](
    fold: Callable[[Iterator[Chunk]], T],
    center: Array | None,
    transforms: tuple[Transform, ...],
    min_rows: int,
    packed_mask: NDArray[np.uint8],
    row_arrays: list[NDArray[Any]],
    block: Array,
) -> T:
    """Apply `fold` to the transformed chunks of the rows of `block` that `packed_mask` selects."""

    def iter_chunks() -> Iterator[Chunk]:
        for start in range(0, len(block), INDEX_BATCH_ROWS):
            mask = np.unpackbits(packed_mask[start // 8 : (start + INDEX_BATCH_ROWS) // 8])
            indices = start + np.flatnonzero(mask.view(bool))
            for chunk in iter_chunk_slices(len(indices), block.shape[1]):
                X = take_rows(block, indices[chunk])
                if center is not None:
                    apply_rowwise(np.subtract, X, center)
                for transform in transforms:
                    X = transform(X) if len(X) else X
                if len(X):
                    yield X, *(values[indices[chunk]] for values in row_arrays)

    n_selected = int(np.bitwise_count(packed_mask).sum())
    return fold(_merge_chunks(iter_chunks(), min_rows, n_selected))


def _merge_chunks(chunks: Iterator[Chunk], min_rows: int, n_remaining: int) -> Iterator[Chunk]:
    """Yield chunks of at least `min_rows` rows, except the last. `n_remaining` bounds the total."""
    buffers: Chunk = ()
    n_buffered = 0
    for chunk in chunks:
        while size := min(len(chunk[0]), min_rows - n_buffered):
            capacity = min(min_rows, n_remaining)
            if not buffers and size >= capacity:
                yield chunk
                break
            # Copying each chunk immediately lets the next one reuse its memory, which is cached.
            buffers = buffers or tuple(
                np.empty_like(values, shape=(capacity, *values.shape[1:])) for values in chunk
            )
            for buffer, values in zip(buffers, chunk, strict=True):
                buffer[n_buffered : n_buffered + size] = values[:size]
            chunk = tuple(values[size:] for values in chunk)
            n_buffered += size
            if n_buffered == min_rows:
                yield buffers
                buffers, n_buffered = (), 0
                n_remaining -= min_rows
    if buffers:
        yield tuple(buffer[:n_buffered] for buffer in buffers)
