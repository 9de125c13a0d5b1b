"""Rooms, meshes, photographs, encoders and the cache."""

import json
import shutil
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import pytest
import torch
import trimesh
from PIL import Image
from support import block_means, navprobe, outside_data, refusal, words

from navprobe.common.errors import NavprobeError
from navprobe.common.files import cached_file, write_text
from navprobe.envs import Encoder, InputError, Scene
from navprobe.envs.poses import graph_parts, grid_poses
from navprobe.envs.rooms import plans
from navprobe.envs.rooms.builtin import DRAWINGS
from navprobe.envs.rooms.camera import Camera
from navprobe.envs.rooms.interior import room_renderer
from navprobe.envs.rooms.raycaster import Rays
from navprobe.envs.sources.mesh import mesh_viewpoints
from navprobe.envs.sources.photos import photo_viewpoints
from navprobe.envs.sources.viewpoints import Viewpoints
from navprobe.envs.task import describe_recipe_change

TINY = Camera(48, 36)
IMAGES = np.random.default_rng(0).integers(256, size=(3, 60, 80, 3), dtype=np.uint8)


def graph_of(plan):
    return plan.poses(plan.locations, np.arange(4) * 90.0)[0]


@pytest.mark.parametrize(
    ("kind", "count"), [("bathroom", 45), ("bedroom", 102), ("living_room", 117), ("kitchen", 169)]
)
def test_the_built_in_rooms_have_the_papers_sizes_and_nothing_in_the_way(kind, count):
    plan = plans.drawn_plan(kind, DRAWINGS[kind])
    assert len(plan.locations) == count
    assert not graph_parts(graph_of(plan)).any()
    rays: Rays = room_renderer(plan, 0, TINY)._rays
    eyes = np.column_stack([plan.locations, np.full(count, TINY.eye_height)])
    assert rays.distance(eyes, np.array([0, 0, -1.0])) == pytest.approx(TINY.eye_height, abs=0.01)


def test_new_plans_are_connected_and_differ():
    made = [plans.random_plan(kind, seed) for kind in plans.KINDS for seed in range(10)]
    assert not any(graph_parts(graph_of(plan)).any() for plan in made)
    assert len({plan.free.tobytes() for plan in made}) == 40


def test_depth_filters_hide_opposite_halves():
    plan = plans.drawn_plan("bathroom", DRAWINGS["bathroom"])
    views = [
        room_renderer(plan, 0, Camera(96, 72, depth=d)).render([1.5, 1], 0)
        for d in ("far", "near", "mixed")
    ]
    far, near, mixed = ((view == 118).all(axis=2) for view in views)
    assert [hidden.mean() for hidden in (far, near, mixed)] == pytest.approx([0.48] * 3, abs=0.04)
    assert not (far & near).any()
    assert far[-1].all()  # the floor at one's feet is near


def test_capture_room_furnishes_a_real_floor_plan(tmp_path, tiny_encoder):
    file = outside_data("ithor_reachable_positions") / "reachable_xz.json"
    flags = ["--plan", "FloorPlan401", "--width", 48, "--height", 36, "--encoder", tiny_encoder]
    navprobe("capture", "room", file, *flags, "--out", "a.h5")
    scene, walkable = Scene.load(tmp_path / "a.h5"), json.loads(file.read_text())["FloorPlan401"]
    assert all(place in walkable for place in scene.position.tolist())
    assert len(np.unique(scene.features, axis=0)) == len(scene) > 60


def test_capture_makes_a_room_from_a_seed_and_keeps_existing_files(tmp_path, tiny_encoder, capsys):
    flags = [
        *words("capture room 4 --width 24 --height 18 --encoder"),
        tiny_encoder,
        "--out",
        "a.h5",
    ]
    navprobe(*flags)
    assert Scene.load(tmp_path / "a.h5").recipe == Encoder(tiny_encoder).recipe
    assert "--overwrite" in refusal(capsys, *flags)


