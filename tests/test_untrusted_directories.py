"""Opening a run or a scene imports nothing from its directory or from the working directory."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, SMALL, slow

from navprobe.agents.networks.choice import AUX, NETWORKS
from navprobe.common.errors import InputError
from navprobe.experiments import train

# Optional imports of our dependencies, start-up hooks, and every module of the standard library.
PLANTED_NAMES = {
    *("lz4", "cupy", "cv2", "tensorflow", "pygame", "sitecustomize", "usercustomize"),
    *("navprobe", "numpy", "joblib", "torch", "submitit", *sys.stdlib_module_names),
}
SCRIPT = """
from navprobe.agents import A3C
from navprobe.cli.main import main
from navprobe.common import helpers
from navprobe.envs import Scene
from navprobe.envs.rooms import random_rooms
from navprobe.experiments import compare_runs, load_run, sweep, train
import os, sys, time

search_path = list(sys.path)
{}
assert sys.path == search_path
assert "PYTHONSAFEPATH" not in os.environ
"""
OPEN_IN_PROCESS = """
run = load_run(".")
run.evaluate(), run.representation(), run.curves, run.at(0).agent
A3C.load("."), Scene.load("scenes/0.h5"), compare_runs(["."])
main("evaluate . --animate 0".split())
main("inspect scenes/0.h5".split())
train(out=".", resume=True, steps=1024)
"""
START_HELPER = """
helpers.usable_threads = lambda: 2
while helpers.side_by_side([lambda: time.sleep(0.1), os.getpid])[1] == os.getpid(): pass
"""
SLOW_CASES = {
    "analyses": """
for command in ("probe .", "behave . --episodes 4", "compare . rvd", "report . --out ../report"):
    main(command.split())
""",
    "helper": START_HELPER,
    "a3c workers": "train(out='.', resume=True, steps=200_000, workers=2)",
    "joblib workers": "random_rooms.usable_cores = lambda: 2; random_rooms.random_rooms(5)",
    "sweep": "sweep({'base': {'steps': 1, 'analysis': 'none', 'no_probes': True}}, '../sweep')",
}


@pytest.fixture(scope="module")
def untrusted_run(tmp_path_factory):
    """A run directory with modules that only record that they were imported."""
    directory = tmp_path_factory.mktemp("untrusted") / "run"
    settings = {"env_kwargs": SMALL | {"max_episode_steps": 10}, "network_kwargs": {"width": 16}}
    train(out=directory, steps=512, no_probes=True, analysis="none", **settings)
    for name in PLANTED_NAMES:
        (directory / f"{name}.py").write_text("open(__file__ + '.imported', 'w').close()")
    return directory


def run_python_in(untrusted_run, *arguments):
    directory = shutil.copytree(untrusted_run, Path("run"))
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONSAFEPATH"}
    process = subprocess.run(
        [sys.executable, *arguments],
        cwd=directory,
        env=environment,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert [file.name for file in directory.glob("*.imported")] == []
    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize(
    "code",
    [
        pytest.param(OPEN_IN_PROCESS, id="in process"),
        *(pytest.param(code, id=name, marks=slow) for name, code in SLOW_CASES.items()),
    ],
)
def test_nothing_is_imported_from_a_run_that_is_the_working_directory(
    code, untrusted_run, tmp_path
):
    (tmp_path / "script.py").write_text(SCRIPT.format(code))
    run_python_in(untrusted_run, tmp_path / "script.py")


@slow
def test_the_train_script_imports_nothing_from_the_run_that_it_resumes(untrusted_run):
    run_python_in(untrusted_run, ROOT / "train.py", "--resume", "--out", ".", "--steps", "1024")


def test_only_the_directory_of_a_named_module_joins_the_search_path(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    original = list(sys.path)
    for name in ("json.py", "elsewhere/lab_file.py", "lab_package/nets.py", "figures/data.txt"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text("class Mine: pass")
    for registry in (NETWORKS, AUX):
        for name in (*registry.built_in, "json:JSONDecoder"):
            registry.find(name)
    for name in ("absent:Mine", "figures:Mine", "lab_package.absent:Mine"):
        with pytest.raises(InputError, match="No module named"):
            NETWORKS.find(name)
    assert sys.path == original
    NETWORKS.find("elsewhere/lab_file.py:Mine")
    assert sys.path == [*original, str(tmp_path / "elsewhere")]
    assert NETWORKS.find("lab_package.nets:Mine").__module__ == "lab_package.nets"
    assert sys.path[-1] == str(tmp_path)
