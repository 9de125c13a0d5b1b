"""Synthetic recordings in which position, heading, speed and time are correlated.

Each case is a function of a NumPy generator that returns a `Representation`. `CASES` gives the
variables, of position and heading, that its units are tuned to.
"""

from functools import partial

import numpy as np
import planted_cells as planted
from scipy.signal import lfilter

from navprobe.envs.poses import direction_degrees, heading_vectors
from navprobe.probes import Representation

UNIT_COUNT, RATE_HZ, ROW_COUNT = 20, 20, 7200


def make_noise(rng, seconds, row_count=ROW_COUNT):
    """(N,) of unit variance, with a correlation time of `seconds`."""
    return planted.noise_in_time(rng, row_count, 1, seconds * RATE_HZ)[:, 0]


def add_heading(rng, position, sweep_deg=15):
    """The position, and a heading that sweeps about the direction of travel."""
    travel = direction_degrees(np.gradient(position, axis=0))
    return position, (travel + sweep_deg * make_noise(rng, 0.4, len(position))) % 360


def make_steps(rng, metres_per_second):
    return metres_per_second / RATE_HZ * np.exp(0.5 * make_noise(rng, 1.5) - 0.125)


def make_foraging_path(rng):
    """In a box of 1 m, with smooth turns and a variable speed."""
    course = np.cumsum(100 * make_noise(rng, 0.2)) / RATE_HZ + rng.uniform(0, 360)
    unfolded = np.cumsum(make_steps(rng, 0.18)[:, None] * heading_vectors(course), axis=0)
    return add_heading(rng, np.abs((unfolded + rng.uniform(0, 2, 2)) % 2 - 1))


def make_circling_path(rng):
    """Along the wall of a round pool of 1 m, mostly in one direction."""
    angle = np.cumsum(18 + 14 * make_noise(rng, 4)) / RATE_HZ
    radius = 0.42 + 0.05 * np.sin(np.cumsum(make_steps(rng, 0.7)))
    return add_heading(rng, 0.5 + radius[:, None] * heading_vectors(angle), 25)


def make_figure_eight_path(rng):
    phase = np.cumsum(make_steps(rng, 0.45))
    return add_heading(rng, 0.5 + 0.45 * np.column_stack([np.sin(phase), np.sin(2 * phase)]), 30)


def make_shuttle_path(rng):
    """Back and forth on a track of 1 m, slowest at its ends."""
    along = 0.5 - 0.5 * np.cos(np.cumsum(make_steps(rng, 0.6)))
    return add_heading(rng, np.column_stack([along, np.full(ROW_COUNT, 0.5)]), 35)


def compute_speed(position):
    return np.linalg.norm(np.gradient(position, axis=0), axis=1) * RATE_HZ


def make_heading_tuning(rng, position, heading):
    return planted.heading_cells(rng, heading, UNIT_COUNT, sharpness=rng.uniform(2, 10, UNIT_COUNT))


def make_speed_tuning(rng, position, heading):
    return np.tanh(compute_speed(position)[:, None] / rng.uniform(0.1, 0.5, UNIT_COUNT))


def make_velocity_tuning(rng, position, heading):
    tunings = (make(rng, position, heading) for make in (make_heading_tuning, make_speed_tuning))
    return np.multiply(*tunings)


def make_place_tuning(rng, position, heading):
    offsets = position[:, None] - rng.choice(position, UNIT_COUNT)
    return np.exp(-0.5 * np.square(offsets).sum(axis=2) / rng.uniform(0.07, 0.15, UNIT_COUNT) ** 2)


def make_grid_tuning(rng, position, heading):
    return planted.grid_cells(rng, position, UNIT_COUNT, (0.4, 0.55))


def make_border_tuning(rng, position, heading):
    return planted.border_cells(rng, position, UNIT_COUNT)


def draw_spikes(rng, tuning):
    return rng.poisson((0.5 + 15 * tuning) / RATE_HZ)


def convolve_indicator(rng, spikes, decay_s):
    """Fluorescence with a rise time of 0.15 s, and sensor noise."""
    trace = spikes.astype(float)
    for seconds in (decay_s, 0.15):
        retention = np.exp(-1 / (seconds * RATE_HZ))
        trace = lfilter([1 - retention], [1, -retention], trace, axis=0)
    return trace + rng.normal(0, 0.03, trace.shape)


def make_recording(rng, make_path, make_tuning, decay_s=None, delay_s=0.0, heading_error_deg=0):
    """:param delay_s: By how much the tracking lags the activity."""
    position, heading = make_path(rng)
    activity = draw_spikes(rng, make_tuning(rng, position, heading))
    if decay_s:
        activity = convolve_indicator(rng, activity, decay_s)
    heading = (heading + heading_error_deg * make_noise(rng, 0.3)) % 360
    tracked = np.clip(np.arange(ROW_COUNT) - round(delay_s * RATE_HZ), 0, ROW_COUNT - 1)
    time = np.arange(ROW_COUNT) / RATE_HZ
    return Representation(activity, position[tracked], heading[tracked], time=time)