@pytest.fixture
def house(tmp_path):
    """3 x 2 m with y up: floor, ceiling, a cupboard at the origin, a picture to the north."""

    def block(low, high, colour):
        mesh = trimesh.creation.box(bounds=np.sort([low, high], axis=0))
        mesh.visual.vertex_colors = colour
        return mesh

    parts = [block((-0.3, y, 0.3), (3.3, y + 0.1, -2.3), (90, 90, 90)) for y in (-0.1, 2.5)]
    parts += [
        block((-0.3, 0, 0.3), (0.7, 2, -0.25), (0, 0, 200)),
        block((1.23, 0, -0.6), (1.27, 1, -1.4), (0, 200, 0)),
    ]
    quadrants = np.array([[(255, 0, 0), (0, 255, 0)], [(0, 0, 255), (255, 255, 0)]], np.uint8)
    corners = [(-0.5, 0, -2.3), (3.5, 0, -2.3), (3.5, 2.7, -2.3), (-0.5, 2.7, -2.3)]
    material = trimesh.visual.material.PBRMaterial(baseColorTexture=Image.fromarray(quadrants))
    picture = trimesh.visual.TextureVisuals([(0, 0), (1, 0), (1, 1), (0, 1)], material=material)
    trimesh.Scene(
        [*parts, trimesh.Trimesh(corners, [(0, 1, 2), (0, 2, 3)], visual=picture)]
    ).export(tmp_path / "house.glb")
    return tmp_path / "house.glb"


def test_a_meshs_walkable_grid_and_textures_are_right(house):
    views = mesh_viewpoints(house, Camera(48, 36, tilt=0))
    spots = {tuple(place) for place in views.position.tolist()}
    assert spots == {(x / 2, y / 2) for x in range(7) for y in range(5)} - {(0, 0), (0.5, 0)}

    def state(x, y, heading):
        return np.flatnonzero(
            (views.position == (x, y)).all(axis=1) & (views.heading == heading)
        ).item()

    assert views.graph[state(1, 1, 90), 0] == -1  # the low wall
    assert views.graph[state(1, 2, 90), 0] == state(1.5, 2, 90)
    image = views.image(state(1.5, 2, 0))
    assert image[[3, 3, -3, -3], [3, -3, 3, -3]].tolist() == [
        [255, 0, 0],
        [0, 255, 0],
        [0, 0, 255],
        [255, 255, 0],
    ]


def test_capture_mesh_writes_a_scene_or_says_why_not(house, tiny_encoder, capsys, tmp_path):
    navprobe(
        "capture",
        "mesh",
        house,
        "--encoder",
        tiny_encoder,
        *words("--width 32 --height 24 --out a.h5"),
    )
    assert len(Scene.load(tmp_path / "a.h5")) == 4 * 33
    assert "--scale" in refusal(capsys, "capture", "mesh", house, "--scale", 0.01, "--out", "b.h5")
    house.write_bytes(b"not a mesh")
    assert "cannot read the mesh" in refusal(capsys, "capture", "mesh", house, "--out", "b.h5")


def photo_folder(
    folder,
    header="file,x,y,heading",
    row="{0},{1:.2f},{2:.2f},{3}",
    scale=1,
    edit=lambda text: text,
    encoding="utf-8",
):
    """3 x 2 uneven spots. A photo's colour is its pose, and its top is white."""
    rng, rows = np.random.default_rng(0), []
    for x, y, turn in np.ndindex(3, 2, 4):
        image = np.full((30, 40, 3), (80 * x, 80 * y, 60 * turn), np.uint8)
        image[:5] = 255
        exif = Image.Exif()
        exif[0x0112] = 6 if turn == 1 else 1
        Image.fromarray(np.rot90(image, turn == 1)).save(folder / f"p{x}{y}{turn}.png", exif=exif)
        place = scale * (0.5 * np.array([x, y]) + rng.uniform(-0.04, 0.04, 2))
        rows.append(
            row.format(f"p{x}{y}{turn}.png", *place, (90 * turn + rng.integers(-2, 3)) % 360)
        )
    (folder / "poses.csv").write_bytes(
        edit("\n".join([header, *rng.permutation(rows)]) + "\n").encode(encoding)
    )
    return folder


