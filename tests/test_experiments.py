"""Runs from Python."""

import signal

import numpy as np
import pytest
from matplotlib.figure import Figure
from support import SMALL, grid_scene, navprobe, results_of
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from navprobe.agents import evaluate
from navprobe.envs import InputError
from navprobe.experiments import Stopped, compare_runs, load_run, train

QUICK = {"env_kwargs": SMALL | {"max_episode_steps": 30}, "workers": 1, "analysis": "none"}


def test_a_run_opens_with_its_agent_env_results_and_curves(finished_run):
    run = load_run(str(finished_run))
    assert run.results == results_of(finished_run)
    assert evaluate(run.agent, run.env).scores == run.evaluate().scores == run.results["evaluation"]
    assert list(run.curves.columns) == ["step", "tag", "value"]
    assert run.evaluate().episodes.spl.mean() == pytest.approx(run.results["evaluation"]["spl"])
    rows = run.representation(layer="scene")
    assert (rows.features.shape, rows.position.shape) == ((180, 512), (180, 2))
    found = run.probe()
    assert found.scalars == pytest.approx(run.results["probes"])
    assert found.table.loc["position/error", "value"] == found.scalars["position/error"]
    assert isinstance(found.figures["layers"], Figure)
    assert not (finished_run / "probes").exists()


def test_the_kept_weights_give_the_curves_again_and_take_a_new_probe(finished_run):
    def busiest(rows):
        return {"unit": rows.features.mean(axis=0).max()}

    run = load_run(finished_run)
    then = run.curves.query("tag == 'position/error'").set_index("step").value
    now = run.probe_over_training(probes=[busiest]).set_index(["tag", "step"]).value
    assert run.steps == then.index.tolist()
    assert now["position/error"].to_dict() == pytest.approx(then.to_dict())
    middle = run.at(run.steps[3])
    assert now["busiest/unit", run.steps[3]] == pytest.approx(
        middle.representation().features.mean(axis=0).max()
    )
    assert middle.evaluate().scores["spl"] < run.evaluate().scores["spl"]
    for call in (lambda: middle.results, lambda: compare_runs([middle])):
        with pytest.raises(InputError, match="of its end"):
            call()
    with pytest.raises(InputError, match="choose from 0, "):
        run.at(1)


def test_kept_weights_stay_within_their_size_and_spread_over_training():
    options = {"steps": 16_384, "probe_every": 1024, "network_kwargs": {"width": 64}}
    run = train(**QUICK, **options, no_probes=True, keep_weights_mb=0.4)
    assert 0.3e6 < sum(f.stat().st_size for f in run.path.glob("checkpoints/step*")) <= 0.4e6
    assert np.diff(run.steps).max() <= 6 * 1024


def test_python_and_the_command_make_the_same_run_and_python_prints_nothing(tmp_path, capsys):
    run = train(env="NavProbe/Points-v0", **QUICK, steps=1024, agent="a3c", out="python")
    assert capsys.readouterr() == ("", "")
    flags = ["--env-kwargs", *(f"{k}={v}" for k, v in QUICK["env_kwargs"].items())]
    navprobe("train", *flags, "--workers", 1, "--analysis", "none", "--steps", 1024, "--out", "cli")
    other = load_run("cli")
    assert run.settings == other.settings
    assert run.results["evaluation"] == other.results["evaluation"]
    assert run.curves.set_index(["step", "tag"]).value.to_dict() == pytest.approx(
        other.curves.set_index(["step", "tag"]).value.to_dict()
    )
    assert [p.name for p in sorted(run.path.iterdir())] == [
        p.name for p in sorted(other.path.iterdir())
    ]


def test_a_scene_object_and_any_agent_can_be_trained_and_reopened():
    options = {"agent": "ppo", "steps": 1, "no_probes": True, "analysis": "none"}
    run = train(scene=grid_scene(), env_kwargs={"max_episode_steps": 9}, **options, out="run")
    assert load_run("run").evaluate().scores == run.results["evaluation"]
    assert load_run("run").scenes[0].digest == grid_scene().digest


def test_ctrl_c_in_python_saves_the_run_and_it_resumes():
    due = {1024}

    def interrupt(now):
        if now.step in due:
            due.clear()
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(Stopped) as stop:
        train(**QUICK, steps=4096, no_probes=True, out="run", progress=interrupt)
    assert load_run("run").steps[-1] == stop.value.step < 4096
    assert train(out="run", resume=True).results["train"]["steps"] == 4096


def test_a_run_that_a_callback_cuts_short_warns_is_kept_apart_and_resumes():
    options = QUICK | {"steps": 2048, "no_probes": True}
    whole = train(**options, seed=1)
    with pytest.warns(UserWarning, match="stopped training at step 512"):
        short = train(**options, callback=lambda *_: None)
    assert compare_runs([whole, short]).table.condition.nunique() == 2
    assert train(out=short, resume=True).results["train"]["steps"] == 2048
    assert compare_runs([whole, short]).table.condition.nunique() == 1


def test_a_fault_in_a_callback_loses_no_training():
    def faulty(names, _):
        return 1 / (names["self"].num_timesteps < 2048)

    with pytest.raises(ZeroDivisionError):
        train(**QUICK, no_probes=True, callback=faulty, out="run")
    assert load_run("run").steps[-1] == 2048


def test_each_scenes_own_layer_can_be_read():
    scenes, options = [grid_scene(seed=0), grid_scene(2, 2, seed=1)], {"max_episode_steps": 5}
    run = train(**QUICK | {"env_kwargs": options}, scene=scenes, steps=1, no_probes=True)
    before_relu = run.representation("scene_layers.1", "grid1").features
    assert before_relu.clip(0) == pytest.approx(
        run.monitor().activity()["grid1"]["scene"], abs=1e-4
    )


def test_a_gru_with_an_auxiliary_loss_says_so_everywhere_and_gets_the_dark_test(capsys):
    options = QUICK | {"analysis": "standard", "probe_every": 10**6, "steps": 40_000}
    run = train(
        network="gru", network_kwargs={"width": 32, "memory": 16}, aux="next-view", **options
    )
    assert run.results["beyond_reward"] == ["next-view"]
    assert {"dark/position_error", "dark/position_error/untrained"} <= run.results["probes"].keys()
    page = (run.path / "report.html").read_text(encoding="utf-8")
    assert "next-view" in page.partition("<h1")[2].partition("</h1>")[0]
    assert "steps in the dark" in page
    assert (run.path / "figures" / "dark.pdf").exists()
    navprobe("evaluate", run.path, "--animate", 0)
    assert "next-view" in capsys.readouterr().out
    events = EventAccumulator(
        str(run.path / "tensorboard" / "agent a3c (reward + next-view)")
    ).Reload()
    assert events.Scalars("train/extra_loss")[0].value < 1.5


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"step": 5}, "did you mean 'steps'"),
        ({"env_kwargs": "grid=5"}, "dict"),
        ({"seed": "1"}, "whole number"),
        ({"agent": "ppo", "aux": "next-view"}, "only A3C"),
        ({"agent": "ppo", "network": "gru"}, "only A3C"),
        ({"layer": "memory"}, "unknown layer"),
    ],
)
def test_a_mistake_is_an_input_error_and_leaves_the_folder_free(settings, message, tmp_path):
    with pytest.raises(InputError, match=message):
        train(**QUICK | settings, out="run")
    assert not list(tmp_path.glob("run/[!.]*"))
