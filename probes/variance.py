"""How much of the activity's variance is due to the goal, the heading and the location."""

import numpy as np
from scipy.sparse import csr_array

from navprobe.probes.chance import false_order
from navprobe.probes.context import ProbeContext
from navprobe.probes.scores import Findings, NotComputable, Score


def variance_share(context: ProbeContext, factor: str) -> Findings:
    """Eta squared: the variance of the factor's group means, over the total variance.

    A factor with more levels takes more by chance, so its control deals the rows out afresh.
    """
    labels = getattr(context.layout, factor)
    if not labels.any():
        raise NotComputable(f"the {factor} does not vary")
    if labels.max() + 1 > len(labels) / 2:
        raise NotComputable(f"there are too few rows for each {factor}")
    shuffled = labels[false_order(context.rows, context.layout, context.rng("variance"))]
    tag, share = f"variance/{factor}", _share(context, labels)
    if factor == "location" and context.layout.discrete:
        # Any code for views gives location a share, so the views are what is dealt out.
        sketch = context.sketch / context.sketch.std(axis=0, dtype=float).max()
        trials = context.trials(
            lambda null: (m.var(axis=0).sum() for m in null.means(sketch, labels, labels.max() + 1))
        )
        share = share._replace(trials=trials)
    return Findings({tag: share, f"{tag}/shuffled": _share(context, shuffled, False)})


def _share(context: ProbeContext, labels: np.ndarray, resample: bool = True) -> Score:
    features, resampling = context.vectors, context.resampling
    centred = context.remembered(
        "centred", lambda: features - features.mean(axis=0, dtype=float).astype(np.float32)
    )
    squares = context.remembered("squares", lambda: np.einsum("nd,nd->n", centred, centred))
    # Sum the rows of each (unit, level) once; a resample then only weights those sums.
    size = labels.max() + 1
    cells, cell = np.unique(resampling.unit * size + labels, return_inverse=True)
    sums = csr_array((np.ones(len(cell), np.float32), (cell, np.arange(len(cell))))) @ centred
    (unit, level), counts = np.divmod(cells, size), np.bincount(cell)
    weights = resampling.weights[: None if resample else 1]
    if len(cells) == size:  # each level lies within one unit, as locations do
        between = weights[:, unit] @ (np.einsum("cd,cd->c", sums, sums, dtype=float) / counts)
    else:
        between = np.zeros(len(weights))
        for own in np.split(np.argsort(level, kind="stable"), np.cumsum(np.bincount(level))[:-1]):
            drawn = weights[:, unit[own]]
            between += ((drawn @ sums[own]) ** 2).sum(axis=1) / np.maximum(drawn @ counts[own], 1)
    grand = weights @ (csr_array((np.ones(len(unit)), (unit, np.arange(len(unit))))) @ sums)
    of_mean = (grand**2).sum(axis=1) / (weights[:, unit] @ counts)
    shares = (between - of_mean) / (resampling.total(squares)[: len(weights)] - of_mean)
    if len(shares) > 1:
        # A resample repeats locations, which lifts every share. Only its spread is wanted.
        shares[1:] += shares[0] - np.nanmedian(shares[1:])
    return Score.of(shares.clip(0, 1))
