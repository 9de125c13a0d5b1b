"""evaluate, probe, report, sweep and paper."""

import json
import shutil
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from support import ROOT, SMALL_FLAGS, grid_scene, navprobe, refusal, results_of, small_env, words

from navprobe.agents import A3C
from navprobe.experiments.job import Job
from navprobe.experiments.lesions import _Lesions, position_subspace
from navprobe.experiments.study import read_study
from navprobe.probes import ProbeMonitor, Representation

STUDY = """
[base]
steps = 1500
analysis = "scores"
probe-every = 1000
env_kwargs = {grid = 3, points = 20, max_episode_steps = 10}
[grid]
seed = [0, 1]
n_goals = [2, 99]
"""


def evaluation(run, tmp_path, *flags):
    navprobe("evaluate", run, *flags, "--out", "out")
    return json.loads((tmp_path / "out" / "evaluation.json").read_text())


def test_evaluate_repeats_the_runs_scores_and_animates(finished_run, tmp_path):
    assert (
        evaluation(finished_run, tmp_path)["evaluation"] == results_of(finished_run)["evaluation"]
    )
    with Image.open(tmp_path / "out" / "episodes.gif") as animation:
        assert animation.n_frames >= 10


def test_evaluate_takes_other_goals_and_refuses_other_worlds(finished_run, tmp_path, capsys):
    other = evaluation(finished_run, tmp_path, "--goals", 1, 2, "--greedy")
    assert (other["scenes"][0]["goals"], other["evaluation"]["episodes"]) == ([1, 2], 70)
    assert "another recipe" in refusal(capsys, "evaluate", finished_run, "--env-kwargs", "seed=1")


def test_lesions_are_scored_against_random_ones_of_their_size(finished_run, tmp_path):
    lesions = evaluation(finished_run, tmp_path, "--ablate", "--animate", 0)["ablation"]["points"]
    assert lesions["intact"]["spl"] == results_of(finished_run)["evaluation"]["spl"]
    assert lesions["decoded_subspace"]["size"] == 8


def test_evaluations_from_an_earlier_step_are_kept(tmp_path, capsys):
    flags = [*SMALL_FLAGS, "--no-probes", "--analysis", "none", "--workers", 1, "--out", "run"]
    for steps, more in ((512, []), (1024, ["--resume"])):
        navprobe("train", *flags, "--steps", steps, *more)
        navprobe("evaluate", "run", "--animate", 0, "--goals", 0, 1, 2, 3, 4, 5)
    assert "was not trained on" in capsys.readouterr().out
    kept = [json.loads(file.read_bytes()) for file in tmp_path.glob("run/evaluations/*/*.json")]
    assert sorted(each["steps"] for each in kept) == [512, 1024]


def test_a_sweeps_runs_keep_the_users_limit_on_threads(tmp_path, monkeypatch):
    started = Mock(side_effect=KeyboardInterrupt)
    monkeypatch.setattr("subprocess.Popen", started)
    monkeypatch.setattr("navprobe.common.hardware.usable_cores", lambda: 16)
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    with pytest.raises(KeyboardInterrupt):
        Job(b"", tmp_path / "run", tmp_path / "log", threads=8)()
    assert started.call_args.kwargs["env"]["MKL_NUM_THREADS"] == "3"


def test_scenes_with_one_name_keep_their_own_goals_and_lesions(tmp_path):
    for seed in (0, 1):
        grid_scene(2, 3, seed=seed, name="room", goals=(seed, 9)).save(tmp_path / f"{seed}.h5")
    flags = [*words("--steps 1 --no-probes --analysis none --env-kwargs max_episode_steps=4")]
    navprobe("train", "--scene", "0.h5", "1.h5", *flags, "--out", "run")
    found = evaluation("run", tmp_path, "--scene", "1.h5", "0.h5", "--ablate", "--animate", 0)
    assert [scene["goals"] for scene in found["scenes"]] == [[1, 9], [0, 9]]
    assert list(found["ablation"]) == ["room", "room (2)"]


def test_a_lesion_harms_only_where_the_policy_reads():
    env = small_env()
    agent = A3C(env, seed=0, workers=1).learn(40_000)
    monitor = ProbeMonitor(agent.policy, env, untrained=False)
    lesions = _Lesions(
        monitor.agent, env, monitor.representation("points", monitor.activity()["points"]["scene"])
    )
    read = torch.linalg.svd(agent.policy.heads[0].weight.detach()[:4]).Vh.T.numpy()
    assert lesions.score(read[:, 4:])[0] == pytest.approx(lesions.score(read[:, :0])[0], abs=0.01)
    assert lesions.score(read[:, :4])[0] < 0.3
    unread = iter(np.split(read[:, 4:80], 19, axis=1))
    assert lesions.compare(read[:, :4], lambda: next(unread))["p"] == 0.05
    assert lesions.compare(read[:, 4:8], lambda: read[:, :4])["p"] == 1


def test_the_decoded_subspace_is_the_planted_one():
    position, noise = np.random.default_rng(0).normal(size=(2, 2000, 2))
    basis = position_subspace(Representation(np.hstack([noise, position]), position), rounds=1)
    assert np.abs(basis[:2]).max() < 1e-3


