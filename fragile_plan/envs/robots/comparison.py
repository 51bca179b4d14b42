"""Whether two MuJoCo models have the same physics, quickly enough to ask at every decision."""

import functools
import zlib
from typing import Any

import numpy as np

from fragile_plan.envs.adapters.layers import field_names
from fragile_plan.envs.robots.library import mujoco

# Arrays that only draw, name or locate a model's parts, or follow from those that are compared.
# Meshes, and the cameras that sensors read, are compared apart.
_IDLE_PREFIXES = ("name", "text_", "key_", "light_", "mat_", "tex_", "skin_", "cam_")
_DERIVED_PREFIXES = ("mesh_", "bvh_", "oct_")
_IDLE_SUFFIXES = ("rgba", "matid", "pathadr", "castshadow", "texcoord", "texcoordadr")
_IDLE_NAMES = frozenset(
    {
        "jnt_group",
        "geom_group",
        "site_group",
        "flex_group",
        "flex_flatskin",
        "tendon_group",
        "tendon_width",
        "sleep_tolerance",  # The simulator sets its own.
    }
)
# A program seldom plans in more models than this at once.
_MODELS_REMEMBERED = 8


def first_difference(ours: Any, theirs: Any) -> str | None:
    """Return the name of a field of physics in which two ``MjModel`` differ, or None."""
    our_physics = _physics_of(ours)
    their_physics = _physics_of(theirs)
    if our_physics.summary() == their_physics.summary():
        return None
    their_fields = their_physics.fields()
    for name, value in our_physics.fields().items():
        if their_fields.get(name) != value:
            return name
    return "list of sensors"  # Theirs reads a camera or casts rays, and ours does not.


class _ModelPhysics:
    """Views of all in a model that a step depends on. They follow any edit of it."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._options = model.opt
        self._arrays = _arrays_of(model) | _arrays_of(model.opt) | _cameras_read(model)
        self._scalar_options = [
            name
            for name in field_names(model.opt)
            if _is_physics(name) and name not in self._arrays
        ]
        # MuJoCo does not follow an edit of a mesh, and they are large, so they are read once.
        self._meshes = (zlib.crc32(model.mesh_vert), zlib.crc32(model.mesh_face))
        self._casts_rays = int(mujoco.mjtSensor.mjSENS_RANGEFINDER) in model.sensor_type

    def summary(self) -> tuple[Any, ...]:
        """Return a value that is equal for models with equal physics."""
        return b"".join(array.tobytes() for array in self._arrays.values()), self._other_fields()

    def fields(self) -> dict[str, Any]:
        """Return the same, by name."""
        arrays = {name: array.tobytes() for name, array in self._arrays.items()}
        return arrays | self._other_fields()

    def _other_fields(self) -> dict[str, Any]:
        fields = {name: getattr(self._options, name) for name in self._scalar_options}
        fields["mesh_vert or mesh_face"] = self._meshes
        if self._casts_rays:
            fields["set of geoms that rangefinders see"] = _visible_geoms(self._model).tobytes()
        return fields


@functools.lru_cache(maxsize=_MODELS_REMEMBERED)
def _physics_of(model: Any) -> _ModelPhysics:
    return _ModelPhysics(model)


def _is_physics(name: str) -> bool:
    if name.startswith(_IDLE_PREFIXES + _DERIVED_PREFIXES) or name.endswith(_IDLE_SUFFIXES):
        return False
    return name not in _IDLE_NAMES


def _arrays_of(structure: Any) -> dict[str, np.ndarray]:
    """Return the arrays of physics. Sizes are left out: those that matter show in the arrays."""
    names = filter(_is_physics, field_names(structure))
    values = {name: getattr(structure, name) for name in names}
    return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}


def _cameras_read(model: Any) -> dict[str, np.ndarray]:
    """Return the settings of each camera that a sensor is attached to, or measures from."""
    camera = int(mujoco.mjtObj.mjOBJ_CAMERA)
    attached = model.sensor_objid[model.sensor_objtype == camera]
    referred_to = model.sensor_refid[model.sensor_reftype == camera]
    names = [name for name in field_names(model) if name.startswith("cam_")]
    return {
        f"{name}[{index}]": getattr(model, name)[index : index + 1]
        for index in np.union1d(attached, referred_to).tolist()
        for name in names
    }


def _visible_geoms(model: Any) -> np.ndarray:
    """Return which geoms, (ngeom,), stop a ray: it passes through those that are transparent."""
    alphas = model.geom_rgba[:, 3].copy()
    has_material = model.geom_matid >= 0
    alphas[has_material] = model.mat_rgba[model.geom_matid[has_material], 3]
    return alphas != 0
