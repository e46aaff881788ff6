"""The base learners, each of which turns a sample's distances into a score for each label."""

import ctypes
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from geoindex.methods.combined.features import (
    DISTANCE_NAMES,
    FOURTH_ROOT,
    Distances,
    FeatureSpace,
    convert_to_distances,
)
from geoindex.methods.combined.parameters import Parameters, Regression
from geoindex.methods.combined.profiles import Profiles, select_evenly
from geoindex.runtime.arrays import Bools, Floats, Floats32, Ints
from geoindex.runtime.jit import kernel
from geoindex.runtime.threads import map_ordered

_JITTER = 2e-3
"""Keeps a kernel matrix with float32 rounding errors positive definite."""
_MAX_FLOAT64_BLOCK_SIZE = 1_600
_CHUNK_SIZE = 128


class Evidence(NamedTuple):
    """What the base learners say of some samples, for the labels or for the values of a coarser level."""

    ridge_scores: Floats32
    """(n_samples, n_labels, n_regressions): near 1 among a label's references, and near 0 far from them."""
    distances: Floats32
    """(n_samples, n_labels): to the label's nearest reference; infinite if all are held out."""
    mean_similarities: Floats32
    """(n_samples, n_labels): the mean of the first regression's kernel over the label's references."""
    votes: Floats32
    """(n_samples, n_labels): the TSVQ votes for each of the label's references; NaN without a tree."""
    novelties: Floats
    """(n_samples,)"""

    @classmethod
    def concatenate(cls, parts: Sequence[Evidence]) -> Evidence:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def select_samples(self, rows: Bools | Ints) -> Evidence:
        return Evidence._make(values[rows] for values in self)

    def merge_labels(self, codes: Ints) -> Evidence:
        """Return the evidence for coarser values. `codes`, of shape (n_labels,), has each label's value."""
        return Evidence(
            reduce_by_code(np.add, self.ridge_scores, codes),
            reduce_by_code(np.minimum, self.distances, codes),
            reduce_by_code(np.maximum, self.mean_similarities, codes),
            reduce_by_code(np.maximum, self.votes, codes),
            self.novelties,
        )


def _find_runs(codes: Ints) -> tuple[Ints, Ints]:
    """Return the order that sorts `codes`, and the start of each code in it."""
    order = np.argsort(codes, kind="stable")
    return order, np.searchsorted(codes[order], np.arange(codes.max() + 1))


def reduce_by_code(operation: np.ufunc, values: NDArray[Any], codes: Ints) -> NDArray[Any]:
    """Reduce the second axis of `values` over the elements that share one of `codes`."""
    order, starts = _find_runs(codes)
    return operation.reduceat(values.take(order, axis=1), starts, axis=1)


class Block(NamedTuple):
    """A regression on some of the references. Its predictions without any of them have a closed form."""

    regression_index: int
    members: Ints
    precision: NDArray[np.floating]
    """(n_members, n_members): the inverse of the penalised kernel matrix."""
    coefficients: NDArray[np.floating]
    """(n_members, n_labels), divided by the number of blocks."""

    def compute_correction(self, kernels: Floats32, holdout_mask: Bools) -> NDArray[np.floating]:
        """Return how much lower the predictions for `kernels` (n_samples, n_members) are after a holdout."""
        hidden = np.flatnonzero(holdout_mask[self.members])
        rows = self.precision[hidden]
        return kernels @ rows.T @ np.linalg.solve(rows[:, hidden], self.coefficients[hidden])


@dataclass(frozen=True)
class Learners:
    labels: Ints
    """(n_references,)"""
    mean_distances: Floats
    """(n_distances,), between the references."""
    coefficients: Floats32
    """(n_regressions, n_references, n_labels)"""

    @cached_property
    def _label_runs(self) -> tuple[Ints, Ints]:
        return _find_runs(self.labels)

    def compute_evidence(
        self,
        distances: Distances,
        parameters: Parameters,
        holdout: tuple[Bools, Sequence[Block]] | None = None,
    ) -> Evidence:
        """Return evidence without votes. `holdout` has a mask of references, and the blocks of the fit."""
        kernels = [
            _compute_kernel(distances.values[DISTANCE_NAMES.index(x.distance)], x, self.mean_distances)
            for x in parameters.regressions
        ]
        # A query's products are in float64 for the reason given in `FeatureSpace.compare`.
        dtype = np.float32 if holdout else np.float64
        pairs = zip(kernels, self.coefficients, strict=True)
        scores = np.stack([np.matmul(*pair, dtype=dtype) for pair in pairs], axis=2)
        nearest, similarities, sizes = distances.values[FOURTH_ROOT], kernels[0], np.bincount(self.labels)
        if holdout:
            mask, blocks = holdout
            nearest = np.where(mask, np.float32(np.inf), nearest)
            similarities, sizes = similarities * ~mask, np.bincount(self.labels[~mask], minlength=len(sizes))
            for block in (block for block in blocks if mask[block.members].any()):
                block_kernels = kernels[block.regression_index].take(block.members, axis=1)
                scores[:, :, block.regression_index] -= block.compute_correction(block_kernels, mask)
        order, starts = self._label_runs
        nearest = np.minimum.reduceat(nearest.take(order, axis=1), starts, axis=1)
        means = np.add.reduceat(similarities.take(order, axis=1), starts, axis=1)
        means /= np.maximum(sizes, 1).astype(np.float32)
        return Evidence(
            scores.astype(np.float32), nearest, means, np.full_like(nearest, np.nan), distances.novelties
        )