def test_exported_activity_gives_the_same_scores(finished_run, tmp_path):
    navprobe("probe", finished_run, "--layer", "fusion", "--export", "--out", "run")
    navprobe("probe", "run/activations-0.npz")
    from_run, from_arrays = (
        results_of(tmp_path / f)["probes"] for f in ("run", "run/activations-0-probes")
    )
    assert from_arrays == pytest.approx(
        {tag: v for tag, v in from_run.items() if "drift" not in tag}
    )
    assert from_run["position/error"] == pytest.approx(
        results_of(finished_run)["layers"]["fusion"]["position/error"]
    )


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"features": np.ones((9, 2))}, "no array named 'position'"),
        ({"features": np.ones((9, 2)), "position": np.ones((8, 2))}, "needs (9, 2)"),
        ({"features": np.full((9, 2), np.nan), "position": np.ones((9, 2))}, "NaN"),
    ],
)
def test_bad_arrays_are_named(arrays, message, capsys):
    np.savez("a.npz", **arrays)
    assert message in refusal(capsys, "probe", "a.npz")


def test_a_sweep_names_failures_skips_finished_runs_and_can_be_reported(tmp_path, capsys):
    (tmp_path / "study.toml").write_text(STUDY)
    assert "2 of 4 runs failed" in refusal(capsys, "sweep", "study.toml", "--out", "out")
    done = sorted(tmp_path.glob("out/*/results.json"))
    stamp, spl = done[0].stat().st_mtime_ns, results_of(done[1].parent)["evaluation"]["spl"]
    done[1].unlink()  # as if it had been pre-empted at the very end
    (tmp_path / "study.toml").write_text(STUDY.replace("[2, 99]", "[2]"))
    navprobe("sweep", "study.toml", "--out", "out")
    assert "1 finished already, 1 to do" in capsys.readouterr().out
    assert (done[0].stat().st_mtime_ns, results_of(done[1].parent)["evaluation"]["spl"]) == (
        stamp,
        spl,
    )
    navprobe("report", "out", "--study", "study")
    table = pd.read_csv(tmp_path / "out" / "comparison" / "study" / "results.csv")
    assert table.query(
        "stage == 'final' and tag == 'eval/spl' and seed == 1"
    ).value.item() == pytest.approx(spl)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("steps =", "step =", "did you mean 'steps'"),
        ("[grid]", "[gird]", "did you mean 'grid'"),
        ("points =", "pionts =", "did you mean 'points'"),
        ("seed = [0, 1]", "seed = 0", "must be a list"),
        ("seed = [0, 1]", "seed = ['a']", "whole number"),
        ("seed = [0, 1]", "agent_kwargs.gama = [0.5]", "did you mean 'gamma'"),
        ("seed = [0, 1]", "scene = ['no.h5']", "no scene file"),
        ("[base]", '[slurm]\npartition = "a\\nrm x"\n[base]', "one word"),
        ("[base]", "[base", "not valid TOML"),
    ],
)
def test_a_mistake_in_a_study_is_refused_before_anything_starts(
    old, new, message, tmp_path, capsys
):
    (tmp_path / "study.toml").write_text(STUDY.replace(old, new))
    assert message in refusal(capsys, "sweep", "study.toml", "--out", "out")
    assert not (tmp_path / "out").exists()


def test_the_shipped_studies_are_valid_and_share_runs():
    studies = {path.stem: read_study(path) for path in (ROOT / "docs" / "studies").glob("*.toml")}
    assert studies["timeline"].runs.keys() & studies["goals"].runs.keys()


@pytest.mark.renders
def test_names_stay_text_in_pages_figures_and_tables(tmp_path):
    name = "=cmd|<script>alert(1)</script>$\\frac{$[/b]"
    grid_scene(name=name).save(tmp_path / "a.h5")
    flags = [
        *words("--env-kwargs max_episode_steps=5 --steps 1 --no-probes"),
        *words("--analysis standard --workers 1"),
    ]
    navprobe("train", "--scene", "a.h5", *flags, "--out", "=run")
    other = shutil.copytree(tmp_path / "=run", tmp_path / "other")
    record = json.loads((other / "settings.json").read_text())
    record["scenes"][0]["name"] = "plain"
    (other / "settings.json").write_text(json.dumps(record))
    navprobe("report", "=run", "other")
    for page in ("=run", "comparison"):
        text = (tmp_path / page / "report.html").read_text(encoding="utf-8")
        assert "&lt;script&gt;" in text
        assert "<script" not in text
    assert pd.read_csv(tmp_path / "comparison" / "results.csv").run[0] == "'=run"
    assert pd.read_csv(tmp_path / "=run" / "figures" / "paths.csv").panel.str.startswith("'=").all()


def test_the_paper_command_reproduces_the_rvd_results_and_draws_every_figure(tmp_path):
    grid_scene(4, 4, name="bathroom_02").save(tmp_path / "a.h5")
    navprobe("paper", "--scene", "a.h5", "--steps", 2000, "--out", "paper")
    results = results_of(tmp_path / "paper")
    assert results["rvd/r"] >= 0.98 > max(results["rvd/high/r"], results["rvd/all/r"])
    assert 3 * results["rvd/midpoint_error"] < min(
        results["rvd/high/midpoint_error"], results["rvd/all/midpoint_error"]
    )
    assert results["rvd/midpoint_trend"] > 0.9
    assert abs(results["rvd/midbearing_bias_deg"]) < 1
    drawn = {path.stem.split("-")[0] for path in (tmp_path / "paper" / "figures").glob("*.pdf")}
    assert drawn == {"fig2", "fig3", "fig4", "fig5", "figA1", "figA2", "figA3", "localisation"}
    page = (tmp_path / "paper" / "report.html").read_text()
    assert "with the default preset" in page and "for its scene layer" in page
