"""A failed write leaves the earlier result whole, and an unwritable path is refused first."""

import errno
import itertools
import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from support import SMALL, grid_scene, navprobe, refusal, slow, words

from navprobe.experiments import load_run, train
from navprobe.experiments.outputs import OutputFolder

OLD = {"a": "1", "same": "1", "figures/b": "1", "figures/obsolete": "1"}
NEW = {"a": "2", "same": "1", "figures/b": "2", "tables/c": "2"}
# The arguments of each command, and a function that does its main work.
COMMANDS = {
    "evaluate": ("evaluate run --animate 0", "navprobe.agents.evaluation._on_tables"),
    "behave": ("behave run --episodes 4", "navprobe.experiments.behaviour.behaving.behave"),
    "probe": ("probe run", "navprobe.experiments.probing.AgentProbing"),
    "compare": ("compare run rvd", "navprobe.experiments.code_comparison.compare"),
    "report": ("report run", "navprobe.experiments.comparison.Comparison.write"),
    "paper": ("paper --only rvd", "navprobe.experiments.paper.reproduction.Reproduction"),
}


def read_tree(directory):
    files = (file for file in Path(directory).rglob("*") if file.is_file())
    return {f.relative_to(directory).as_posix(): f.read_bytes() for f in files if f.name != ".lock"}


def write_result(files):
    with OutputFolder.chosen("out", Path(), "test", ["a"]).writing() as directory:
        for name, text in files.items():
            (directory / name).parent.mkdir(exist_ok=True)
            (directory / name).write_text(text)


def inject_fault(patch, call_index, fault, names=("fsync", "replace", "mkdir")):
    """Call `fault(path)` before one call to those `os` functions. Return the list of calls."""
    calls = []

    def wrap(function):
        def call(*arguments, **options):
            path = None if isinstance(arguments[0], int) else os.fspath(arguments[0])
            if not (path and os.path.isdir(path)):  # mkdir of an existing directory needs no space
                calls.append(path)
                if len(calls) == call_index + 1:
                    fault(path)
            return function(*arguments, **options)

        return call

    for name in names:
        patch.setattr(os, name, wrap(getattr(os, name)))
    return calls


def raise_disk_full(path):
    raise OSError(errno.ENOSPC, "No space left on device", path)


@pytest.fixture(scope="module")
def tiny_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tiny") / "run"
    settings = {"env_kwargs": SMALL | {"max_episode_steps": 10}, "network_kwargs": {"width": 16}}
    return train(out=directory, steps=512, no_probes=True, analysis="none", **settings).path


@pytest.fixture
def earlier_result():
    write_result(OLD)
    Path("out/notes.txt").write_text("a user's file")
    return read_tree("out")


def test_a_full_disk_at_any_call_leaves_the_earlier_result(earlier_result):
    for call_index in itertools.count():
        with pytest.MonkeyPatch.context() as patch:
            inject_fault(patch, call_index, raise_disk_full)
            try:
                write_result(NEW)
                break
            except OSError as error:
                assert Path(error.filename).is_relative_to("out")
        assert read_tree("out") == earlier_result
    assert call_index > len(OLD) + len(NEW)
    assert read_tree("out").keys() == {*NEW, "notes.txt", ".navprobe-test"}


def test_the_next_command_undoes_a_commit_that_was_killed_at_any_rename(earlier_result):
    for call_index in range(len(OLD) + len(NEW) + 2):
        shutil.copytree("out", "original")
        with pytest.MonkeyPatch.context() as patch:
            # The copy is the directory as a SIGKILL at that call would leave it.
            inject_fault(patch, call_index, lambda _: shutil.copytree("out", "killed"), ["replace"])
            write_result(NEW)
        versions = {
            text for name, text in read_tree("killed").items() if name in {"a", "figures/b"}
        }
        assert len(versions) <= 1
        OutputFolder.chosen("killed", Path(), "test", ["a"])
        assert read_tree("killed") == earlier_result
        for directory in ("out", "killed"):
            shutil.rmtree(directory)
        Path("original").rename("out")


def test_an_interrupt_waits_for_the_commit(earlier_result, monkeypatch, request):
    # A shell starts background jobs with SIGINT ignored.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, handler))
    inject_fault(monkeypatch, 3, lambda _: signal.raise_signal(signal.SIGINT), ["replace"])
    with pytest.raises(KeyboardInterrupt):
        write_result(NEW)
    assert {name: Path("out", name).read_text() for name in NEW} == NEW


@pytest.mark.parametrize(
    "command", [c if c in ("evaluate", "report") else pytest.param(c, marks=slow) for c in COMMANDS]
)
def test_each_command_keeps_its_earlier_result_on_a_full_disk(command, tiny_run, capsys):
    shutil.copytree(tiny_run, "run")
    arguments = [*words(COMMANDS[command][0]), "--out", "out"]
    with pytest.MonkeyPatch.context() as patch:
        calls = inject_fault(patch, -1, None, ["fsync"])
        navprobe(*arguments)
    expected = read_tree("out")
    for call_index in (0, len(calls) - 1):
        with pytest.MonkeyPatch.context() as patch:
            inject_fault(patch, call_index, raise_disk_full, ["fsync"])
            message = refusal(capsys, *arguments)
        assert message.startswith(f"error: out{os.sep}") and ".partial" not in message
        assert read_tree("out") == expected


@pytest.mark.parametrize(
    ("command", "destination"),
    [
        *((command, "--out out") for command in COMMANDS),
        *((command, "") for command in ("evaluate", "behave", "probe", "report", "compare")),
    ],
)
def test_each_command_refuses_an_unwritable_destination_before_its_work(
    command, destination, tiny_run, monkeypatch, capsys
):
    def raise_read_only(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    shutil.copytree(tiny_run, "run")
    arguments, work = COMMANDS[command]
    monkeypatch.setattr(work, lambda *_, **__: pytest.fail("the work started"))
    monkeypatch.setattr(tempfile, "TemporaryFile", raise_read_only)  # root ignores permission bits
    assert "cannot write to" in refusal(capsys, *words(f"{arguments} {destination}"))


def test_a_continued_run_keeps_its_results_and_report_on_a_full_disk(tiny_run, monkeypatch, capsys):
    def write_half_a_report(directory, *_):
        directory.report_file.write_text("half")
        raise_disk_full(str(directory.report_file))

    shutil.copytree(tiny_run, "run")
    Path("run/report.html").write_text("the earlier report")
    expected = Path("run/results.json").read_bytes()
    monkeypatch.setattr("navprobe.experiments.trainer.write_run_report", write_half_a_report)
    message = refusal(capsys, *words("train --resume --out run --steps 1024 --analysis standard"))
    assert message.startswith(f"error: {Path('run/report.html')}: ")
    assert Path("run/report.html").read_text() == "the earlier report"
    assert Path("run/results.json").read_bytes() == expected
    navprobe(*words("train --resume --out run --analysis none"))
    assert load_run("run").results["train"]["steps"] == 1024


def test_a_scene_file_and_its_picture_survive_a_full_disk(monkeypatch, capsys):
    grid_scene().save("scene.h5")
    navprobe("inspect", "scene.h5")
    expected = read_tree(".")
    monkeypatch.setattr(os, "fsync", lambda _: raise_disk_full(None))
    assert "scene-plan.png: " in refusal(capsys, "inspect", "scene.h5")
    with pytest.raises(OSError, match=r"'scene\.h5'"):
        grid_scene(seed=1).save("scene.h5")
    assert read_tree(".") == expected
