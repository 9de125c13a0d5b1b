"""Names and colours for scores, shared by TensorBoard, the figures and the report."""

from collections.abc import Iterable
from itertools import cycle
from typing import Any

# Okabe and Ito's palette, which colour-blind readers can tell apart. It is never used for controls.
PALETTE = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#000000", "#f0e442")
AGENT = "#425066"
# A name, a colour and a line. The colours are those that TensorBoard gives them, so each has a line
# and a marker of its own too.
SERIES: dict[str, tuple[str, str, Any]] = {
    "": ("trained", AGENT, "-"),
    "untrained": ("untrained", "#7cb342", "--"),
    "input": ("input", "#e52592", "-."),
    "shuffled": ("shuffled", "#9334e6", ":"),
    "constant": ("constant guess", "#12b5cb", (0, (6, 2, 1, 2, 1, 2))),
    "last_seen": ("last seen pose", "#8c564b", (0, (3, 1))),
}
MARKERS = {"untrained": "s", "input": "D", "shuffled": "x", "constant": "^", "last_seen": "v"}
MARKERS |= {"random_walk": "+", "homing": "*"}
DECODERS = {"ridge": "ridge regression", "bayes": "the Bayesian decoder"}
KIND_NAMES = {"spatial": "spatial", "heading": "head-direction", "border": "border", "grid": "grid"}
# The variables of the encoding model.
VARIABLE_NAMES = {
    "position": "position",
    "heading": "heading",
    "speed": "speed",
    "trial_time": "time in the trial",
    "drift": "drift",
    "goal": "the goal",
    "goal_vector": "the vector to the goal",
}
UNIQUE_SHARES = {
    f"tuning/{variable}_unique_share": name for variable, name in VARIABLE_NAMES.items()
}
LIKENESS = {
    "cka": "CKA",
    "rsa": "RSA",
    "procrustes": "Procrustes distance (rad)",
    "predictivity": "Predictivity (R²)",
}
REFERENCES: dict[str, tuple[str, str, Any]] = {
    "random_walk": ("random walk", "#f9ab00", (0, (1, 1))),
    "homing": ("homing", "#e8710a", (0, (4, 1))),
    "shortest_path": ("shortest path", "#999999", (0, (1, 3))),
}
HELD_OUT_WORLDS = "held_out_worlds"  # begins the tag of any score in them
DARK_STEP = 8  # of the dark test, whose errors are given as tags
TITLES = {
    "position/error": "Position error, ridge (m)",
    "position/median_error": "Median position error, ridge (m)",
    "position/r2": "Position R²",
    "position/bayes_error": "Position error, Bayesian (m)",
    "position/bayes_median_error": "Median position error, Bayesian (m)",
    "position/bayes_r2": "Position R², Bayesian",
    "position/mlp_error": "Position error, MLP (m)",
    "position/mlp_median_error": "Median position error, MLP (m)",
    "position/mlp_r2": "Position R², MLP",
    "heading/error_deg": "Heading error, ridge (°)",
    "heading/median_error_deg": "Median heading error, ridge (°)",
    "heading/bayes_error_deg": "Heading error, Bayesian (°)",
    "heading/bayes_median_error_deg": "Median heading error, Bayesian (°)",
    "heading/mlp_error_deg": "Heading error, MLP (°)",
    "heading/mlp_median_error_deg": "Median heading error, MLP (°)",
    "goal/distance_error": "Goal distance error, ridge (m)",
    "goal/direction_error_deg": "Goal direction error (°)",
    "geometry/r_all": "Distance R, all pairs",
    "geometry/r_matched": "Distance R, same goal and heading",
    "geometry/r_all_walking": "Walking distance R, all pairs",
    "geometry/r_matched_walking": "Walking distance R, same goal and heading",
    "midpoint/error": "Midpoint error (m)",
    "midpoint/linear_error": "Midpoint error, linear decoder (m)",
    "midpoint/mlp_error": "Midpoint error, MLP (m)",
    "midbearing/error_deg": "Mid-bearing error, ridge (°)",
    "midbearing/mlp_error_deg": "Mid-bearing error, MLP (°)",
    "variance/goal": "Variance share: goal",
    "variance/heading": "Variance share: heading",
    "variance/location": "Variance share: location",
    **{tag: f"Unique share: {name}" for tag, name in UNIQUE_SHARES.items()},
    "tuning/spatial_information": "Spatial information (bits)",
    "tuning/spatial_fraction": "Share of live units that are spatial",
    "tuning/heading_fraction": "Share that are head-direction cells",
    "tuning/border_fraction": "Share that are border cells",
    "tuning/grid_fraction": "Share that are grid cells",
    "tuning/silent_fraction": "Share of units that never vary",
    "dark/position_error": f"Position error after {DARK_STEP} dark steps (m)",
    "dark/heading_error_deg": f"Heading error after {DARK_STEP} dark steps (°)",
    "unvisited/position_error": "Position error at never-visited places (m)",
    "unvisited/beside_error": "Position error at the visited places beside them (m)",
    "unvisited/nearest_error": "Distance to the most alike visited place (m)",
    "drift/cka_untrained": "Similarity to the untrained network (CKA)",
    "drift/cka_previous": "Similarity to the previous checkpoint (CKA)",
    "eval/spl": "SPL",
    "all_goals/spl": "SPL, with every state as a goal",
    "held_out_goals/spl": "SPL on unseen goals",
    "held_out_scenes/spl": "SPL in unseen scenes",
    "held_out_worlds/spl": "SPL in unseen worlds",
    "held_out_worlds/success": "Success rate in unseen worlds",
    "eval/success": "Success rate",
}
HEADLINE = (
    "position/error",
    "heading/error_deg",
    "goal/distance_error",
    "geometry/r_all",
    "geometry/r_matched",
    "midpoint/error",
    "midbearing/error_deg",
    "variance/goal",
    "variance/heading",
    "variance/location",
)
SUMMARY = (  # of a whole analysis, which has other decoders too
    *(
        "position/error",
        "position/bayes_error",
        "position/bayes_median_error",
        "position/mlp_error",
    ),
    *("heading/error_deg", "heading/bayes_error_deg", "heading/bayes_median_error_deg"),
    *("heading/mlp_error_deg", *HEADLINE[2:], "midpoint/mlp_error", "midbearing/mlp_error_deg"),
)
UNVISITED = ("unvisited/position_error", "unvisited/beside_error", "unvisited/nearest_error")
DARK = ("dark/position_error", "dark/heading_error_deg")
IN_FINDINGS = (
    *(
        tag
        for tag in TITLES
        if tag.startswith(("position/", "heading/")) and "error" in tag and "mlp_median" not in tag
    ),
    *HEADLINE[2:],
    *UNIQUE_SHARES,
    "tuning/spatial_fraction",
    *UNVISITED[:2],
)