@pytest.mark.parametrize(
    "style",
    [
        {},
        {"edit": lambda t: "\ufeff" + t.replace("\n", "\r\n")},
        {"edit": lambda t: t.replace(",", ";").replace(".", ",").replace(",png", ".png")},
        {
            "edit": lambda t: (
                "Lab 3, spring\n\n"
                + t.replace(",", "\t").replace("png\t0", "png\t 0")
                + "\t\t\t\n\n"
            )
        },
        {"edit": str.upper},
        {"header": "file,x,y,heading (°),né", "encoding": "cp1252"},
        {
            "header": "Heading(deg)  X_cm  Y_cm  Image  note",
            "row": "{3}°  {1:.0f}  {2:.0f}  ./{0}",
            "scale": 100,
        },
    ],
)
def test_photos_read_the_same_however_the_table_was_saved(tmp_path, style):
    views = photo_viewpoints(photo_folder(tmp_path, **style))
    assert (len(views.graph), (views.graph[:, 0] >= 0).sum()) == (24, 14)
    for state in range(24):
        image, pose = (
            views.image(state),
            (*np.rint(2 * views.position[state]), round(views.heading[state] / 90) % 4),
        )
        assert image[200, 200].tolist() == (np.array(pose) * (80, 80, 60)).tolist()
        assert (image[10] == 255).all()
        assert round(views.heading[views.graph[state, 1]] / 90) % 4 == (pose[2] + 1) % 4


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda t: t.replace("p101", "gone"), r"'gone.png' \(poses.csv, line \d+\) is missing"),
        (lambda t: t.replace("p101", "../p101"), "is missing"),
        (lambda t: t + "extra.png,0.5,0,90\n", "p101.png and extra.png .* same pose"),
        (
            lambda t: "\n".join(r for r in t.split("\n") if "p101" not in r),
            "no photo facing (89|90)",
        ),
        (lambda t: t.replace("p101.png,", "p101.png,about "), r"line \d+: x is 'about"),
        (lambda t: t.replace("0.", "0,"), "semicolons"),
        (lambda t: t.replace("heading", "colour"), "header row"),
    ],
)
def test_a_missing_photo_or_an_ambiguous_pose_is_named(tmp_path, edit, message):
    photo_folder(tmp_path, edit=edit)
    shutil.copy(tmp_path / "p101.png", tmp_path / "extra.png")
    with pytest.raises(InputError, match=message):
        photo_viewpoints(tmp_path)


def test_a_yaw_or_a_unit_that_is_not_stated_is_asked_for(tmp_path):
    right = photo_viewpoints(photo_folder(tmp_path))
    photo_folder(
        tmp_path, "file,y,x,yaw", scale=100
    )  # with its axes swapped, it turns the other way
    with pytest.raises(InputError, match="--heading-sense anticlockwise"):
        photo_viewpoints(tmp_path)
    with pytest.raises(InputError, match="--unit m, cm or mm"):
        photo_viewpoints(tmp_path, heading_sense="anticlockwise")
    views = photo_viewpoints(tmp_path, heading_sense="anticlockwise", unit="cm")
    assert np.ptp(views.position, axis=0) == pytest.approx([0.5, 1], abs=0.05)

    def moves(own):
        pose = [tuple(own.image(state)[200, 200]) for state in range(24)]
        return {(pose[k], pose[to]) for k, to in enumerate(own.graph[:, 0]) if to >= 0}

    assert moves(views) == moves(right)


