"""The paper's numbers for the RVD model. Lengths are in its own arbitrary units."""

from functools import cache

import numpy as np
from scipy.stats import spearmanr

from navprobe import rvd
from navprobe.envs.poses import group_means, heading_vectors
from navprobe.probes.drawing import panels as draw
from navprobe.rvd import experiment
from navprobe.rvd.experiment import CENTRE, BandResult
from navprobe.rvd.masks import HIGH_PARALLAX, LOW_PARALLAX

N_SCENES = 20
BANDS = {"Lowest 30%": LOW_PARALLAX, "Highest 30%": HIGH_PARALLAX, "Whole vector": (0.0, 1.0)}
QUANTILES = (0.02, 0.1, 0.3, 0.6, 1.0)
RADII, BEARINGS = np.geomspace(0.1, 2000, 200), np.arange(0, 360, 15)


def scene_points(seed: int, scene: int = 0) -> np.ndarray:
    return experiment.random_points(np.random.default_rng([seed, scene]))


@cache
def band_result(seed: int, scene: int, name: str) -> BandResult:
    return experiment.run_band(scene_points(seed, scene), BANDS[name])


@cache
def bearing_errors(seed: int) -> np.ndarray:
    return np.stack(
        [experiment.mid_bearing_errors(scene_points(seed, k)) for k in range(N_SCENES)], axis=1
    )


def rvd_results(seed: int) -> dict[str, float]:
    results = {}
    for prefix, name in zip(("rvd", "rvd/high", "rvd/all"), BANDS, strict=True):
        scenes = [band_result(seed, k, name) for k in range(N_SCENES)]
        error = np.mean([scene.midpoint_error for scene in scenes], axis=0)
        binned = group_means(error[:, None], draw.separation_bins(scenes[0].separation))[:, 0]
        results[f"{prefix}/r"] = float(np.median([scene.r for scene in scenes]))
        results[f"{prefix}/midpoint_error"] = float(error.mean())
        results[f"{prefix}/midpoint_trend"] = float(
            spearmanr(np.arange(len(binned)), binned).statistic
        )
    errors = bearing_errors(seed)
    results["rvd/midbearing_bias_deg"] = float(np.nanmean(errors))
    results["rvd/midbearing_rmse_deg"] = float(np.sqrt(np.nanmean(errors**2)))
    areas = zip(QUANTILES, catchments(seed)[1], strict=True)
    return results | {f"rvd/catchment_area/{quantile:g}": float(area) for quantile, area in areas}


@cache
def catchments(seed: int) -> tuple[np.ndarray, np.ndarray]:
    """For each stage, which places of the polar grid pass, and their area."""
    places = (RADII[:, None, None] * heading_vectors(BEARINGS)).reshape(-1, 2)
    points = experiment.deep_points(np.random.default_rng(seed))
    passing = rvd.catchments(points, CENTRE, places, QUANTILES).reshape(
        -1, len(RADII), len(BEARINGS)
    )
    return passing, passing.mean(axis=2) @ (np.pi * np.diff(RADII**2, prepend=0))
