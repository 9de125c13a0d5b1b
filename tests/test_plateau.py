"""A default run ends when its agent has stopped improving, and only then."""

import json
import signal
from types import SimpleNamespace

import numpy as np
import pytest
from support import grid_scene, small_env

from navprobe.agents import A3C, tuned
from navprobe.agents.a3c.schedule import Schedule
from navprobe.common.errors import InputError
from navprobe.experiments import Stopped, compare_runs, plateau, train
from navprobe.experiments.run_folder import RunFolder
from navprobe.experiments.settings import TrainSettings
from navprobe.experiments.training import train_in
from navprobe.experiments.weight_history import WeightHistory
from navprobe.probes import ProbeCallback, analyse

BUDGET, FULL_STEPS = 12_000, 12_288  # an update takes 512 steps
QUIET = {"scene": grid_scene(), "analysis": "none", "network_kwargs": {"width": 32}}
QUIET["env_kwargs"] = {"max_episode_steps": 20}


@pytest.fixture
def short_schedule(monkeypatch):
    """The first check finds a plateau, and the wind-down is accepted."""
    monkeypatch.setitem(tuned.STEPS, "a3c", BUDGET)
    constants = {"_FIRST_CHECK_STEP": 2048, "_MIN_WIND_DOWN_STEPS": 0, "MIN_FINAL_SPL": 0}
    for name, value in (constants | {"_MIN_PLATEAU_SPL": 0, "_MIN_SPL_GAIN": 1}).items():
        monkeypatch.setattr(plateau, name, value)
    evaluation = SimpleNamespace(scores={"success": 1, "spl": 0.9}, spl=np.full(100, 0.9))
    monkeypatch.setattr(plateau, "evaluate", lambda *_, **__: evaluation)


def get_weights(run):
    return run.folder.checkpoint().section("policy")


def interrupt_wind_down(progress):
    if progress.total < BUDGET and progress.step > 0.75 * progress.total:
        signal.raise_signal(signal.SIGTERM)


def steps_of(run):
    return run.results["train"]["steps"]


def test_a_schedule_that_winds_down_has_no_jump_and_reaches_its_end():
    schedule = Schedule(1000, range(200, 400))
    assert [schedule.progress(step) for step in (100, 200, 300, 400)] == [
        0.1,
        0.2,
        pytest.approx(0.6),
        1,
    ]
    assert (schedule.end, Schedule(300, range(200, 400)).end) == (400, 300)


def test_winding_down_ends_one_call_to_learn():
    agent = A3C(small_env(), seed=0, network_kwargs={"width": 16})
    assert agent.learn(10**6, lambda *_: agent.wind_down(512, 2048) or True).steps_taken == 2048
    assert agent.learn(1024, reset_num_timesteps=False).steps_taken == 3072


@pytest.mark.parametrize(
    ("checks", "found"),
    [
        ([(1, 0.5), (1, 0.85), (1, 0.92), (1, 0.93)], 3),
        ([(0.1, 0.05)] * 4, None),  # lost
        ([(0.99, 0.95)] * 4, None),  # one goal is still to be found
        ([(1, 0.6)] * 4, None),  # roundabout
    ],
)
def test_a_plateau_is_of_an_agent_that_finds_its_way(checks, found, monkeypatch):
    results = (SimpleNamespace(scores={"success": a, "spl": b}) for a, b in checks)
    monkeypatch.setattr(plateau, "evaluate", lambda *_, **__: next(results))
    agent = SimpleNamespace()
    watch, seen = (
        plateau.EarlyStopping(
            agent, SimpleNamespace(time_limit=500, task=small_env().unwrapped.task), None
        ),
        [],
    )
    for _ in checks:
        agent.progress = watch.state["due"], 0
        seen.append(watch.detect_plateau(10**7))
    assert seen == [k == found for k in range(4)]


def test_it_ends_alike_with_probes_without_them_and_when_resumed(short_schedule, monkeypatch):
    unbroken = train(out="unbroken", **QUIET)
    end = steps_of(unbroken)
    assert end < BUDGET and not unbroken.folder.record["stopped_early"]

    with pytest.raises(Stopped):
        train(out="broken", progress=interrupt_wind_down, no_probes=True, **QUIET)
    resumed = train(out="broken", resume=True)
    np.testing.assert_equal(get_weights(unbroken), get_weights(resumed))
    assert not resumed.folder.rollback.exists()

    monkeypatch.setattr(plateau, "MIN_FINAL_SPL", 0.98)  # a finished run is not judged again
    assert steps_of(train(out="broken", resume=True, analysis="scores")) == end
    longer = train(out="broken", resume=True, steps=end + 1024, analysis="none")
    assert steps_of(longer) == end + 1024
    assert json.dumps(longer.folder.record["length_changes"]).count("was") == 1