def test_a_wall_between_two_spots_stops_the_moves_across_it(tmp_path):
    free = photo_viewpoints(photo_folder(tmp_path))
    (tmp_path / "Walls.csv").write_text("From;To\np000.png;P103.png\n")
    changed = np.nonzero(photo_viewpoints(tmp_path).graph != free.graph)[0]
    assert sorted(np.rint(2 * free.position[changed]).tolist()) == [[0, 0]] * 2 + [[1, 0]] * 2
    (tmp_path / "Walls.csv").write_text("from,to\np000.png,p200.png\n")
    with pytest.raises(InputError, match="line 2: these are not photos of two neighbouring"):
        photo_viewpoints(tmp_path)


def test_capture_photos_writes_a_scene_that_can_be_played(tmp_path, tiny_encoder):
    (tmp_path / "a-plan.png").write_text("mine")
    navprobe(
        "capture", "photos", photo_folder(tmp_path), "--encoder", tiny_encoder, "--out", "a.h5"
    )
    assert (tmp_path / "a-plan.png").read_text() == "mine"
    assert Image.open(tmp_path / "a-plan-2.png").width > 500
    assert gym.make("NavProbe/Scene-v0", scene="a.h5").reset(seed=0)[0]["view"].shape == (4 * 32,)


def test_a_capture_resumes_and_holds_few_images_at_once(tmp_path):
    poses, drawn = grid_poses(np.argwhere(np.ones((10, 10))) / 2, np.arange(4) * 90.0, 0.5), []

    def image(state):
        drawn.append(state)
        if len(drawn) == 150:
            raise KeyboardInterrupt
        return np.full((300, 400, 3), state % 256, np.uint8)

    views = Viewpoints(*poses, (300, 400, 3), image, "test")
    with pytest.raises(KeyboardInterrupt):
        views.save(tmp_path / "a.h5", Encoder(block_means))
    tracemalloc.start()
    views.save(tmp_path / "a.h5", Encoder(block_means))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(drawn) == 401
    assert peak < 15e6  # the images are 144 MB
    assert Scene.load(tmp_path / "a.h5").features[:, 0] * 255 == pytest.approx(
        np.arange(400) % 256, abs=0.01
    )
    assert [path.name for path in tmp_path.iterdir()] == ["a.h5"]


def test_a_backbone_gives_the_plain_models_output_for_the_whole_frame(tiny_encoder):
    from transformers import AutoModel

    squares = np.stack(
        [Image.fromarray(image).resize((224, 224), Image.Resampling.BILINEAR) for image in IMAGES]
    )
    pixels = (
        torch.tensor((squares / 255 - [0.4, 0.5, 0.6]) / [0.2, 0.3, 0.4])
        .float()
        .permute(0, 3, 1, 2)
    )
    expected = AutoModel.from_pretrained(tiny_encoder)(pixels).pooler_output.flatten(1).detach()
    assert Encoder(tiny_encoder, "float32").encode(IMAGES) == pytest.approx(
        expected.numpy(), abs=1e-4
    )
    assert (
        torch.cosine_similarity(torch.tensor(Encoder(tiny_encoder).encode(IMAGES)), expected).min()
        > 0.999
    )


def test_a_checkpoint_with_no_pooler_does_not_get_a_random_one(tmp_path, tiny_encoder):
    from transformers import ViTConfig, ViTForImageClassification

    config = ViTConfig(
        hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8
    )
    ViTForImageClassification(config).save_pretrained(tmp_path)
    shutil.copy(tiny_encoder / "preprocessor_config.json", tmp_path)
    first = Encoder(tmp_path).encode(IMAGES)
    torch.rand(1)
    assert (first == Encoder(tmp_path).encode(IMAGES)).all()


