import json
import tracemalloc

import gymnasium as gym
import h5py
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import grid_scene, navprobe, outside_data, refusal, results_of, slow, words

from navprobe.envs import InputError, Scene
from navprobe.envs.poses import graph_parts, grid_poses, steps_to
from navprobe.experiments import train

SCENE = grid_scene(3, 4, holes=[(1, 1)], n_features=40)
ZHU_GOALS = [26, 37, 43, 53, 69]


def write(path, **changes):
    """SCENE in Zhu's layout, by h5py alone. None leaves a dataset out."""
    datasets = {
        "graph": SCENE.graph,
        "location": SCENE.position + np.random.default_rng(0).normal(0, 1e-7, (len(SCENE), 2)),
        "rotation": SCENE.heading.astype(int),
        "resnet_feature": np.stack([SCENE.features + k for k in range(10)], axis=1),
        "observation": SCENE.images,
    }
    with h5py.File(path, "w") as file:
        for name, values in (datasets | changes).items():
            if values is not None:
                file[name] = values
    return path


def bathroom_dump(path):
    folder = outside_data("zhu_bathroom_02_arrays")
    arrays = {
        name: np.loadtxt(folder / f"{name}.csv", delimiter=",")
        for name in ("graph", "location", "rotation")
    }
    features = np.random.default_rng(0).random((180, 10, 2048), np.float32)
    return write(path, **arrays, resnet_feature=features, observation=None), arrays


def test_the_real_bathroom_has_its_720_transitions_and_known_path_lengths(tmp_path):
    path, arrays = bathroom_dump(tmp_path / "bathroom_02.h5")
    env = gym.make("NavProbe/Scene-v0", scene=path)
    task = env.unwrapped.task
    assert task.goals[0].tolist() == ZHU_GOALS
    assert task.scenes[0].location.max() + 1 == 45
    for (state, action), target in np.ndenumerate(arrays["graph"]):
        env.reset(options={"start": state})
        assert env.step(action)[4]["state"] == (state if target < 0 else target)
    assert task.tables.distance[task.tables.distance > 0].mean() == pytest.approx(6.54, abs=0.005)


@slow
def test_the_default_agent_learns_the_real_bathroom_in_a_fifth_of_its_steps(tmp_path):
    path, _ = bathroom_dump(tmp_path / "real.h5")
    flags = words("--steps 600000 --workers 1 --no-probes --analysis none --out run")
    navprobe("train", "--scene", path, "--goals", *ZHU_GOALS, *flags)
    assert results_of(tmp_path / "run")["evaluation"]["path_ratio"] <= 1.05


def test_every_real_floor_plan_builds_the_right_graph():
    plans = json.loads(
        (outside_data("ithor_reachable_positions") / "reachable_xz.json").read_text()
    )
    for spots in map(np.array, plans.values()):
        graph, _, _ = grid_poses(spots, np.arange(4) * 90.0, 0.25)
        number = {(round(x / 0.25), round(y / 0.25)): k for k, (x, y) in enumerate(spots)}
        expected = []
        for (x, y), k in number.items():
            for h, (dx, dy) in enumerate([(0, 1), (1, 0), (0, -1), (-1, 0)]):
                ahead, behind = (number.get((x + s * dx, y + s * dy)) for s in (1, -1))
                moves = [-1 if other is None else 4 * other + h for other in (ahead, behind)]
                expected.append([moves[0], 4 * k + (h + 1) % 4, 4 * k + (h - 1) % 4, moves[1]])
        assert graph.tolist() == expected
        assert not graph_parts(graph).any()
    assert len(plans) == 120


def test_a_dump_survives_reading_and_writing(tmp_path):
    Scene.load(write(tmp_path / "a.h5")).save(tmp_path / "b.h5")
    with h5py.File(tmp_path / "a.h5") as before, h5py.File(tmp_path / "b.h5") as after:
        for name in before:
            assert (before[name][()] == after[name][()]).all()
        assert (
            after["shortest_path_distance"][()] == steps_to(SCENE.graph, np.arange(len(SCENE))).T
        ).all()


def test_our_dumps_keep_their_name_goals_and_recipe(tmp_path):
    scene = grid_scene(name="salle à manger", goals=(3, 5), recipe={"encoder": "x"})
    scene.save(tmp_path / "a.h5")
    loaded = Scene.load(tmp_path / "a.h5")
    assert (loaded.name, loaded.goals, loaded.recipe, loaded.digest) == (
        scene.name,
        (3, 5),
        scene.recipe,
        scene.digest,
    )
    assert (loaded.images[7] == scene.images[7]).all()


