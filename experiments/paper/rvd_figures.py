"""The paper's figures for the RVD model. Lengths are in its own arbitrary units."""

from functools import cache
from typing import Any

import numpy as np

from navprobe import rvd
from navprobe.envs.poses import heading_vectors
from navprobe.experiments.paper.rvd_results import (
    BANDS,
    BEARINGS,
    N_SCENES,
    QUANTILES,
    RADII,
    band_result,
    bearing_errors,
    catchments,
    scene_points,
)
from navprobe.probes.drawing import panels as draw
from navprobe.probes.drawing.plotting import SMALL, Chart, label, legend, panels
from navprobe.probes.interpolation import normalised_frame
from navprobe.probes.labels import PALETTE
from navprobe.rvd import experiment
from navprobe.rvd.experiment import CAMERAS, CENTRE, BandResult

_FROM_CENTRE = np.linalg.norm(CAMERAS, axis=1)
_EMBEDDED = np.flatnonzero((CAMERAS % 2 == 0).all(axis=1))  # every other row and column


def rvd_charts(seed: int) -> dict[str, Chart]:
    return {
        "fig2": _angles(seed),
        "fig3-rvd": _geometry(seed),
        "fig4-rvd": _midpoints(seed),
        "fig5-rvd": _mid_bearings(seed),
        "figA1": _bands(seed),
        "localisation": _localisation(seed),
    }


def _scene_panel(chart: Chart, axis: Any, title: str, points: np.ndarray) -> None:
    axis.plot(*points.T, ".", ms=4, color="black")
    axis.set_aspect("equal")
    label(axis, title, "x (units)", "y (units)")
    chart.record(title, x_units=points[:, 0], y_units=points[:, 1])


def _angles(seed: int) -> Chart:
    figure, axes = panels(1, 2, (4.0, 3.8))
    chart = Chart(figure, "A scene, and one angle as a camera and its sub-cameras see it.")
    (scene, pair), points = axes[0], scene_points(seed)
    _scene_panel(chart, scene, "Points, numbered clockwise from P1", points)
    scene.plot(*points[0], "o", color=PALETTE[4])
    scene.plot(*CENTRE, "s", color=PALETTE[0])
    for name, place in (("P1", points[0]), ("C", CENTRE)):
        scene.annotate(name, place, (5, 5), textcoords="offset points", fontsize=SMALL)
    chosen, ring = points[[0, 12]], 12 * heading_vectors(np.arange(0, 360, 60))
    for camera, colour, width in (*((c, "#bbbbbb", 0.6) for c in ring), (CENTRE, PALETTE[0], 1.6)):
        pair.plot(*np.array([chosen[0], camera, chosen[1]]).T, "o-", ms=3, color=colour, lw=width)
    angle = np.degrees(rvd.angles(chosen, CENTRE)[0, 0])
    _scene_panel(chart, pair, f"An angle of {angle:.0f}° (ring enlarged 12 times)", chosen)
    return chart


@cache
def _embedding(seed: int, name: str) -> np.ndarray:
    """t-SNE of the cameras. Sines and cosines keep angles that cross zero close together."""
    from sklearn.decomposition import PCA

    angles = rvd.angles(scene_points(seed), CAMERAS[_EMBEDDED])[
        :, band_result(seed, 0, name).mask
    ].astype(np.float32)
    return draw.embed(
        PCA(50, random_state=0).fit_transform(np.hstack([np.sin(angles), np.cos(angles)]))
    )[1]


def _band_panels(chart: Chart, axes: Any, seed: int, name: str) -> None:
    """As many as there are axes, of: t-SNE, distances, midpoints, and their errors."""
    result = band_result(seed, 0, name)
    points, cameras = _embedding(seed, name), CAMERAS[_EMBEDDED]
    draw.embedding_panel(axes[0], name, points, _FROM_CENTRE[_EMBEDDED], "From the centre (units)")
    chart.record(
        name, x_units=cameras[:, 0], y_units=cameras[:, 1], tsne_1=points[:, 0], tsne_2=points[:, 1]
    )
    draw.distance_panel(
        chart,
        axes[1],
        f"{name}: R = {result.r:.2f}",
        _FROM_CENTRE,
        result.feature_distance,
        "units",
    )
    if len(axes) > 2:
        _midpoint_panels(chart, axes[2:], name, [result])


def _midpoint_panels(chart: Chart, axes: Any, title: str, results: list[BandResult]) -> None:
    first = results[0]
    draw.frame_panel(
        chart, axes[0], title, normalised_frame(first.starts, first.ends, first.estimates)
    )
    separation, error = np.concatenate([[r.separation, r.midpoint_error] for r in results], axis=1)
    title += f", {len(results)} scenes" * (len(results) > 1)
    draw.error_panel(chart, axes[1], title, separation, {"estimate": error}, "units")