@pytest.mark.parametrize("family", ["ViT", "ViTMAE", "SiglipVision"])
def test_a_backbone_of_its_own_size_always_gives_an_image_the_same_features(family, tmp_path):
    import transformers

    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = getattr(transformers, f"{family}Config")(image_size=48, intermediate_size=8, **sizes)
    getattr(transformers, f"{family}Model")(config).save_pretrained(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text('{"do_normalize": false}')
    encoder = Encoder(tmp_path)
    assert "to 48," in encoder.recipe["preprocessing"]["resize"]
    assert encoder.encode(IMAGES)[2] == pytest.approx(encoder.encode(IMAGES[2:])[0], abs=1e-5)
    (tmp_path / "preprocessor_config.json").write_text('{"do_normalize": false, "size": 64}')
    with pytest.raises(InputError, match="fails on an image of 64 x 64"):
        Encoder(tmp_path).encode(IMAGES)


def test_a_timm_model_is_scaled_as_its_config_says_or_names_its_library(tmp_path, monkeypatch):
    from safetensors.torch import save_file

    scaling = {"input_size": [3, 32, 32], "mean": [0.1, 0.2, 0.3], "std": [0.5] * 3}
    config = {"architecture": "test_resnet", "num_classes": 0, "pretrained_cfg": scaling}
    (tmp_path / "config.json").write_text(json.dumps(config))
    save_file({}, tmp_path / "model.safetensors")
    assert Encoder(tmp_path).recipe["preprocessing"]["mean"] == scaling["mean"]
    with monkeypatch.context() as patch, pytest.raises(InputError, match=r"\[timm\]"):
        patch.setitem(sys.modules, "timm", None)
        Encoder(tmp_path).encode(IMAGES)
    model = pytest.importorskip("timm").create_model("test_resnet", num_classes=0).eval()
    save_file(model.state_dict(), tmp_path / "model.safetensors", {"format": "pt"})
    pixels = torch.tensor((IMAGES[:, :32, :32] / 255 - scaling["mean"]) / 0.5).permute(0, 3, 1, 2)
    expected = model(pixels.float()).detach().numpy()
    assert Encoder(tmp_path).encode(IMAGES[:, :32, :32]) == pytest.approx(expected, abs=1e-4)


def test_the_recipe_follows_the_weights_and_preprocessing_and_not_the_folder(
    tmp_path, tiny_encoder
):
    copy, recipe = shutil.copytree(tiny_encoder, tmp_path / "copy"), Encoder(tiny_encoder).recipe
    assert describe_recipe_change(recipe, Encoder(copy).recipe) is None
    (copy / "preprocessor_config.json").write_text(
        '{"image_mean": [0, 0, 0], "image_std": [1, 1, 1]}'
    )
    assert "preprocessing" in describe_recipe_change(recipe, Encoder(copy).recipe)
    with open(copy / "model.safetensors", "ab") as file:
        file.write(b"x")
    assert Encoder(copy).recipe["weights"] != recipe["weights"]


def test_with_no_network_and_no_weights_the_message_says_what_to_do(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(NavprobeError, match="hf download microsoft/resnet-50"):
        gym.make("NavProbe/Bathroom-v0")


def test_views_are_encoded_once_for_each_encoder(tiny_encoder, capsys):
    scenes = [
        gym.make("NavProbe/Bathroom-v0", encoder=e).unwrapped.task.scenes[0]
        for e in (tiny_encoder, block_means)
    ]
    capsys.readouterr()
    assert (
        gym.make("NavProbe/Bathroom-v0", encoder=tiny_encoder).unwrapped.task.scenes[0].digest
        == scenes[0].digest
    )
    assert not capsys.readouterr().err
    assert scenes[0].digest != scenes[1].digest


def test_the_cache_is_filled_once_when_many_ask_at_once():
    builds = []

    def build(path):
        builds.append(path)
        sum(range(10**6))
        write_text(path, "whole")

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: cached_file("shared", build).read_text(), range(4))) == {
            "whole"
        }
    assert len(builds) == 1


def test_a_cache_that_cannot_be_written_is_explained(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("NAVPROBE_CACHE", str(tmp_path / "file" / "cache"))
    with pytest.raises(NavprobeError, match="NAVPROBE_CACHE"):
        cached_file("x", print)