def better_way(tag: str) -> int:
    """1 if more is better, -1 if less is, and 0 for a score that only describes."""
    name = tag.rpartition("/")[2]
    return -1 if "error" in name else int(name.startswith("r_") or name in ("spl", "success"))


def series_for(controls: Iterable[str]) -> dict[str, tuple[str, str, Any]]:
    """`SERIES`, and a name, a colour and a line for each control that it lacks."""
    others = zip(
        (name for name in controls if name not in SERIES), cycle(["#000000", "#999999", "#bcbd22"])
    )
    return SERIES | {name: (name, colour, "--") for name, colour in others}


def title_of(tag: str) -> str:
    if tag not in TITLES and tag.startswith(f"{HELD_OUT_WORLDS}/"):
        return f"{title_of(tag.partition('/')[2])}, in unseen worlds"
    score, _, last = tag.rpartition("/")
    if score in TITLES:
        return f"{TITLES[score]}: {'change from untrained' if last == 'gain' else last}"
    return TITLES.get(tag, tag)


def in_held_out_worlds(scalars: dict[str, float]) -> dict[str, float]:
    return {f"{HELD_OUT_WORLDS}/{tag}": value for tag, value in scalars.items()}


def with_control(tag: str, control: str) -> str:
    return f"{tag}/{control}" if control else tag
