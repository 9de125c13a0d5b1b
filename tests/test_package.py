"""The package as a whole: its layers, its wheel, its stored formats and its documented examples."""

import ast
import importlib
import inspect
import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from functools import cached_property
from types import FunctionType

import numpy as np
import pytest
from support import ROOT, grid_scene, navprobe, refusal, words

from navprobe.envs import Scene
from navprobe.experiments import load_run, train

MAY_IMPORT = {
    "common": {"common"},
    "rvd": {"rvd", "common"},
    "envs": {"envs", "rvd", "common"},
    "agents": {"agents", "envs", "rvd", "common"},
    "probes": {"probes", "agents.interface", "agents.evaluation", "envs", "rvd", "common"},
    "experiments": {"experiments", "probes", "agents", "envs", "rvd", "common"},
}
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def python(*arguments, **options):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, **options
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def imported(source):
    """The dotted names within navprobe that source code imports, in any form."""
    names = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            names |= {f"{node.module}.{alias.name}" for alias in node.names}
    return {name.removeprefix("navprobe.") for name in names if name.startswith("navprobe.")}


def test_every_form_of_import_is_seen():
    code = "import navprobe.a.x\nfrom navprobe import b\ndef f():\n from navprobe.c import y"
    assert imported(code) == {"a.x", "b", "c.y"}


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_each_layer_imports_only_those_below_it(layer):
    allowed = tuple(f"{name}." for name in MAY_IMPORT[layer])
    for path in (ROOT / layer).rglob("*.py"):
        assert all(f"{n}.".startswith(allowed) for n in imported(path.read_bytes())), path


def test_only_the_commands_print_or_exit():
    for path in (path for layer in MAY_IMPORT for path in (ROOT / layer).rglob("*.py")):
        names = {n.id for n in ast.walk(ast.parse(path.read_bytes())) if isinstance(n, ast.Name)}
        assert path.name in ("progress.py", "job.py") or not names & {"print", "SystemExit"}, path


def test_making_an_env_or_asking_for_help_loads_neither_torch_nor_sb3():
    code = (
        "import sys, gymnasium, navprobe, navprobe.cli.train; "
        "gymnasium.make('NavProbe/Points-v0').reset();"
        "print({'torch', 'stable_baselines3'} & sys.modules.keys())"
    )
    assert python("-c", code).strip() == "set()"


def test_every_package_is_listed():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["tool"][
        "setuptools"
    ]["packages"]
    folders = {p.parent for layer in (*MAY_IMPORT, "cli") for p in (ROOT / layer).rglob("*.py")}
    assert set(listed) == {"navprobe"} | {
        ".".join(("navprobe", *f.relative_to(ROOT).parts)) for f in folders
    }


def test_the_wheel_trains_from_a_folder_with_its_own_envs_and_agents(tmp_path):
    skipped = shutil.ignore_patterns(
        ".*", "build", "runs", "logs", "*.egg-info", "__pycache__", "docs", "tests"
    )
    source = shutil.copytree(ROOT, tmp_path / "source", ignore=skipped)
    python("-c", "from setuptools.build_meta import build_wheel; build_wheel('..')", cwd=source)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {"navprobe/py.typed", "navprobe/experiments/reports/templates/page.html"} <= set(
            wheel.namelist()
        )
        wheel.extractall(tmp_path / "my project")
    for name in ("envs", "agents"):
        (tmp_path / "my project" / f"{name}.py").write_text("raise SystemExit('the wrong module')")
    code = "import navprobe.cli.main as m; print(m.__file__); m.main()"
    flags = [
        *words("--steps 1 --no-probes --analysis none --env-kwargs grid=3 max_episode_steps=5")
    ]
    assert "my project" in python("-c", code, "train", *flags, cwd=tmp_path / "my project")


@pytest.mark.parametrize(
    ("module", "command", "extra"),
    [
        ("rl_zoo3.utils", ["zoo", "train"], "zoo"),
        ("ai2thor", ["capture", "thor", "FloorPlan1", "--out", "a.h5"], "thor"),
    ],
)
def test_a_missing_extra_names_its_install_command(module, command, extra, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, module, None)
    assert f'pip install ".[{extra}]"' in refusal(capsys, *command)


