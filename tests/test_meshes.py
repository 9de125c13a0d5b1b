"""Hand-made meshes, each with its right colour, its right way up and its right size."""

import base64
import io
import json
import sys

import numpy as np
import pytest
import trimesh
from PIL import Image

from navprobe.envs import InputError
from navprobe.envs.rooms.camera import Camera
from navprobe.envs.sources.gltf import read_gltf
from navprobe.envs.sources.mesh import mesh_viewpoints
from navprobe.envs.sources.mesh_files import read_plain
from navprobe.envs.sources.mesh_frame import UP_AXES, find_up, upright
from navprobe.envs.sources.mesh_renderer import MeshRenderer

RED, GREEN, BLUE, YELLOW = QUADRANTS = [255, 0, 0], [0, 255, 0], [0, 0, 255], [255, 255, 0]
UV = [[0, 0], [1, 0], [0, 1], [1, 1]]  # top left, top right, bottom left, bottom right
TEXTURE, UNLIT = {"index": 0}, {"KHR_materials_unlit": {}}
TINY = Camera(16, 16, tilt=0)
BACK_NODE = {"mesh": 1, "translation": [0, 0, -1], "scale": [3, 3, 1]}
HIDDEN = {"extensions": {"KHR_node_visibility": {"visible": False}}}


def embedded(data):
    return "data:application/octet-stream;base64," + base64.b64encode(data).decode()


def png(pixels):
    Image.fromarray(np.array(pixels, np.uint8).reshape(2, 2, -1)).save(file := io.BytesIO(), "png")
    return file.getvalue()


def gltf(path, material=None, attributes=(), pixels=QUADRANTS, **more):
    """A square that fills the view, with a blue one behind it."""
    square = [[-1, 1, 0], [1, 1, 0], [-1, -1, 0], [1, -1, 0]]
    arrays = {"POSITION": np.float32(square), "TEXCOORD_0": np.float32(UV), **dict(attributes)}
    tables = [*arrays.values(), np.uint16([[0], [2], [1], [1], [2], [3]])]
    kinds = {"f4": 5126, "u2": 5123, "u1": 5121}
    front = {"attributes": {name: k for k, name in enumerate(arrays)}, "indices": len(arrays)}
    back = {"attributes": {"POSITION": 0}, "indices": len(arrays), "material": 0}
    blue = {"pbrMetallicRoughness": {"baseColorFactor": [0, 0, 1, 1]}, "extensions": UNLIT}
    header = {
        "asset": {"version": "2.0"},
        "scenes": [{"nodes": [0, 1]}],
        "nodes": [{"mesh": 0}, BACK_NODE],
        "meshes": [
            {"primitives": [front | ({} if material is None else {"material": 1})]},
            {"primitives": [back]},
        ],
        "materials": [blue, {"extensions": UNLIT} | (material or {})],
        "textures": [{"source": 0, "sampler": 0}],
        "samplers": [{}],
        "images": [{"uri": embedded(png(pixels))}],
        "buffers": [{"uri": embedded(t.tobytes()), "byteLength": t.nbytes} for t in tables],
        "bufferViews": [{"buffer": k, "byteLength": t.nbytes} for k, t in enumerate(tables)],
        "accessors": [
            {
                "bufferView": k,
                "count": len(t),
                "componentType": kinds[t.dtype.str[1:]],
                "type": f"VEC{t.shape[1]}".replace("VEC1", "SCALAR"),
            }
            for k, t in enumerate(tables)
        ],
    }
    path.write_text(json.dumps(header | more))
    return path


def seen(parts):
    """The colour in each quarter of the view."""
    corners = upright(np.concatenate([part.corners for part in parts]), "y")
    image = MeshRenderer(parts, corners, TINY).render(np.array([0, -1]), 0, -TINY.eye_height)
    return image[[3, 3, 12, 12], [3, 12, 3, 12]].astype(int)


def base(**fields):
    return {"pbrMetallicRoughness": fields}


def moved(**change):
    return base(baseColorTexture=TEXTURE | {"extensions": {"KHR_texture_transform": change}})


def make_glass(colour, transmission, metallic=0):
    extensions = UNLIT | {"KHR_materials_transmission": {"transmissionFactor": transmission}}
    return base(baseColorFactor=colour, metallicFactor=metallic) | {"extensions": extensions}