def make_time_cells(rng, decay_s=None):
    """Runs down a track of 2 m after a variable wait. Fields widen with time in the trial."""
    positions = []
    for _ in range(40):
        speed, wait_s = rng.uniform(0.25, 0.6), rng.uniform(0, 1.5)
        elapsed = np.arange(0, wait_s + 2 / speed, 1 / RATE_HZ)
        positions.append(speed * (elapsed - wait_s).clip(min=0))
    trial = np.repeat(np.arange(40), [len(each) for each in positions])
    elapsed = np.concatenate([np.arange(len(each)) for each in positions]) / RATE_HZ
    peak_s = rng.uniform(0.3, 5, UNIT_COUNT)
    tuning = np.exp(-0.5 * ((elapsed[:, None] - peak_s) / (0.2 + 0.15 * peak_s)) ** 2)
    activity = draw_spikes(rng, tuning)
    if decay_s:
        activity = convolve_indicator(rng, activity, decay_s)
    return Representation(
        activity, np.concatenate(positions), time=20 * trial + elapsed, episode=trial
    )


def make_lost_units(rng):
    """Each unit's rate drops abruptly at some time, while the animal moves to one side."""
    position, heading = make_foraging_path(rng)
    progress = np.linspace(0, 1, ROW_COUNT)
    position[:, 1] = 0.6 * position[:, 1] + 0.4 * progress
    tuning = 0.5 * (progress[:, None] < rng.uniform(0.2, 0.8, UNIT_COUNT))
    time = np.arange(ROW_COUNT) / RATE_HZ
    return Representation(draw_spikes(rng, tuning), position, heading, time=time)


def make_adapting_units(rng, path_count=3, step_count=400):
    """A few paths from one start, in each of which activity decays from the same initial state."""
    paths = [planted.forage(rng, step_count, 0.04)[1:] for _ in range(path_count)]
    position = np.stack([each - each[0] for each, _ in paths], axis=1)
    heading = np.stack([each for _, each in paths], axis=1)
    decay = np.exp(-np.arange(step_count)[:, None, None] / rng.uniform(10, 150, UNIT_COUNT))
    noise = [planted.noise_in_time(rng, step_count, UNIT_COUNT, 8) for _ in paths]
    return Representation(3 * decay + 0.3 * np.stack(noise, axis=1), position, heading)


def make_case(make_path, make_tuning, **options):
    return partial(make_recording, make_path=make_path, make_tuning=make_tuning, **options)


HEADING, POSITION, NEITHER = {"heading"}, {"position"}, set()
CASES = {
    "Heading cells, foraging, calcium 1.4 s": (
        make_case(make_foraging_path, make_heading_tuning, decay_s=1.4),
        HEADING,
    ),
    "Heading cells, circling, tracking 0.6 s late": (
        make_case(make_circling_path, make_heading_tuning, delay_s=0.6),
        HEADING,
    ),
    "Heading cells, figure of eight, calcium 0.4 s, tracking 0.3 s early": (
        make_case(make_figure_eight_path, make_heading_tuning, decay_s=0.4, delay_s=-0.3),
        HEADING,
    ),
    "Heading cells, circling, 15° of tracking error": (
        make_case(make_circling_path, make_heading_tuning, heading_error_deg=15),
        HEADING,
    ),
    "Heading x speed cells, foraging": (
        make_case(make_foraging_path, make_velocity_tuning),
        HEADING,
    ),
    "Speed cells, track, calcium 1 s": (
        make_case(make_shuttle_path, make_speed_tuning, decay_s=1.0),
        NEITHER,
    ),
    "Time cells, calcium 0.5 s": (partial(make_time_cells, decay_s=0.5), NEITHER),
    "Units lost while occupancy shifts": (make_lost_units, NEITHER),
    "Adaptation in three short paths": (make_adapting_units, NEITHER),
    "Place cells, circling, calcium 1.4 s": (
        make_case(make_circling_path, make_place_tuning, decay_s=1.4),
        POSITION,
    ),
    "Place cells, track, tracking 0.25 s late": (
        make_case(make_shuttle_path, make_place_tuning, delay_s=0.25),
        POSITION,
    ),
    "Grid cells, foraging, calcium 0.5 s": (
        make_case(make_foraging_path, make_grid_tuning, decay_s=0.5),
        POSITION,
    ),
    "Border cells, foraging, calcium 1 s": (
        make_case(make_foraging_path, make_border_tuning, decay_s=1.0),
        POSITION,
    ),
}