X, Y = SCENE.position.T
ZEROS = np.zeros(len(SCENE))
STRAFE = np.roll(SCENE.graph[:, 0].reshape(-1, 4), -1, axis=1).ravel()
STRAFE = np.where(STRAFE < 0, -1, STRAFE // 4 * 4 + np.arange(len(SCENE)) % 4)
FORKS = {
    "names": {
        "resnet_feature": None,
        "resnet_features": SCENE.features,
        "location": None,
        "locations": SCENE.position,
    },
    "one sample": {"resnet_feature": SCENE.features[:, None]},
    "trailing axis": {"resnet_feature": SCENE.features[:, :, None]},
    "x y z": {
        "location": np.column_stack([X, ZEROS + 0.9, Y]),
        "rotation": np.column_stack([ZEROS, SCENE.heading, ZEROS]),
    },
    "heading in location": {
        "location": np.column_stack([X, Y, SCENE.heading, ZEROS]),
        "rotation": None,
    },
    "action order": {"graph": SCENE.graph[:, [2, 3, 0, 1]]},
    "extra actions": {"graph": np.column_stack([STRAFE, SCENE.graph, ZEROS - 1])},
    "false distances": {"shortest": np.ones((len(SCENE), len(SCENE)))},
}


@pytest.mark.parametrize("fork", FORKS)
def test_forks_read_as_the_same_scene(tmp_path, fork):
    scene = Scene.load(write(tmp_path / "a.h5", **FORKS[fork]))
    for name in ("graph", "position", "heading", "features"):
        assert getattr(scene, name) == pytest.approx(getattr(SCENE, name), abs=1e-5)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.permutations(range(4)), st.permutations(range(len(SCENE))), st.booleans())
def test_actions_are_recognised_in_any_order_of_states_and_columns(
    tmp_path, columns, order, has_back
):
    graph = np.append(np.argsort(order), -1)[SCENE.graph[order]]
    stored = graph[:, [column for column in columns if has_back or column != 3]]
    path = write(
        tmp_path / "a.h5",
        graph=stored,
        location=SCENE.position[order],
        rotation=SCENE.heading[order],
    )
    assert (
        Scene.load(path).graph == (graph if has_back else np.where(np.arange(4) == 3, -1, graph))
    ).all()


@pytest.mark.parametrize("turn_angle", [10, 15, 22.5, 30, 45, 60])
@pytest.mark.parametrize("direction_spacing", [45, 90])
def test_moves_may_follow_the_nearest_grid_direction(tmp_path, turn_angle, direction_spacing):
    headings, locations = np.arange(0, 360, turn_angle), 0.25 * np.argwhere(np.ones((3, 3)))
    directions = direction_spacing * np.floor(headings / direction_spacing + 0.5)
    graph, position, _ = grid_poses(locations, directions, 0.25)
    path = write(
        tmp_path / "a.h5",
        graph=graph[:, [3, 1, 0, 2]],
        location=position,
        rotation=np.tile(headings, 9).astype(int),
        resnet_feature=position,
        observation=None,
    )
    assert (Scene.load(path).graph == graph).all()


def test_a_dump_with_only_images_trains_a_pixel_agent(tmp_path):
    path = write(tmp_path / "a.h5", resnet_feature=None)
    env_kwargs = {"image_size": 36, "max_episode_steps": 3}
    env = gym.make("NavProbe/Scene-v0", scene=path, observation="pixels", **env_kwargs)
    expected = gym.make("NavProbe/Scene-v0", scene=SCENE, observation="pixels", **env_kwargs)
    assert (env.unwrapped.observer.table == expected.unwrapped.observer.table).all()
    options = {"steps": 1, "workers": 1, "analysis": "none", "network_kwargs": {"width": 16}}
    run = train(scene=path, network="cnn", env_kwargs=env_kwargs, **options)
    assert run.evaluate().scores == run.results["evaluation"]


@pytest.mark.parametrize("mode", ["r", "a"])
def test_a_dump_that_is_open_in_h5py_is_read(tmp_path, mode):
    with h5py.File(write(tmp_path / "a.h5"), mode) as file:
        assert (Scene.load(tmp_path / "a.h5").images[3] == file["observation"][3]).all()