HALF = 188  # half the light, as sRGB
SEE_THROUGH = [[*RED, 255], [*GREEN, 0], [*RED, 102], [*YELLOW, 153]]
CASES = {
    "no factor is white": ({}, {}, [[255] * 3] * 4),
    "factors are linear": (base(baseColorFactor=[0.5, 0.2, 0, 1]), {}, [[HALF, 124, 0]] * 4),
    "a texture": (base(baseColorTexture=TEXTURE), {}, QUADRANTS),
    "a factor on a texture": (
        base(baseColorTexture=TEXTURE, baseColorFactor=[0.5, 0.5, 0.5, 1]),
        {"pixels": [[HALF] * 3] * 4},
        [[137] * 3] * 4,
    ),
    "vertex colour on a texture": (
        base(baseColorTexture=TEXTURE),
        {"attributes": {"COLOR_0": np.float32([[0.5, 1, 0]] * 4)}},
        [[HALF, 0, 0], GREEN, [0, 0, 0], [HALF, 255, 0]],
    ),
    "vertex colour in whole numbers": (
        base(baseColorFactor=[1, 0.5, 1, 1]),
        {"attributes": {"COLOR_0": np.uint16([[32768, 65535, 0, 65535]] * 4)}},
        [[HALF, HALF, 0]] * 4,
    ),
    "opaque ignores alpha": (base(baseColorFactor=[1, 0, 0, 0.1]), {}, [RED] * 4),
    "blended": (
        base(baseColorFactor=[1, 0, 0, 0.5]) | {"alphaMode": "BLEND"},
        {},
        [[HALF, 0, HALF]] * 4,
    ),
    "masked": (
        base(baseColorTexture=TEXTURE) | {"alphaMode": "MASK"},
        {"pixels": SEE_THROUGH},
        [RED, BLUE, BLUE, YELLOW],
    ),
    "an offset": (moved(offset=[0.5, 0]), {}, [GREEN, RED, YELLOW, BLUE]),
    "a scale": (moved(scale=[1, 0.5]), {}, [RED, GREEN, RED, GREEN]),
    # The specification's own example, which shows the bottom left quarter.
    "a turn": (moved(offset=[0, 1], rotation=np.pi / 2, scale=[0.5, 0.5]), {}, [BLUE] * 4),
    "clamped": (
        moved(offset=[0.5, 0]),
        {"samplers": [{"wrapS": 33071}]},
        [GREEN, GREEN, YELLOW, YELLOW],
    ),
    "mirrored": (
        moved(offset=[0, 1]),
        {"samplers": [{"wrapT": 33648}]},
        [BLUE, YELLOW, RED, GREEN],
    ),
    "second coordinates": (
        base(baseColorTexture=TEXTURE | {"texCoord": 1}),
        {"attributes": {"TEXCOORD_1": np.float32(UV[::-1])}},
        QUADRANTS[::-1],
    ),
    "clear glass": (make_glass([1, 1, 1, 1], 1), {}, [BLUE] * 4),
    "tinted glass": (make_glass([1, 1, 0.5, 1], 1), {}, [[0, 0, HALF]] * 4),
    "partial transmission": (make_glass([1, 1, 1, 1], 0.5), {}, [[HALF, HALF, 255]] * 4),
    "metal does not transmit": (make_glass([1, 0, 0, 1], 1, metallic=1), {}, [RED] * 4),
    "hidden node": ({}, {"nodes": [{"mesh": 0} | HIDDEN, BACK_NODE]}, [BLUE] * 4),
    "child of a hidden node": (
        {},
        {"nodes": [{"children": [2]} | HIDDEN, BACK_NODE, {"mesh": 0}]},
        [BLUE] * 4,
    ),
    "node outside the default scene": (
        {},
        {"scenes": [{"nodes": [0, 1]}, {"nodes": [1]}], "scene": 1},
        [BLUE] * 4,
    ),
    "zero morph weights": (
        {},
        {"nodes": [{"mesh": 0, "weights": [0]}, BACK_NODE]},
        [[255] * 3] * 4,
    ),
    "black that glows": (
        base(baseColorFactor=[0, 0, 0, 1])
        | {"emissiveFactor": [1, 1, 1], "emissiveTexture": TEXTURE},
        {},
        QUADRANTS,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_gltf_is_coloured_as_its_specification_says(case, tmp_path):
    material, more, expected = CASES[case]
    found = seen(read_gltf(gltf(tmp_path / "a.gltf", material, **more)))
    assert found == pytest.approx(np.array(expected), abs=1.5)


def test_a_primitive_with_no_material_is_white(tmp_path):
    assert np.ptp(colours := seen(read_gltf(gltf(tmp_path / "a.gltf")))) == 0
    assert colours.min() > 200  # less its shading


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"extensionsRequired": ["EXT_meshopt_compression"]}, "meshopt.*no compression"),
        ({"extensionsRequired": ["KHR_texture_basisu"]}, "basisu"),
        ({"nodes": [{"mesh": 0, "weights": [0.5]}, BACK_NODE]}, "morph weights on node 0"),
        ({"nodes": [{"mesh": 0, "skin": 0, "name": "cat"}, BACK_NODE]}, "a skin on node 'cat'"),
        ({"images": [{"uri": "my%20wall.png"}]}, "needs my wall.png"),
        ({"images": [{"uri": embedded(b"no image")}]}, "lacks its image"),
    ],
)
def test_what_would_be_drawn_wrong_is_refused_by_name(more, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read_gltf(gltf(tmp_path / "a.gltf", base(baseColorTexture=TEXTURE), **more))


def test_draco_is_read_or_its_library_is_named(tmp_path, monkeypatch):
    (mesh,) = (
        m
        for m in trimesh.load(
            gltf(tmp_path / "a.gltf", base(baseColorTexture=TEXTURE))
        ).geometry.values()
        if m.visual.uv is not None
    )
    (path := tmp_path / "a.glb").write_bytes(mesh.export(file_type="glb", extension_draco=True))
    assert b"KHR_draco" in path.read_bytes()
    assert seen(read_gltf(path)).tolist() == list(QUADRANTS)
    monkeypatch.setitem(sys.modules, "DracoPy", None)
    with pytest.raises(InputError, match=r"Draco.*\[draco\]"):
        read_gltf(path)


def test_an_obj_needs_its_material_and_its_texture(tmp_path):
    corners = "v -1 1 0\nv 1 1 0\nv -1 -1 0\nv 1 -1 0\nvt 0 1\nvt 1 1\nvt 0 0\nvt 1 0\n"
    (path := tmp_path / "a.obj").write_text(f"mtllib a.mtl\nusemtl w\n{corners}f 1/1 3/3 4/4 2/2\n")
    with pytest.raises(InputError, match=r"needs a\.mtl"):
        read_plain(path)
    (tmp_path / "a.mtl").write_text("newmtl w\nmap_Kd maps\\w.png\n")
    with pytest.raises(InputError, match=r"w\.png, which is missing"):
        read_plain(path)
    (tmp_path / "maps").mkdir()
    (tmp_path / "maps" / "w.png").write_bytes(png(QUADRANTS))
    assert seen(read_plain(path)).tolist() == list(QUADRANTS)
    path.write_text(f"mtllib b.mtl\n{path.read_text()}")
    with pytest.raises(InputError, match=r"several \.mtl"):
        read_plain(path)


def room(path, up="z", size=(4, 3, 2.6), furnished=1, scale=1):
    """A closed box, with a table in it, in so many pieces."""
    parts = [trimesh.creation.box(bounds=[(0, 0, 0), size])]
    for k in range(furnished):
        parts.append(trimesh.creation.box(bounds=[(1 + k / 99, 1, 0), (2 - k / 99, 1.6, 0.75)]))
    mesh = trimesh.util.concatenate(parts)
    mesh.vertices = scale * mesh.vertices @ upright(np.eye(3), up).T
    mesh.export(path)
    return path


def places(path, **options):
    return {tuple(p) for p in mesh_viewpoints(path, TINY, **options).position.round(3).tolist()}


@pytest.mark.parametrize(
    ("up", "name", "scale"),
    [
        *((up, "a.ply", 1) for up in UP_AXES),
        ("z", "a.glb", 1),
        ("y", "a.obj", 100),
        ("z", "a.stl", 1000),
    ],
)
def test_the_way_up_and_the_unit_are_worked_out(up, name, scale, tmp_path):
    table = {(x, y) for x in (1, 1.5, 2) for y in (1, 1.5)}
    floor = {(x / 2, y / 2) for x in range(1, 8) for y in range(1, 6)}
    pieces = 1 if up in ("y", "z") else 3
    assert places(room(tmp_path / name, up, furnished=pieces, scale=scale)) == floor - table


def test_a_lamp_or_a_wall_cabinet_does_not_turn_a_room_over():
    def boxes(*bounds):
        return np.concatenate([trimesh.creation.box(bounds=each).triangles for each in bounds])

    counter, cabinet = [(0, 0, 1), (0.6, 0.9, 4)], [(0, 1.4, 1), (0.35, 2.1, 4)]
    assert find_up(boxes([(0, 0, 0), (3, 2.6, 5)], counter, cabinet), is_gltf=True) == "y"
    with pytest.raises(InputError, match="give --up"):
        find_up(boxes([(0, 0, 0), (6, 2.7, 5)], [(2.8, 2.4, 2.3), (3.2, 2.7, 2.7)]), is_gltf=False)


def test_an_empty_mesh_is_settled_by_its_shape_or_names_the_choice(tmp_path):
    assert len(places(room(tmp_path / "hall.glb", size=(6, 5, 2.6), furnished=False))) == 11 * 9
    for size in ((4, 3, 2.6), (10, 1.5, 2.6)):
        with pytest.raises(InputError, match="give --up y, --up z"):
            places(room(tmp_path / "a.ply", size=size, furnished=False))
    assert len(places(tmp_path / "a.ply", up="z")) == 19 * 2
    with pytest.raises(InputError, match="give --scale"):
        places(room(tmp_path / "feet.obj", scale=3.28))
