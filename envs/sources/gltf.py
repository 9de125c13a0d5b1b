"""glTF's materials, as its specification has them. trimesh reads the geometry and the images."""

import json
import struct
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from navprobe.common.errors import InputError
from navprobe.common.lazy import import_extra
from navprobe.envs.sources.mesh_files import REPEAT, Files, Part, placed_meshes

_DRACO, _INSTANCES = "KHR_draco_mesh_compression", "EXT_mesh_gpu_instancing"
_VISIBILITY, _TRANSMISSION = "KHR_node_visibility", "KHR_materials_transmission"
_UNDERSTOOD = (
    "KHR_materials_",
    "KHR_lights_",
    "KHR_texture_transform",
    "EXT_texture_webp",
    _DRACO,
    _VISIBILITY,
)
_REMEDY = "open it in Blender, and export it as .glb with no compression"
_TRIANGLE_FAN = 6


def read_gltf(path: Path) -> list[Part]:
    """Return the visible parts, with their colours, alpha, transmission and texture transforms."""
    data, is_binary = path.read_bytes(), path.suffix.lower() == ".glb"
    try:
        end = 20 + struct.unpack_from("<I", data, 12)[0] if is_binary else len(data)
        header = json.loads(data[20 * is_binary : end])
        _remove_hidden_meshes(header)
        _require_readable(header, path)
        _require_undeformed(header, path)
        materials = _simplify(header)
    except (ValueError, struct.error, TypeError, KeyError, IndexError, AttributeError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(f"cannot read the mesh {path} ({error!r}); export it again") from None
    text = json.dumps(header).encode()
    if is_binary:
        text += b" " * (-len(text) % 4)
        sizes = struct.pack("<II", 20 + len(text) + len(data) - end, len(text))
        text = b"".join([data[:8], sizes, b"JSON", text, data[end:]])
    return [
        _part(mesh, corners, materials[int(mesh.visual.material.name)], header, path)
        for mesh, corners in placed_meshes(text, Files(path))
    ]


def _remove_hidden_meshes(header: dict[str, Any]) -> None:
    """Detach the meshes of invisible nodes and of their descendants."""
    nodes = header.get("nodes", [])
    hidden = [
        node
        for node in nodes
        if not node.get("extensions", {}).get(_VISIBILITY, {}).get("visible", True)
    ]
    while hidden:
        node = hidden.pop()
        node.pop("mesh", None)
        hidden += [nodes[index] for index in node.pop("children", [])]


def _require_undeformed(header: dict[str, Any], path: Path) -> None:
    """Refuse morph weights and skins, since trimesh returns the vertices without them."""
    for node in (node for node in header.get("nodes", []) if "mesh" in node):
        weights = node.get("weights", header["meshes"][node["mesh"]].get("weights", []))
        if any(weights) or "skin" in node:
            raise InputError(
                f"{path} has {'morph weights' if any(weights) else 'a skin'} on node "
                f"{node.get('name', header['nodes'].index(node))!r}, which navprobe cannot apply; "
                "apply its shape keys and armature in Blender, and export it again"
            )


def _require_readable(header: dict[str, Any], path: Path) -> None:
    """trimesh would leave each of these out, or read it as zeros, and say nothing."""
    required, used = header.get("extensionsRequired", []), header.get("extensionsUsed", [])
    needed = [name for name in required if not name.startswith(_UNDERSTOOD)]
    needed += [_INSTANCES] * (_INSTANCES in used)
    for primitive in _primitives(header):
        if any("sparse" in header["accessors"][k] for k in primitive["attributes"].values()):
            needed.append("sparse accessors")
        if primitive.get("mode") == _TRIANGLE_FAN:
            needed.append("triangle fans")
    for material in header.get("materials", []):
        settings = material.get("extensions", {}).get(_TRANSMISSION, {})
        base = material.get("pbrMetallicRoughness", {})
        has_metal_map = "metallicRoughnessTexture" in base and base.get("metallicFactor", 1)
        if settings.get("transmissionFactor") and (
            has_metal_map or "transmissionTexture" in settings
        ):
            raise InputError(
                f"{path} varies a material's transmission with a texture, which navprobe cannot "
                "read; give the transparent faces a material of their own"
            )
    if needed:
        raise InputError(f"{path} uses {needed[0]}, which navprobe cannot read; {_REMEDY}")
    if _DRACO in required:
        try:
            import_extra("DracoPy", "draco")
        except InputError as error:
            raise InputError(f"{path} is compressed with Draco, and {error}") from None


def _primitives(header: dict[str, Any]) -> list[dict[str, Any]]:
    return [each for mesh in header.get("meshes", []) for each in mesh["primitives"]]


def _simplify(header: dict[str, Any]) -> list[dict[str, Any]]:
    """Rewrite the header so that trimesh passes on what we need, and return the materials.

    It keeps only custom attributes as they are, and it drops most of a material but its name.
    """
    materials = [*map(_colouring, header.get("materials", [])), _colouring({})]
    header["materials"] = [
        {"name": str(k), "pbrMetallicRoughness": {"baseColorTexture": each["texture"]}}
        for k, each in enumerate(materials)
    ]
    for primitive in _primitives(header):
        texture = materials[primitive.setdefault("material", len(materials) - 1)]["texture"]
        attributes, which = primitive["attributes"], _transform(texture).get("texCoord")
        coordinates = f"TEXCOORD_{texture.get('texCoord', 0) if which is None else which}"
        for own, name in (("_UV", coordinates), ("_COLOUR", "COLOR_0")):
            if name in attributes:
                attributes[own] = attributes[name]
    textures = [header["textures"][m["texture"]["index"]] for m in materials if m["texture"]]
    shown = {own.get("source") for t in textures for own in (t, *t.get("extensions", {}).values())}
    for k, image in enumerate(header.get("images", [])):
        if k not in shown:
            image.pop("uri", None)  # a map of bumps may be missing, and no harm done
    for file in (*header.get("images", []), *header.get("buffers", [])):
        if not file.get("uri", "data:").startswith("data:"):
            file["uri"] = unquote(file["uri"])
    return materials


def _colouring(material: dict[str, Any]) -> dict[str, Any]:
    extensions, base = material.get("extensions", {}), material.get("pbrMetallicRoughness", {})
    factor, texture = base.get("baseColorFactor", [1] * 4), base.get("baseColorTexture", {})
    if (older := extensions.get("KHR_materials_pbrSpecularGlossiness")) is not None:
        factor, texture = older.get("diffuseFactor", [1] * 4), older.get("diffuseTexture", {})
    is_lit = "KHR_materials_unlit" not in extensions
    if not any(factor[:3]) and any(glow := material.get("emissiveFactor", [])):
        # Scans with their light baked in are often stored as black things that glow.
        factor, texture, is_lit = [*glow, factor[3]], material.get("emissiveTexture", {}), False
    cutoffs = {"OPAQUE": 0.0, "MASK": float(material.get("alphaCutoff", 0.5)), "BLEND": None}
    cutoff = cutoffs[material.get("alphaMode", "OPAQUE")]
    transmission = extensions.get(_TRANSMISSION, {}).get("transmissionFactor", 0)
    transmission *= 1 - base.get("metallicFactor", 1)  # metals transmit no light
    look = {"cutoff": cutoff, "is_lit": is_lit, "transmission": float(np.clip(transmission, 0, 1))}
    return {"factor": np.reshape(factor, 4), "texture": texture, "look": look}


def _transform(texture: dict[str, Any]) -> dict[str, Any]:
    return texture.get("extensions", {}).get("KHR_texture_transform", {})


def _attribute(mesh: Any, name: str) -> np.ndarray | None:
    """(F, 3, k). Whole numbers stand for shares of their type's range."""
    if (values := mesh.vertex_attributes.get(name)) is None:
        return None
    scale = np.iinfo(values.dtype).max if values.dtype.kind in "iu" else 1
    return (values / scale)[mesh.faces]


def _part(
    mesh: Any, corners: np.ndarray, material: dict[str, Any], header: dict[str, Any], path: Path
) -> Part:
    tint, look = material["factor"], material["look"]
    if (colours := _attribute(mesh, "_COLOUR")) is not None:
        tint = tint * np.pad(
            colours, [(0, 0), (0, 0), (0, 4 - colours.shape[2])], constant_values=1
        )
    if not (texture := material["texture"]):
        return Part(corners, tint, **look)
    image, uv = mesh.visual.material.baseColorTexture, _attribute(mesh, "_UV")
    if image is None or uv is None:
        lacking = "its image" if image is None else "coordinates on its mesh"
        raise InputError(f"texture {texture['index']} of {path} lacks {lacking}; export it again")
    change = _transform(texture)
    # v runs down the image, so this turn is anticlockwise as the image is seen.
    moved = (uv * change.get("scale", 1)) @ [1, 1j] * np.exp(-1j * change.get("rotation", 0))
    uv = np.stack([moved.real, moved.imag], axis=-1) + change.get("offset", 0)
    number = header["textures"][texture["index"]].get("sampler")
    sampler = {} if number is None else header["samplers"][number]
    wrap = sampler.get("wrapS", REPEAT), sampler.get("wrapT", REPEAT)
    return Part(corners, tint, image, uv, wrap, **look)
