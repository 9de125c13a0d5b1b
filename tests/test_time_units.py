"""`Representation.time_unit` and `Representation.provenance`."""

from dataclasses import replace

import numpy as np
import pytest

from navprobe.common.errors import InputError
from navprobe.probes import Representation, read_recording

INDEX = np.arange(200)
POSITION = np.column_stack([np.cos(INDEX / 20), np.sin(INDEX / 20)])


def make_representation(**fields):
    return Representation(POSITION, POSITION, **fields)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, None),
        ({"time_unit": "s"}, None),
        ({"time": INDEX}, "steps"),
        ({"time": INDEX % 50, "episode": INDEX // 50}, "steps"),
        ({"time": INDEX, "episode": INDEX % 8}, "steps"),
        ({"time": np.random.default_rng(0).permutation(600)[:200]}, "steps"),
        ({"time": INDEX / 500}, "s"),
        ({"time": INDEX + 0.5}, "s"),
        ({"time": 1.7e9 + INDEX / 30}, "s"),
        ({"time": INDEX, "time_unit": "s"}, "s"),
        ({"time": 2 * INDEX, "time_unit": "s"}, "s"),
        ({"time": 20 * INDEX, "time_unit": "steps"}, "steps"),
    ],
)
def test_time_unit_is_inferred_or_stated(fields, expected):
    assert make_representation(**fields).time_unit == expected


def test_vector_env_time_is_in_steps():
    batched = np.stack([POSITION, -POSITION], axis=1)
    assert Representation(batched, batched).time_unit == "steps"


@pytest.mark.parametrize(
    "time", [2 * INDEX, 100 * INDEX, INDEX * 1000 / 30, 1.7e12 + INDEX, 738_000 + INDEX / 864_000]
)
def test_ambiguous_timestamps_are_refused(time):
    with pytest.raises(InputError, match="give time_unit"):
        make_representation(time=time)


def test_fractional_steps_are_refused():
    with pytest.raises(InputError, match='give time_unit="s"'):
        make_representation(time=INDEX / 10, time_unit="steps")


@pytest.mark.parametrize(
    "fields",
    [
        {"time": 20 * INDEX, "time_unit": "ms"},
        {"time": (20 * INDEX).astype("m8[ms]")},
        {"time": np.datetime64("2020-01-01", "ns") + (20 * INDEX).astype("m8[ms]")},
    ],
)
def test_timestamps_are_converted_to_seconds(fields):
    representation = make_representation(**fields)
    assert representation.time_unit == "s"
    assert representation.time == pytest.approx(INDEX / 50)


@pytest.mark.parametrize("time_unit", ["s", "ms", "steps"])
def test_time_unit_and_provenance_survive_copies_and_files(tmp_path, time_unit):
    original = make_representation(time=INDEX, time_unit=time_unit, provenance=["One.", "Twö."])
    strided = original.take(slice(None, None, 20))
    strided.save(tmp_path / "strided.npz")
    with np.load(tmp_path / "strided.npz") as arrays:
        loaded = Representation(**arrays)
    from_reader = read_recording(tmp_path / "strided.npz").rows
    for copy in (strided.poses, strided.with_features(strided.xy), replace(strided), loaded):
        assert (copy.time_unit, copy.provenance) == (original.time_unit, ("One.", "Twö."))
        assert np.array_equal(copy.time, original.time[::20])
    assert from_reader.time_unit == original.time_unit
    assert from_reader.provenance[:2] == original.provenance


def test_constructor_accepts_the_scalars_of_an_npz_file(tmp_path):
    scalars = {"position_unit": "px", "pixels_per_metre": 100, "spike_counts": False}
    np.savez(tmp_path / "pixels.npz", features=POSITION, position=100 * POSITION, **scalars)
    with np.load(tmp_path / "pixels.npz") as arrays:
        assert Representation(**arrays).position == pytest.approx(POSITION)
