"""Row blocks of a Dask array or DataFrame. This is the only module that imports Dask."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from dask.delayed import delayed
from numpy.typing import NDArray

from .._typing import Array, Mask
from .arrays import find_empty_rows
from .chunked import Tasks, concatenate_lists
from .column_types import ColumnProfile
from .frames import read_column
from .sample_metadata import PERSIST_HINT
from .schema import ColumnRequest

# The number of results that one task of the tree reduction combines on a worker.
FAN_IN = 8


@dataclass(frozen=True)
class DaskBlocks:
    """The `Blocks` protocol for a Dask collection."""

    blocks: list[Any]  # Delayed blocks of consecutive rows, each with all the columns.

    @classmethod
    def from_collection(cls, X: Any, convert: Callable[[Any], Array]) -> DaskBlocks:
        """Split `X` into row blocks, to which the workers apply `convert`."""
        blocks = X.to_delayed() if hasattr(X, "columns") else X.rechunk({1: -1}).to_delayed().flat
        return cls([delayed(convert)(block) for block in blocks])

    def reduce[T](self, tasks: Tasks[T], combine: Callable[[Sequence[T]], T]) -> T:
        """Run each task on its block, and combine the results in block order."""
        results = [delayed(task)(self.blocks[k]) for k, task in tasks.items()]
        while len(results) > 1:
            starts = range(0, len(results), FAN_IN)
            results = [delayed(combine)(results[k : k + FAN_IN]) for k in starts]
        result: T = results[0].compute()
        return result

    def fix_row_order(self, row_masks: list[Mask]) -> DaskBlocks:
        """Keep the nonempty rows at `row_masks` on every pass, though a shuffle reorders them."""
        pairs = zip(self.blocks, map(np.packbits, row_masks), strict=True)
        return DaskBlocks([delayed(_move_nonempty_rows)(block, bits) for block, bits in pairs])

    def add_checksums(self) -> DaskBlocks:
        """Compute each block's checksum in one pass, and verify it on every later pass."""
        tasks: Tasks[list[int]] = dict.fromkeys(range(len(self)), _compute_checksum)
        checksums: list[int] = self.reduce(tasks, concatenate_lists)
        pairs = zip(self.blocks, checksums, strict=True)
        return DaskBlocks([delayed(_verify_checksum)(block, checksum) for block, checksum in pairs])

    def __len__(self) -> int:
        return len(self.blocks)


def profile_dask_columns(X: Any, request: ColumnRequest) -> list[ColumnProfile]:
    """Profile the columns in `request` of the Dask DataFrame `X`, in one pass."""
    blocks = DaskBlocks(list(X.to_delayed()))
    profile_block = partial(_profile_block, list(request.values()))
    return blocks.reduce(dict.fromkeys(range(len(blocks)), profile_block), _merge_profiles)


def _profile_block(keys: list[Any], block: Any) -> list[ColumnProfile]:
    return [ColumnProfile.from_column(read_column(block[key]), key) for key in keys]


def _merge_profiles(blocks: Sequence[list[ColumnProfile]]) -> list[ColumnProfile]:
    return [ColumnProfile.merge_blocks(profiles) for profiles in zip(*blocks, strict=True)]


def _compute_checksum(X: Array) -> list[int]:
    return [zlib.crc32(np.ascontiguousarray(X).data)]


def _verify_checksum(X: Array, checksum: int) -> Array:
    if _compute_checksum(X) != [checksum]:
        raise ValueError(f"X has a different row order each time it is computed. {PERSIST_HINT}")
    return X


def _move_nonempty_rows(X: Array, packed_mask: NDArray[np.uint8]) -> Array:
    expected_mask = np.unpackbits(packed_mask, count=len(X)).view(bool)
    actual_mask = ~find_empty_rows(X)
    if np.array_equal(expected_mask, actual_mask):
        return X
    if np.count_nonzero(expected_mask) != np.count_nonzero(actual_mask):
        raise ValueError("X has different rows each time it is computed. Call X.persist() first.")
    reordered = np.full_like(X, np.nan)
    reordered[expected_mask] = X[actual_mask]
    return reordered