def _geometry(seed: int) -> Chart:
    figure, axes = panels(1, 3, (3.5, 2.8))
    chart = Chart(figure, "50 x 50 cameras, coloured by their distance from the central one.")
    _scene_panel(chart, axes[0, 0], "Scene and cameras", scene_points(seed))
    axes[0, 0].scatter(*CAMERAS.T, 2, _FROM_CENTRE, linewidths=0, rasterized=True)
    _band_panels(chart, axes[0, [2, 1]], seed, "Lowest 30%")
    return chart


def _midpoints(seed: int) -> Chart:
    figure, axes = panels(1, 3, (3.4, 2.8))
    chart = Chart(
        figure, "Midpoints of all 630 pairs of 6 x 6 cameras. Bars are one standard deviation."
    )
    _scene_panel(chart, axes[0, 0], "Scene and cameras", scene_points(seed))
    axes[0, 0].plot(*experiment.MIDPOINT_CAMERAS.T, "s", ms=2.5, color=PALETTE[0])
    _midpoint_panels(
        chart,
        axes[0, 1:],
        "Lowest 30%",
        [band_result(seed, k, "Lowest 30%") for k in range(N_SCENES)],
    )
    return chart


def _mid_bearings(seed: int) -> Chart:
    figure, axes = panels(1, 3, (3.5, 2.8))
    chart = Chart(
        figure,
        "Views at 0° and 135°, their elements in the angle vector, and errors over 20 scenes.",
    )
    (scene, vector, summary), points = axes[0], scene_points(seed)
    _scene_panel(chart, scene, "Two views and the estimate", points)
    angles = np.degrees(rvd.angles(points, CENTRE)[0])
    vector.plot(angles, color="#bbbbbb", lw=0.4)
    for heading, colour in ((0, PALETTE[1]), (135, PALETTE[3])):
        elements = np.flatnonzero(rvd.field_of_view_mask(points, CENTRE, np.radians(heading))[0])
        scene.plot(
            *points[np.unique(rvd.pair_indices(len(points))[0][elements])].T,
            "o",
            ms=5,
            color=colour,
        )
        vector.plot(elements, angles[elements], ".", ms=2, color=colour)
        chart.record(
            "The angle vector", heading_deg=heading, index=elements, angle_deg=angles[elements]
        )
    estimate = np.degrees(rvd.mid_bearings(points, CENTRE, 0.0, np.radians(135))[0])
    scene.arrow(0, 0, *(80 * heading_vectors(estimate)), head_width=9, color="black")
    label(vector, "The angle vector", "Index of the element", "Angle (°)")
    errors = bearing_errors(seed)
    separation = np.repeat(experiment.BEARING_SEPARATIONS_DEG, errors[0].size)
    draw.bearing_summary(chart, summary, "Mid-bearing", separation, errors.ravel())
    return chart


def _bands(seed: int) -> Chart:
    figure, axes = panels(4, 3, (3.5, 2.8))
    chart = Chart(
        figure, "The same scene through its low-parallax elements, its high-parallax ones, and all."
    )
    for name, column in zip(BANDS, axes.T, strict=True):
        _band_panels(chart, column, seed, name)
    for axis in axes[3, 1:]:
        axis.sharey(axes[3, 0])
    axes[3, 0].autoscale(axis="y")
    return chart


def _localisation(seed: int) -> Chart:
    figure, axes = panels(1, 2, (4.0, 3.5))
    chart = Chart(
        figure,
        "Section 4, which the paper does not draw. Among points from 10 to 10,000 units away: the "
        "places that pass for the centre (angles within 2° RMS), as nearer elements are added.",
    )
    (outlines, shrinking), (passing, areas) = axes[0], catchments(seed)
    for stage, quantile, colour in zip(passing, QUANTILES, PALETTE, strict=False):
        reach = (stage * RADII[:, None]).max(axis=0)
        outline = reach[:, None] * heading_vectors(BEARINGS)
        outlines.fill(*outline.T, fill=False, color=colour, lw=1.5, label=f"{quantile:.0%}")
        chart.record("Catchments", quantile=quantile, x_units=outline[:, 0], y_units=outline[:, 1])
    legend(outlines, title="Elements")
    outlines.set_aspect("equal", "datalim")
    label(outlines, "Catchments", "x (units)", "y (units)")
    shrinking.semilogy(100 * np.array(QUANTILES), areas, "o-", color=PALETTE[0])
    shrinking.yaxis.set_major_formatter("{x:,g}")
    label(
        shrinking,
        "Coarse to fine",
        "Elements used, lowest parallax first (%)",
        "Catchment area (units²)",
    )
    chart.record("Coarse to fine", quantile=QUANTILES, area_square_units=areas)
    return chart
