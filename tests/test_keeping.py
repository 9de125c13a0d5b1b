"""Nothing is lost, and conditions differ only as asked."""

import functools
import json
import os
import shutil
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import pandas as pd
import pytest
from support import SMALL_FLAGS, grid_scene, navprobe, refusal, results_of, start, wait_until, words

from navprobe.agents.checkpoint import Checkpoint
from navprobe.experiments import load_run
from navprobe.experiments.conditions import condition_names
from navprobe.experiments.outputs import OutputFolder
from navprobe.experiments.run_folder import RunFolder
from navprobe.experiments.study import read_study, with_shared_defaults

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")
BARE = [*SMALL_FLAGS, *words("--no-probes --analysis none --workers 1")]


def contents(run):
    patterns = ("results.json", "curves.json", "report.html", "figures/*.p*", "checkpoints/*")
    return {f.relative_to(run): f.read_bytes() for pattern in patterns for f in run.glob(pattern)}


@posix_only
def test_a_finished_run_outlives_an_extension_whether_killed_or_finished(
    finished_run, tmp_path, capsys
):
    run = shutil.copytree(finished_run, tmp_path / "run")
    (run / "figures" / "mine.txt").write_text("mine")
    before, steps = contents(run), results_of(run)["train"]["steps"]
    process = start("train", "--resume", "--steps", 10**9, "--checkpoint-seconds", 0, "--out", run)
    wait_until(lambda: RunFolder(run).checkpoint().facts["steps"] > steps)
    process.kill()
    process.communicate()
    earlier = run / "earlier" / f"step{steps}"
    assert contents(earlier) == before
    assert (run / "report.html").read_bytes() == before[Path("report.html")]
    assert "no finished run" in refusal(capsys, "report", run)

    navprobe("train", "--resume", "--steps", steps + 5000, "--analysis", "none", "--out", run)
    assert results_of(run)["train"]["steps"] > steps
    assert contents(earlier) == before
    assert [file.name for file in (run / "figures").iterdir()] == ["mine.txt"]
    navprobe("evaluate", earlier, "--animate", 0, "--out", "again")
    again = json.loads((tmp_path / "again" / "evaluation.json").read_bytes())
    assert again["evaluation"] == results_of(earlier)["evaluation"]


@posix_only
def test_a_hang_up_saves_every_workers_progress(tmp_path):
    flags = [*BARE[:-1], 2, "--steps", 10**9, "--checkpoint-seconds", 0.5, "--out", "run"]
    # The tests may themselves be running under nohup, whose wish the run would respect.
    heed = functools.partial(signal.signal, signal.SIGHUP, signal.SIG_DFL)
    process = start("train", *flags, start_new_session=True, preexec_fn=heed)
    latest = tmp_path / "run" / "checkpoints" / "latest.npz"
    wait_until(lambda: latest.exists() and Checkpoint.read(latest).facts["steps"])
    os.killpg(process.pid, signal.SIGHUP)
    output = process.communicate(timeout=90)[0]
    assert process.returncode == 128 + signal.SIGHUP
    assert f"Saved at step {Checkpoint.read(latest).facts['steps']:,}" in output


def test_a_run_whose_output_nobody_reads_still_finishes(tmp_path):
    process = start("train", *BARE, "--steps", 2000, "--out", "run")
    process.stdout.close()
    assert process.wait() == 0
    assert results_of(tmp_path / "run")["train"]["steps"] >= 2000


@pytest.mark.parametrize("fault", ["damaged", "missing"])
def test_every_command_says_the_same_of_lost_weights(fault, finished_run, tmp_path, capsys):
    latest = shutil.copytree(finished_run, tmp_path / "run") / "checkpoints" / "latest.npz"
    latest.write_bytes(latest.read_bytes()[:1000]) if fault == "damaged" else latest.unlink()
    before = contents(tmp_path / "run")
    for command in (
        "evaluate",
        "probe",
        "train --resume --out",
        "train --resume --steps 1e6 --out",
    ):
        line = refusal(capsys, *words(command), "run")
        assert fault in line
        assert "from a copy" in line
    assert contents(tmp_path / "run") == before


@pytest.mark.parametrize(
    ("command", "name"),
    [("report", "results.csv"), ("probe", "results.json"), ("evaluate", "evaluation.json")],
)
def test_no_command_replaces_a_users_file(command, name, finished_run, tmp_path, capsys):
    (tmp_path / name).write_text("mine")
    assert name in refusal(capsys, command, finished_run, "--out", tmp_path)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [(name, "mine")]


def test_paper_inspect_and_sweep_leave_users_files_alone_too(tmp_path, capsys):
    grid_scene().save("a.h5")
    Path("a.toml").write_text("[base]\nsteps = 1")
    Path("studies").mkdir()
    for name, command in {
        "report.html": "paper --only rvd --out .",
        "a-plan.png": "inspect a.h5",
        "studies/a.json": "sweep a.toml --out .",
    }.items():
        Path(name).write_text("mine")
        assert "move it" in refusal(capsys, *words(command))
        assert Path(name).read_text() == "mine"
    for _ in range(2):
        navprobe("inspect", "a.h5", "--out", "own.pdf")


def answer(out, question, **files):
    with OutputFolder.chosen(out, Path("default"), "test", ["a"]).writing(question) as scratch:
        for name, text in files.items():
            (scratch / name).write_text(text)