def test_inspect_asks_for_the_file_of_the_scene_env(capsys):
    assert "scene file's path" in refusal(capsys, "inspect", "NavProbe/Scene-v0")


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=60)
@given(st.floats(0, 0.999))
def test_a_truncated_dump_is_refused(tmp_path, share):
    whole = write(tmp_path / "a.h5").read_bytes()
    (tmp_path / "a.h5").write_bytes(whole[: int(share * len(whole))])
    with pytest.raises(InputError, match="truncated"):
        Scene.load(tmp_path / "a.h5")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"graph": None}, "no 'graph'"),
        ({"graph": SCENE.graph + 1}, "entries must be"),
        ({"graph": SCENE.graph[:, [0, 0, 1]]}, "both mean"),
        ({"graph": SCENE.graph[:, 1:3]}, "needs forward"),
        ({"rotation": SCENE.heading[:-1]}, "43 rows"),
        ({"rotation": SCENE.heading + 30}, "does not fit the poses"),
        ({"resnet_feature": None}, "images but no features"),
        ({"resnet_feature": None, "observation": None}, "'resnet_feature' or 'observation'"),
        ({"rotation": None}, "which column is the heading"),
        ({"rotation": np.radians(SCENE.heading)}, "degrees clockwise"),
        ({"location": SCENE.position[:, ::-1]}, "does not fit the poses"),
        ({"resnet_feature": SCENE.features * np.nan}, "NaN"),
        ({"resnet_feature": np.zeros((len(SCENE), 64, 7, 7))}, "which axis"),
        ({"features": SCENE.features}, "both"),
        ({"observation": np.zeros((len(SCENE), 4, 4, 3))}, "uint8"),
    ],
)
def test_an_inconsistent_dump_gives_one_clear_line(tmp_path, capsys, changes, message):
    assert message in refusal(
        capsys, "train", "--scene", write(tmp_path / "a.h5", **changes), "--out", "run"
    )
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("kind", ["link", "soft link", "external storage", "virtual"])
def test_a_dump_cannot_make_us_read_another_file(tmp_path, kind):
    other = str(write(tmp_path / "other.h5"))
    with h5py.File(write(tmp_path / "a.h5", rotation=None), "a") as file:
        if kind == "link":
            file["rotation"] = h5py.ExternalLink(other, "rotation")
        elif kind == "soft link":
            file["there"], file["rotation"] = (
                h5py.ExternalLink(other, "/"),
                h5py.SoftLink("/there/rotation"),
            )
        elif kind == "external storage":
            file.create_dataset("rotation", (len(SCENE),), "u1", external=[(other, 0, len(SCENE))])
        else:
            layout = h5py.VirtualLayout((len(SCENE),), int)
            layout[:] = h5py.VirtualSource(other, "rotation", (len(SCENE),))
            file.create_virtual_dataset("rotation", layout)
    with pytest.raises(InputError, match="stored elsewhere"):
        Scene.load(tmp_path / "a.h5")


def test_an_oversized_dump_is_refused_before_it_is_read(tmp_path):
    with h5py.File(write(tmp_path / "a.h5", resnet_feature=None), "a") as file:
        file.create_dataset("resnet_feature", (len(SCENE), 10**9), "f4", chunks=(1, 1000))
    with pytest.raises(InputError, match="over the limit"):
        Scene.load(tmp_path / "a.h5")


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    with h5py.File(write(tmp_path / "a.h5"), "a") as file:
        file.attrs["navprobe"] = '{"format": 99}'
    with pytest.raises(InputError, match="upgrade"):
        Scene.load(tmp_path / "a.h5")


def test_a_large_scene_needs_no_all_pairs_matrix(tmp_path):
    grid_scene(71, 71, images=None).save(tmp_path / "a.h5")
    tracemalloc.start()
    env = gym.make("NavProbe/Scene-v0", scene=tmp_path / "a.h5")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert env.unwrapped.task.n_states > 20_000
    assert max(peak, (tmp_path / "a.h5").stat().st_size) < 40e6


def test_a_failed_write_keeps_the_old_file(tmp_path):
    SCENE.save(tmp_path / "a.h5")
    with pytest.raises(ValueError, match="same shape"):
        grid_scene(
            images=[np.zeros((4, 4, 3), np.uint8)] * 35 + [np.zeros((5, 5, 3), np.uint8)]
        ).save(tmp_path / "a.h5")
    assert Scene.load(tmp_path / "a.h5").digest == SCENE.digest
    assert [path.name for path in tmp_path.iterdir()] == ["a.h5"]


def test_inspect_reports_parts_and_look_alikes_and_draws_the_plan(tmp_path, capsys):
    features = np.random.default_rng(0).random((20, 16))
    features[9] = features[2]
    grid_scene(6, 1, holes=[(4, 0)], features=features).save(tmp_path / "a.h5")
    navprobe("inspect", "a.h5")
    text = capsys.readouterr().out
    assert "2 disconnected parts, of 16, 4 states" in text
    assert "2 states, such as 2 and 9" in text
    assert (tmp_path / "a-plan.png").stat().st_size > 10_000