def test_output_in_a_code_page_and_an_early_interrupt_give_no_traceback(tmp_path):
    code = "from navprobe.cli.main import plain_errors\nwith plain_errors(): print('R²')"
    assert python("-c", code, env=os.environ | {"PYTHONIOENCODING": "cp932"}).strip() == "R?"
    (tmp_path / "gymnasium.py").write_text("raise KeyboardInterrupt")
    (tmp_path / "navprobe").write_text("import navprobe")
    for script in (tmp_path / "navprobe", ROOT / "train.py"):
        environment = os.environ | {"PYTHONPATH": str(tmp_path)}
        done = subprocess.run([sys.executable, script], capture_output=True, env=environment)
        assert (done.returncode, done.stderr) == (130, b"")


def test_the_stored_scene_of_format_1_opens():
    scene = Scene.load(ROOT / "tests" / "stored" / "scene-1.h5")
    assert (scene.name, scene.goals, scene.recipe) == ("stored", (1, 6), {"encoder": "planted"})
    assert scene.graph[0].tolist() == [4, 1, 3, -1]
    assert (scene.features == np.eye(16)).all()
    assert (scene.images[5] == 5).all()


def test_the_stored_run_of_format_1_opens_and_resumes(tmp_path):
    shutil.unpack_archive(ROOT / "tests" / "stored" / "run-1.tar.xz", tmp_path, filter="data")
    stored = json.loads((tmp_path / "run" / "results.json").read_text())
    navprobe("evaluate", "run", "--animate", 0, "--out", "again")
    again = json.loads((tmp_path / "again" / "evaluation.json").read_text())
    assert again["evaluation"] == pytest.approx(stored["evaluation"], rel=0.05)
    assert load_run("run").agent.settings.most_workers == 4  # as it was, whatever today's default
    navprobe("report", "run")
    navprobe("train", "--resume", "--steps", stored["train"]["steps"] + 1, "--out", "run")
    assert (
        json.loads((tmp_path / "run" / "results.json").read_text())["train"]["steps"]
        > stored["train"]["steps"]
    )


def test_a_cnn_run_opens_whose_checkpoint_names_no_network_as_released_ones_do():
    options = {"steps": 1, "no_probes": True, "analysis": "none", "workers": 1}
    run = train(scene=grid_scene(), network="cnn", env_kwargs={"max_episode_steps": 3}, **options)
    checkpoint = run.folder.checkpoint()
    for key in ("network", "network_kwargs", "aux", "swapped"):
        del checkpoint.facts[key]
    checkpoint.write(run.folder.latest)
    assert load_run(run.path).evaluate().scores == run.results["evaluation"]


@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```python" in p.read_text(encoding="utf-8")], ids=lambda p: p.name
)
def test_a_pages_python_examples_run(page, capsys, monkeypatch):
    monkeypatch.setattr("navprobe.experiments.trainer.write_run_report", lambda *_: None)
    names = {"__name__": "example"}
    for example in re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL):
        # Only the length of training is cut, and the run's report is left out.
        exec(re.sub(r'(learn\(|steps=|"steps": )[\d_]+', r"\g<1>1_024", example), names)
    assert capsys.readouterr().out


@pytest.mark.parametrize(
    ("example", "length"), [("own_loop", 3), ("stock_sb3", 4), ("outside_env", 4)]
)
def test_the_example_scripts_run(example, length):
    assert re.search(
        r"0: position error \d\.\d\d", python(ROOT / "docs" / "examples" / f"{example}.py", length)
    )


@pytest.mark.parametrize(
    "package", ["experiments", "probes", "agents", "envs", "envs.edits", "rvd"]
)
def test_every_public_name_has_a_summary(package):
    module = importlib.import_module(f"navprobe.{package}")
    public = {name: getattr(module, name) for name in module.__all__}
    for name, owner in [(name, value) for name, value in public.items() if inspect.isclass(value)]:
        own = (item for item in vars(owner).items() if not item[0].startswith("_"))
        kinds = (property, cached_property, classmethod, FunctionType)
        public |= {f"{name}.{k}": getattr(owner, k) for k, v in own if isinstance(v, kinds)}
    documented = (name for name, value in public.items() if callable(value) or "." in name)
    assert [n for n in documented if (inspect.getdoc(public[n]) or ":").startswith(":")] == []


def test_links_between_pages_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
