"""Renders solids on a floor with MuJoCo, without a display."""

import atexit
import functools
import math
import os
import sys
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from probvc.data.synthetic.generated import SIDE, Color
from probvc.errors import InputError

MOST_SOLIDS = 12
_DISTANCE, _FIELD_OF_VIEW, _TARGET = 14.0, 25.0, (0.0, 0.0, 0.55)
_WORLD = f"""
<mujoco>
  <visual>
    <global offwidth="{SIDE}" offheight="{SIDE}" fovy="{_FIELD_OF_VIEW}"/>
    <quality offsamples="{{samples}}" numslices="20" numstacks="10" numquads="1"/>
    <headlight ambient=".3 .3 .3" diffuse=".35 .35 .35" specular="0 0 0"/>
  </visual>
  <statistic extent="{_DISTANCE}"/>
  <worldbody>
    <light directional="true" dir=".3 .2 -1" diffuse=".5 .5 .5" specular=".1 .1 .1" castshadow="false"/>
    <geom type="plane" size="90 90 1" rgba=".16 .17 .2 1"/>
    {'<geom size="1"/>' * MOST_SOLIDS}
  </worldbody>
</mujoco>"""


class Solid(NamedTuple):
    """A `sphere`, a `box`, or an upright `cylinder`."""

    shape: str
    centre: NDArray[np.float64]
    radius: float
    half_height: float
    color: Color


class View(NamedTuple):
    """Where the camera stands, in degrees."""

    azimuth: float
    elevation: float

    def project(self, position: NDArray[np.float64]) -> complex:
        """A point of the world in the picture's pixels, as x + iy."""
        azimuth, elevation = math.radians(self.azimuth), math.radians(self.elevation)
        ahead = np.array([math.cos(azimuth), math.sin(azimuth), -math.tan(elevation)]) * math.cos(elevation)
        right = np.array([math.sin(azimuth), -math.cos(azimuth), 0])
        seen = position - _TARGET + _DISTANCE * ahead
        scale = 1 / (seen @ ahead * math.tan(math.radians(_FIELD_OF_VIEW) / 2))
        return SIDE / 2 * complex(1 + scale * seen @ right, 1 + scale * seen @ np.cross(ahead, right))


def render(solids: list[Solid], view: View) -> NDArray[np.uint8]:
    return _arrange(solids, view, segmented=False).render()


def segment(solids: list[Solid], view: View) -> NDArray[np.int32]:
    """The index of the solid that shows in each pixel, or -1."""
    return (_arrange(solids, view, segmented=True).render()[..., 0] - 1).clip(min=-1)


def _arrange(solids: list[Solid], view: View, segmented: bool) -> Any:
    mujoco, model, data, renderer = _renderer(segmented)
    model.geom_group[1:] = 5  # a group that is not drawn
    for geom, solid in enumerate(solids, start=1):
        across = solid.half_height if solid.shape == "cylinder" else solid.radius
        model.geom_type[geom], model.geom_group[geom] = int(getattr(mujoco.mjtGeom, f"mjGEOM_{solid.shape.upper()}")), 0
        model.geom_size[geom], model.geom_rgba[geom] = (solid.radius, across, solid.half_height), (*solid.color, 1)
        data.geom_xpos[geom] = solid.centre
    camera = mujoco.MjvCamera()
    camera.lookat, camera.distance, camera.azimuth, camera.elevation = _TARGET, _DISTANCE, view.azimuth, -view.elevation
    renderer.update_scene(data, camera)
    return renderer


@functools.cache
def _renderer(segmented: bool) -> tuple[Any, Any, Any, Any]:
    if sys.platform == "linux":
        os.environ.setdefault("MUJOCO_GL", "osmesa")  # read on import
    try:
        import mujoco

        # Antialiasing would blend the solids' numbers.
        model = mujoco.MjModel.from_xml_string(_WORLD.format(samples=0 if segmented else 4))
        renderer = mujoco.Renderer(model, SIDE, SIDE)
    except ModuleNotFoundError as error:
        raise InputError('shapes3d is rendered by MuJoCo; install it with: pip install "probvc[3d]"') from error
    except Exception as error:  # each OpenGL back end fails in a way of its own
        raise InputError(
            f"MuJoCo cannot render ({error}). On Debian or Ubuntu: apt install libosmesa6. Or set MUJOCO_GL=egl"
        ) from error
    atexit.register(renderer.close)  # at the very end, its libraries are already gone
    if segmented:
        renderer.enable_segmentation_rendering()
    mujoco.mj_forward(model, data := mujoco.MjData(model))
    return mujoco, model, data, renderer