def test_a_commands_own_earlier_answer_is_replaced_whole_and_an_edited_one_is_not():
    def found(folder):
        return {file.name: file.read_text() for file in Path(folder).glob("[!.]*")}

    answer(None, "first", a="1", b="1", c="1")
    answer(None, "first", a="2")
    assert found("default") == {"a": "2", "b": "1", "c": "1"}
    Path("default/c").write_text("edited")
    answer(None, "first", a="3")
    assert (found("default")["a"], found("default-2")) == ("2", {"a": "3"})
    answer(Path("default"), "second", a="4")
    assert found("default") == {"a": "4", "c": "edited"}


def test_identical_commands_at_once_do_not_collide():
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda k: answer(None, "same", a=str(k), b=str(k)), range(24)))
    assert Path("default/a").read_text() == Path("default/b").read_text()
    assert [path.name for path in Path().iterdir()] == ["default"]


def test_each_question_to_a_run_has_a_folder_of_its_own(finished_run, monkeypatch):
    def stop(folder, question):
        raise LookupError(folder.path.name)

    monkeypatch.setattr(OutputFolder, "writing", stop)
    monkeypatch.setattr("navprobe.experiments.probing.AgentProbing", MagicMock())
    names = set()
    for options in ({}, {"mlp": True}, {"holdout": "goals"}, {"max_scenes": 1}, {"walks": True}):
        with pytest.raises(LookupError) as stopped:
            load_run(finished_run).probe(**options, save=True)
        names.add(str(stopped.value))
    assert len(names) == 5


def test_a_sweep_gives_all_its_runs_one_preset_and_one_length(tmp_path):
    def settings(grid):
        (tmp_path / "a.toml").write_text(f"[base]\nenv_kwargs = {{points = 20}}\n[grid]\n{grid}")
        study = with_shared_defaults(read_study(tmp_path / "a.toml"))[0]
        return {(run.preset, run.steps) for run in study.runs.values()}

    assert settings("n_goals = [7, 8]") == {("large", 3_200_000)}
    assert settings("n_goals = [2, 3]\nseed = [0, 1]") == {("default", None)}
    assert settings("n_goals = [7, 8]\nsteps = [10, 20]") == {("large", 10), ("large", 20)}
    assert settings("agent = ['a3c', 'ppo']") == {("default", 3_000_000)}


def test_a_report_names_every_setting_that_differs(tmp_path, capsys):
    flags = words(
        "--env-kwargs points=20 max_episode_steps=3 --no-probes --analysis none --workers 1"
    )
    for goals in (7, 8):
        navprobe("train", *flags, "--n-goals", goals, "--steps", 1, "--out", goals)
    navprobe("report", 7, 8)
    page = (tmp_path / "comparison" / "report.html").read_text(encoding="utf-8")
    for name in ("n_goals", "learning_rate", "ent_coef", "gamma", "n_envs"):
        assert f"<th>{name}</th>" in page
    assert "came with the defaults" in capsys.readouterr().out
    navprobe("report", 7)
    assert not (tmp_path / "comparison" / "differences.csv").exists()


def test_an_extended_run_is_not_pooled_with_an_unbroken_one(tmp_path):
    navprobe("train", *BARE, "--steps", 1024, "--out", "whole")
    navprobe("train", *BARE, "--steps", 512, "--seed", 1, "--out", "longer")
    navprobe("train", "--resume", "--steps", 1024, "--out", "longer")
    navprobe("report", "whole", "longer")
    assert pd.read_csv("comparison/results.csv").condition.nunique() == 2
    assert "512 until step 512" in Path("comparison/report.html").read_text(encoding="utf-8")


def test_runs_with_other_defaults_or_from_other_releases_are_not_pooled(finished_run):
    records = [RunFolder(finished_run).record for _ in range(4)]
    records[1]["settings"]["seed"] = 1
    records[2]["hyperparameters"]["gamma"] = 0.5
    records[3]["versions"]["navprobe"] = "0.0.1"
    assert condition_names(records[:2]) == ["default", "default"]
    assert np.unique(condition_names(records), return_counts=True)[1].tolist().count(1) == 2


@pytest.mark.parametrize(("seeds", "bands"), [(2, False), (3, True)])
def test_a_caption_promises_bands_only_where_they_are_drawn(seeds, bands):
    from navprobe.experiments.reports.comparison_page import curves_chart

    table = pd.DataFrame(
        {"condition": "a", "run": k, "seed": k, "stage": "curve", "step": s, "tag": "x", "value": k}
        for k in range(seeds)
        for s in (0, 10)
    )
    assert ("Bands" in curves_chart(table, ["x"]).caption) == bands


@pytest.mark.parametrize(("ends", "told"), [((100, 102), False), ((100, 150), True)])
def test_a_caption_tells_when_a_mean_curve_ends_before_some_of_its_runs(ends, told):
    from navprobe.experiments.reports.comparison_page import curves_chart

    table = pd.DataFrame(
        {"condition": "a", "run": k, "seed": k, "stage": "curve", "step": s, "tag": "x", "value": k}
        for k, end in enumerate(ends)
        for s in (0, end)
    )
    assert ("shortest run" in curves_chart(table, ["x"]).caption) == told