def _compute_kernel(distances: Floats32, regression: Regression, mean_distances: Floats) -> Floats32:
    if regression.width is None:
        return 1 - distances
    mean_distance = float(mean_distances[DISTANCE_NAMES.index(regression.distance)])
    return np.exp(distances * (-1 / (regression.width * mean_distance)))


def fit_learners(
    space: FeatureSpace, profiles: Profiles, labels: Ints, parameters: Parameters, threads: int
) -> tuple[Learners, list[Block]]:
    """Fit to the references' `profiles`. The blocks serve only to hold references out, and are not stored."""

    def compute_reference_distances(rows: Ints) -> Floats32:
        projections = space.compare(
            profiles.select_samples(rows), parameters, np.float32, is_symmetric=True
        ).projections
        distances = convert_to_distances(projections, space.index.squares[:3, rows])
        distances[:, np.arange(len(rows)), rows] = 0
        return distances

    by_label, sizes = np.argsort(labels, kind="stable"), np.bincount(labels)
    surveyed = compute_reference_distances(select_evenly(by_label, _CHUNK_SIZE))
    mean_distances = np.maximum(surveyed.mean(axis=(1, 2), dtype=np.float64), 1e-3)
    blocks = []
    for number, regression in enumerate(parameters.regressions):
        block_count = -(-len(labels) // regression.block_size)
        for members in (np.sort(by_label[first::block_count]) for first in range(block_count)):
            dtype: Any = np.float64 if len(members) <= _MAX_FLOAT64_BLOCK_SIZE else np.float32
            targets = np.eye(len(sizes), dtype=dtype)[labels[members]] / block_count
            blocks.append(Block(number, members, np.empty((len(members),) * 2, dtype), targets))

    def fill_kernel_rows(first: int) -> None:
        rows = np.arange(first, min(first + _CHUNK_SIZE, len(labels)))
        distances = surveyed[:, np.argsort(by_label)] if len(rows) == len(labels) else None
        distances = compute_reference_distances(rows) if distances is None else distances
        for block in blocks:
            regression = parameters.regressions[block.regression_index]
            start, stop = np.searchsorted(block.members, [first, first + len(rows)])
            values = distances[DISTANCE_NAMES.index(regression.distance)]
            if len(block.members) < len(labels):
                values = values[block.members[start:stop] - first].take(block.members, axis=1)
            block.precision[start:stop] = _compute_kernel(values, regression, mean_distances)

    def solve_block(block: Block) -> None:
        # Each label weighs the same in the loss, however many references it has.
        penalties = parameters.ridge_penalty * sizes[labels[block.members]] / sizes.mean()
        block.precision[np.diag_indices(len(penalties))] += penalties + _JITTER
        invert_in_place(block.precision)
        block.coefficients[:] = block.precision @ block.coefficients

    list(map_ordered(fill_kernel_rows, range(0, len(labels), _CHUNK_SIZE), threads))
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(solve_block, blocks))
    coefficients = np.empty((len(parameters.regressions), len(labels), len(sizes)), np.float32)
    for block in blocks:
        coefficients[block.regression_index, block.members] = block.coefficients
    return Learners(labels, mean_distances, coefficients), blocks


def invert_in_place(matrix: NDArray[np.floating]) -> None:
    """Invert a positive definite, C-contiguous `matrix`. scipy's own LAPACK wrappers would hold the GIL."""
    from numba.extending import get_cython_function_address

    size, status = ctypes.byref(ctypes.c_int(len(matrix))), ctypes.c_int()
    for name in ("potrf", "potri"):
        prefix = "s" if matrix.dtype == np.float32 else "d"
        address = get_cython_function_address("scipy.linalg.cython_lapack", prefix + name)
        routine = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 5)(address)
        routine(b"L", size, matrix.ctypes.data, size, ctypes.byref(status))
        if status.value:
            raise np.linalg.LinAlgError(f"{name} returned {status.value} for a matrix of order {len(matrix)}")
    _copy_upper_to_lower(matrix)


@kernel
def _copy_upper_to_lower(matrix: NDArray[np.floating]) -> None:
    for first in range(0, len(matrix), 16):  # these rows stay in the cache
        for column in range(first, len(matrix)):
            for row in range(first, min(first + 16, column)):
                matrix[column, row] = matrix[row, column]