def test_seeds_that_end_at_different_steps_are_one_condition_whose_lengths_are_told(
    short_schedule, monkeypatch
):
    runs = []
    for seed in (0, 1):
        monkeypatch.setattr(plateau, "_FIRST_CHECK_STEP", 2048 + 1024 * seed)
        runs.append(train(out=f"seed{seed}", seed=seed, no_probes=True, **QUIET))
    lengths = "{:,} to {:,}".format(*sorted(map(steps_of, runs)))
    given = train(out="given", steps=1024, no_probes=True, **QUIET)
    page = (compare_runs([*runs, given], out="page").path / "report.html").read_text()
    assert f">{lengths}<" in page and "these took from 1,024 to" in page
    assert str(BUDGET) not in page

    steps = max(map(steps_of, runs)) + 512
    longer = [train(out=run.path, resume=True, steps=steps) for run in runs]
    assert compare_runs(longer).table.condition.nunique() == 1


def test_a_default_run_and_its_exact_repeat_are_not_two_seeds():
    runs = [train(out=name, steps=512, no_probes=True, **QUIET) for name in "ab"]
    with pytest.raises(InputError, match="repeats seed 0"):
        compare_runs(runs)


def test_a_given_length_and_a_sweeps_run_take_all_their_steps(short_schedule, tmp_path):
    quiet = QUIET | {"no_probes": True}
    assert steps_of(train(out="given", steps=BUDGET, **quiet)) >= BUDGET
    swept = train_in(RunFolder(tmp_path / "swept"), TrainSettings(**quiet), False, in_full=True)
    assert steps_of(swept) >= BUDGET


def test_a_run_with_held_out_goals_takes_all_its_steps(short_schedule):
    assert steps_of(train(held_out_goals=2, no_probes=True, **QUIET)) == FULL_STEPS


@pytest.mark.parametrize(
    ("episode_spl", "expected"),
    [
        (np.full(1000, 0.981), True),
        (np.full(1000, 0.979), False),
        (np.repeat([1, 0.5], [970, 30]), False),  # mean 0.985, standard error 0.0027
        (np.repeat([1, 0.5], [9700, 300]), True),  # mean 0.985, standard error 0.0009
    ],
)
def test_final_weights_need_an_spl_of_098_beyond_sampling_error(episode_spl, expected, monkeypatch):
    monkeypatch.setattr(plateau, "evaluate", lambda *_: SimpleNamespace(spl=episode_spl))
    assert plateau.EarlyStopping(None, None, None).accepts_final_weights() == expected


def test_rejected_wind_downs_leave_exactly_the_full_length_run(short_schedule, monkeypatch, caplog):
    monkeypatch.setattr(plateau, "MIN_FINAL_SPL", 0.98)
    settings = QUIET | {"probe_every": 3072}
    expected = train(out="full", steps=BUDGET, **settings)
    with caplog.at_level("INFO", "navprobe"):
        with pytest.raises(Stopped):
            train(out="default", progress=interrupt_wind_down, **settings)
        run = train(out="default", resume=True)
    assert caplog.text.count("training resumes from step") == 2
    np.testing.assert_equal(get_weights(run), get_weights(expected))
    assert run.results["evaluation"] == expected.results["evaluation"]
    assert run.steps == expected.steps
    for step in run.steps[:-1]:
        np.testing.assert_equal(
            *(WeightHistory(r.folder).read(step).arrays for r in (run, expected))
        )
    curves, expected_curves = (r.curves.set_index(["step", "tag"]).value for r in (run, expected))
    # A resumed run probes at its first step too, which changes what the previous probe is.
    expected_curves = expected_curves.drop("drift/cka_previous", level="tag")
    assert curves[expected_curves.index].to_numpy() == pytest.approx(expected_curves.to_numpy())


@pytest.mark.parametrize(("min_final_spl", "expected_steps"), [(0, 4096), (0.98, FULL_STEPS)])
def test_a_stored_wind_down_without_a_rollback_checkpoint_resumes(
    min_final_spl, expected_steps, short_schedule, monkeypatch
):
    with pytest.raises(Stopped) as stop:
        train(out="run", progress=interrupt_wind_down, no_probes=True, **QUIET)
    directory = RunFolder(stop.value.path)
    directory.rollback.unlink()
    checkpoint = directory.checkpoint()
    del checkpoint.facts["plateau"]["rejected_count"]
    checkpoint.write(directory.latest)
    monkeypatch.setattr(plateau, "MIN_FINAL_SPL", min_final_spl)
    assert steps_of(train(out="run", resume=True)) == expected_steps


def test_a_users_probe_callback_follows_a_rollback(short_schedule, monkeypatch):
    monkeypatch.setattr(plateau, "MIN_FINAL_SPL", 0.98)
    callback = ProbeCallback(every=4096)
    run = train(out="run", callback=[callback], no_probes=True, **QUIET)
    steps, scalars = zip(*callback.history, strict=True)
    assert list(steps) == sorted(set(steps))
    assert len({each["position/error/untrained"] for each in scalars}) == 1
    expected = analyse(run.representation(), depth="quick", draws=0, resamples=0).scalars
    assert scalars[-1]["position/error"] == pytest.approx(expected["position/error"], rel=1e-3)
