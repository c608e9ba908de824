"""Scores of sets of features. Sets arrive in blocks of rows, so that memory does not grow with them."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

Blocks = Iterable[np.ndarray]
KID_ROWS = 10_000
_KID_SUBSET = 1000
_IS_CHUNK = 5000


def regroup(blocks: Blocks, size: int) -> Iterator[np.ndarray]:
    """The same rows in blocks of `size`, and then the rest."""
    held: list[np.ndarray] = []
    for block in blocks:
        held.append(block)
        while sum(map(len, held)) >= size:
            rows = np.concatenate(held)
            yield rows[:size]
            held = [rows[size:]]
    if sum(map(len, held)):
        yield np.concatenate(held)


def thin(blocks: Blocks, count: int, most: int = KID_ROWS) -> np.ndarray:
    """At most `most` of the `count` rows, evenly spread."""
    stride = math.ceil(count / most)
    kept = []
    seen = 0
    for block in blocks:
        kept.append(block[-seen % stride :: stride].copy())
        seen += len(block)
    return np.concatenate(kept)


def kernel_distance(samples: np.ndarray, reference: np.ndarray) -> float:
    """KID by torch-fidelity: the mean over 100 subsets of 1,000, or of the whole of two small sets."""
    from torch_fidelity.metric_kid import KEY_METRIC_KID_MEAN, kid_features_to_metric

    size = min(len(samples), len(reference), _KID_SUBSET)
    subsets = 1 if len(samples) == len(reference) == size else 100
    sets = (torch.from_numpy(rows).double() for rows in (samples, reference))
    return kid_features_to_metric(*sets, kid_subsets=subsets, kid_subset_size=size, verbose=False)[KEY_METRIC_KID_MEAN]


def _subsets(count: int, parts: int | None = None) -> list[np.ndarray]:
    return np.array_split(np.arange(count), parts or math.ceil(count / _KID_SUBSET))


def paired_kernel_distance(samples: np.ndarray, targets: np.ndarray) -> float:
    """KID without the terms that join a sample to its own target. Those pull KID below zero on small paired sets."""
    from torch_fidelity.metric_kid import kernel_poly, mmd2

    def subset(rows: np.ndarray) -> float:
        x = samples[rows].astype(np.float64)
        y = targets[rows].astype(np.float64)
        return mmd2(kernel_poly(x, x), kernel_poly(x, y), kernel_poly(y, y), mmd_est="u-statistic")

    return float(np.mean([subset(rows) for rows in _subsets(len(samples))]))


def kernel_influences(ours: np.ndarray, theirs: np.ndarray, *, paired: bool) -> np.ndarray:
    """The influence on KID of each row of `ours`: how much nearer it lies to its own set than to the other."""
    from torch_fidelity.metric_kid import kernel_poly

    def mean_of_others(kernel: np.ndarray) -> np.ndarray:
        return (kernel.sum(1) - kernel.diagonal()) / (len(kernel) - 1)

    influences = []
    subsets = _subsets(len(ours))
    for rows, partners in zip(subsets, _subsets(len(theirs), len(subsets)), strict=True):
        x = ours[rows].astype(np.float64)
        across = kernel_poly(x, theirs[partners if len(partners) else slice(None)].astype(np.float64))
        influences.append(
            2 * (mean_of_others(kernel_poly(x, x)) - (mean_of_others(across) if paired else across.mean(1)))
        )
    return np.concatenate(influences)


def inception_score(blocks: Blocks, logits: Callable[[np.ndarray], Tensor]) -> float:
    """The mean over unshuffled chunks of 5,000, as DDBM takes it."""
    from torch_fidelity.metric_isc import KEY_METRIC_ISC_MEAN, isc_features_to_metric

    chunks = regroup(blocks, _IS_CHUNK)
    return float(np.mean([isc_features_to_metric(logits(rows), 1, False)[KEY_METRIC_ISC_MEAN] for rows in chunks]))


def inception_influences(blocks: Blocks, logits: Callable[[np.ndarray], Tensor]) -> Iterator[np.ndarray]:
    """Each image's influence on the Inception Score: its divergence from its chunk's classes, times that score."""
    for rows in regroup(blocks, _IS_CHUNK):
        logs = logits(rows).double().log_softmax(1)
        divergences = (logs.exp() * (logs - logs.exp().mean(0).clamp_min(1e-300).log())).sum(1)
        yield ((divergences - divergences.mean()) * divergences.mean().exp()).numpy()


def feature_distances(replicates: Sequence[Blocks]) -> np.ndarray:
    """Each source's term of AFD (Eq. 13). Each replicate holds one sample of every source, in equal blocks."""
    means = []
    for blocks in zip(*replicates, strict=True):
        by_source = torch.from_numpy(np.stack(blocks)).double().transpose(0, 1)
        distances = torch.cdist(by_source, by_source, compute_mode="donot_use_mm_for_euclid_dist")
        means.append((distances.sum((1, 2)) / (len(blocks) * (len(blocks) - 1))).numpy())
    return np.concatenate(means)
