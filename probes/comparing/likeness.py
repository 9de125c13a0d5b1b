"""`compare`: the similarity of two representations, with controls, tests and a noise ceiling."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from threadpoolctl import threadpool_limits

from navprobe.common.errors import InputError, require_known, require_number
from navprobe.probes.analysis import require_control_name
from navprobe.probes.comparing.estimation import MIN_CORRECTED_CEILING, Estimator, is_significant
from navprobe.probes.comparing.matching import MATCHED_BY, Matching, match_poses
from navprobe.probes.comparing.pose_activity import PoseActivity, pair_halves
from navprobe.probes.comparing.sides import BlockedSide, Side, assign_blocks
from navprobe.probes.labels import with_control
from navprobe.probes.representation import Representation
from navprobe.probes.scores import NotComputable, holm

if TYPE_CHECKING:
    import pandas as pd

MEASURES = ("cka", "rsa", "procrustes", "predictivity")
TESTED_MEASURES = MEASURES[:2]
CEILING, NOISE_CORRECTED, SHUFFLED = "ceiling", "noise_corrected", "shuffled"
_SIDE_NAMES = ("first", "second")
# Default bins are widened by these factors in turn, until enough poses are revisited.
_BIN_SCALES = (1, 4 / 3, 2, 8 / 3)
# With fewer revisited poses, their clustering biases the ratio of RSA to its ceiling upwards.
_TARGET_POSE_COUNT = 32
_MIN_REPEATED_POSE_COUNT = 8


@dataclass
class Likeness:
    """The result of `compare`.

    :ivar scalars: Each of `MEASURES`, and under "cka/shuffled" and so on its controls and its
        "ceiling". CKA and RSA also have "noise_corrected", which is the score over the ceiling.
    :ivar standard_errors: Of the CKA and RSA entries of `scalars`, except "shuffled" and "ceiling".
    :ivar p_values: Under "cka/shuffled" and so on, for CKA and RSA: the one-sided p-value that the
        score exceeds that control, after Holm's correction over all entries.
    :ivar method: How many poses were matched, on what, and which rows and units were dropped.
    :ivar skipped: Why a control, RSA, the ceiling, the noise correction or the "tests" are missing.
    :ivar distances: (pairs, 2) squared distances between a sample of poses in each code,
        cross-validated where it has repeats, and divided by their root mean square.
    """

    scalars: dict[str, float] = field(default_factory=dict)
    standard_errors: dict[str, float] = field(default_factory=dict)
    p_values: dict[str, float] = field(default_factory=dict)
    method: dict[str, Any] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    distances: np.ndarray = field(default_factory=lambda: np.empty((0, 2)), repr=False)

    @property
    def columns(self) -> list[str]:
        """An empty name for the two codes themselves, and then that of each other column."""
        return list(dict.fromkeys(tag.partition("/")[2] for tag in self.scalars))

    @property
    def table(self) -> pd.DataFrame:
        """A row for each measure, and a column for its score and for each of `columns`, or NaN."""
        import pandas as pd

        values = {
            name or "score": [
                self.scalars.get(with_control(measure, name), np.nan) for measure in MEASURES
            ]
            for name in self.columns
        }
        return pd.DataFrame(values, pd.Index(MEASURES, name="measure"))

    @property
    def significant(self) -> list[str]:
        """The tags of the controls that the score exceeds by 0.02 or more, with p <= 0.05."""
        return [
            tag
            for tag, p_value in self.p_values.items()
            if is_significant(self.scalars[tag.partition("/")[0]] - self.scalars[tag], p_value)
        ]


@threadpool_limits.wrap(limits=1, user_api="blas")
def compare(
    rows: Representation,
    other: Representation,
    controls: Mapping[str, Any] | None = None,
    *,
    other_controls: Mapping[str, Any] | None = None,
    by: str = "pose",
    bin_size: float | None = None,
    stretch: bool = False,
    min_speed: float | None = None,
    seed: int = 0,
) -> Likeness:
    """Compare two codes through their mean activity at each pose that both have.

    "cka" and "rsa" are 1 for a rotated and scaled copy, and 0 for unrelated codes. "procrustes" is
    0 and pi / 2 radians. "predictivity" is the share of the variance of `other` that ridge
    regression from `rows` predicts at held-out locations. Slow drift is removed from a path, and
    only activity that recurs at a pose in separate blocks of time counts as its code.

    :param rows: The first code. Units that are NaN in all rows are dropped from either side.
    :param other: The second code, with any rows and units.
    :param controls: Features (N, any) that replace those of `rows`, under any name.
    :param other_controls: The same for `other`.
    :param by: "pose" matches on all that both have of position, heading and goal. "position" and
        "heading" match on that alone, and average over the rest.
    :param bin_size: In metres. By default, separate locations are matched as they are, and a
        recording goes to the nearest of them, or into bins.
    :param stretch: Rescale the arena of `other` to that of `rows`, if they differ.
    :param min_speed: Leave out the slower rows of a recording, in metres a second.
    :param seed: For the folds, the jackknife's groups and the shuffles.
    """
    require_known(by, MATCHED_BY, "way to match")
    require_number("seed", seed, 0, whole=True)
    if bin_size is not None:
        require_number("bin_size", bin_size, 1e-9)
    side_controls = (controls or {}, other_controls or {})
    names = [name for each in side_controls for name in each]
    for name in names:
        require_control_name(name)
        if name in (CEILING, NOISE_CORRECTED, "score", "tests", "rsa") or names.count(name) > 1:
            raise InputError(f"there is already a column named {name!r}; rename that control")
    if not isinstance(rows, Representation) or not isinstance(other, Representation):
        raise InputError(
            "compare takes two Representations; for runs and files, use "
            "navprobe.experiments.compare_codes"
        )
    with _refuse_side(0):
        first = Side(rows, min_speed)
    with _refuse_side(1):
        second = Side(other, min_speed)
    if min_speed is not None and "slow_rows" not in first.dropped_rows | second.dropped_rows:
        raise InputError("min_speed is for a recording with `time`, and neither side is one")

    rng = np.random.default_rng(seed)
    matching, sides, usable_pose_count = _match_sides((first, second), by, bin_size, stretch, rng)
    result = Likeness(method=_describe_method(matching, sides, usable_pose_count))
    activities = []
    for index, side in enumerate(sides):
        with _refuse_side(index):
            activities.append(side.sum_activity())
    control_activities = _sum_controls(result, sides, side_controls)
    estimator = Estimator(sides, (activities[0], activities[1]), matching, rng)
    _add_estimates(result, estimator, control_activities)
    if usable_pose_count < _TARGET_POSE_COUNT:
        tag = with_control("rsa", NOISE_CORRECTED)
        result.standard_errors.pop(tag, None)
        if result.scalars.pop(tag, None) is not None:
            result.skipped[tag] = f"fewer than {_TARGET_POSE_COUNT} poses are revisited"
    if reason := first.layout.missing or second.layout.missing:
        result.p_values, result.skipped["tests"] = {}, reason
    return result


@contextmanager
def _refuse_side(index: int) -> Iterator[None]:
    """Convert `NotComputable` into an `InputError` that names the side."""
    try:
        yield
    except NotComputable as reason:
        raise InputError(f"the {_SIDE_NAMES[index]} side cannot be compared: {reason}") from None


def _match_sides(
    sides: tuple[Side, Side],
    by: str,
    bin_size: float | None,
    stretch: bool,
    rng: np.random.Generator,
) -> tuple[Matching, tuple[BlockedSide, BlockedSide], int]:
    """The matching, the blocked sides, and how many poses a pair of halves has distances for."""
    layouts = (sides[0].rows, sides[0].layout), (sides[1].rows, sides[1].layout)
    has_path = sides[0].is_path or sides[1].is_path
    candidates: list[tuple[Matching, tuple[BlockedSide, BlockedSide], int]] = []
    for bin_scale in _BIN_SCALES:
        try:
            matching = match_poses(layouts, by, bin_size, stretch, rng, bin_scale, has_path)
        except InputError:
            if not candidates:
                raise
            break  # these bins are too few
        blocked = assign_blocks(sides, matching.pose, len(matching.place))
        candidates.append((matching, blocked, _count_paired_poses(*blocked, needs_revisit=True)))
        if candidates[-1][2] >= _TARGET_POSE_COUNT:
            break
    # The finest bins that reach the target, or else that have nearly as many poses as any.
    required = min(_TARGET_POSE_COUNT, 0.75 * max(count for _, _, count in candidates))
    matching, (first, second), pose_count = next(c for c in candidates if c[2] >= required)
    pairs = (first, second), (first, first), (second, second)
    repeated_count = min(_count_paired_poses(*pair, needs_revisit=False) for pair in pairs)
    if repeated_count < _MIN_REPEATED_POSE_COUNT:
        raise InputError(
            f"only {repeated_count} poses are visited in both halves of the rows, and "
            f"{_MIN_REPEATED_POSE_COUNT} are needed to separate tuning from drift; give a longer "
            'recording, a larger `bin_size` or by="position", or `episode=np.arange(N)` if all '
            "rows are independent"
        )
    return matching, (first, second), pose_count


def _count_paired_poses(first: BlockedSide, second: BlockedSide, needs_revisit: bool) -> int:
    """The median, over pairs of complementary halves, of the poses that both halves have."""
    halves = (side.occupancy.find_half_poses(needs_revisit) for side in (first, second))
    return int(np.median([np.sum(a & b) for a, b in pair_halves(*halves)]))


def _sum_controls(
    result: Likeness,
    sides: tuple[BlockedSide, BlockedSide],
    side_controls: tuple[Mapping[str, Any], Mapping[str, Any]],
) -> dict[str, tuple[int, PoseActivity]]:
    """By name, the index of the side that each control replaces, and its activity."""
    activities = {}
    for index, (side, controls) in enumerate(zip(sides, side_controls, strict=True)):
        for name, control in controls.items():
            try:
                features, dropped_units = side.side.select_control_features(name, control)
                activities[name] = index, side.sum_activity(features)
            except NotComputable as reason:
                result.skipped[name] = str(reason)
                continue
            if dropped_units:
                result.method["dropped_control_units"][name] = dropped_units
    return activities


def _add_estimates(
    result: Likeness, estimator: Estimator, controls: dict[str, tuple[int, PoseActivity]]
) -> None:
    estimates = estimator.estimate_scores(controls)
    columns = {"": estimates.score, **estimates.controls, SHUFFLED: estimates.shuffled}
    if estimates.ceiling is None:
        result.skipped[CEILING] = "neither side measures most poses twice, so no noise shows"
    else:
        columns[CEILING] = estimates.ceiling
    if estimates.unreliable_sides:
        names = " and ".join(_SIDE_NAMES[index] for index in estimates.unreliable_sides)
        reason = f"the halves of the {names} code do not agree significantly, so the ceiling is 0"
        result.skipped[NOISE_CORRECTED] = reason
    elif estimates.noise_corrected is not None:
        columns[NOISE_CORRECTED] = estimates.noise_corrected
        if np.isnan(estimates.noise_corrected.values).all():
            result.skipped[NOISE_CORRECTED] = f"the ceiling is under {MIN_CORRECTED_CEILING}"
    p_values: dict[str, float] = {}
    for name, estimate in columns.items():
        tags = [with_control(measure, name) for measure in MEASURES]
        cka, rsa, cosine, predictivity = estimate.values
        values = np.array([cka, rsa, np.arccos(cosine), predictivity])
        values[np.isnan(estimates.score.values)] = np.nan  # no control without its score
        result.scalars |= {
            t: v for t, v in zip(tags, values.tolist(), strict=True) if np.isfinite(v)
        }
        for tag, error in zip(tags, estimate.standard_errors.tolist(), strict=False):
            if tag in result.scalars and np.isfinite(error):
                result.standard_errors[tag] = error
        tests = zip(tags, estimate.p_values, strict=False)
        p_values |= {tag: p_value for tag, p_value in tests if tag in result.scalars}
    result.p_values = dict(
        zip(p_values, holm(np.array([*p_values.values()])).tolist(), strict=True)
    )
    if "rsa" not in result.scalars:
        result.skipped["rsa"] = "too few poses are revisited within each half of the recording"
    result.distances = estimator.sample_distances()


def _describe_method(
    matching: Matching, sides: tuple[BlockedSide, BlockedSide], usable_pose_count: int
) -> dict[str, Any]:
    return {
        "poses": len(matching.place),
        "places": int(matching.place.max()) + 1,
        "revisited_poses": usable_pose_count,
        "matched_on": matching.on,
        "bin_m": matching.bin_size,
        "rows": [len(each.side.representation) for each in sides],
        "matched_rows": [int((each.pose >= 0).sum()) for each in sides],
        "units": [each.side.features.shape[1] for each in sides],
        "is_path": [each.side.is_path for each in sides],
        "dropped": [each.side.dropped_rows for each in sides],
        "dropped_units": [each.side.dropped_units for each in sides],
        "dropped_control_units": {},
        "provenance": [list(each.side.representation.provenance) for each in sides],
    }
