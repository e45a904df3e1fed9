"""Undoes the changes since MuJoCo 3.4 that would set the simulators apart from the benchmarks' published data.

It uses public calls only. docs/domains.md lists what is restored and what is left.
"""

import numpy as np

from tdjepa_ray.domains.engine import mujoco


def restore_contacts(model: mujoco.MjModel) -> None:
    """Edit a compiled model, once."""
    # The margins of two geoms are now summed, where the larger one counted. All the ant's are equal.
    model.geom_margin[:] /= 2
    # Convex pairs now get several contact points by default.
    model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_MULTICCD)


def step_with_damping(model: mujoco.MjModel, data: mujoco.MjData, steps: int) -> None:
    """`mj_step` for the implicit integrator, which now drops the damping of an actuator whose force is at its limit."""
    force = data.actuator_force
    for _ in range(steps):
        mujoco.mj_checkPos(model, data)
        mujoco.mj_checkVel(model, data)
        mujoco.mj_forward(model, data)
        mujoco.mj_checkAcc(model, data)
        force.fill(0)  # hides the saturation; qfrc_actuator already holds the clamped force
        mujoco.mj_implicit(model, data)


def restore_floor(model: mujoco.MjModel) -> None:
    """Edit the textures of a model's planes, once, before its renderer is made."""
    for geom in np.flatnonzero((model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE) & (model.geom_matid >= 0)):
        material = model.geom_matid[geom]
        if (index := model.mat_texid[material, mujoco.mjtTextureRole.mjTEXROLE_RGB]) < 0:
            continue
        texture = model.texture(index)
        height, width, _ = (pixels := texture.data).shape
        if texture.name == "grid" and width == 512:
            # The cross on the arm's floor is now two texels wide, and was one.
            pixels[height // 2 - 1] = pixels[height // 2 - 2]
            pixels[:, width // 2 - 1] = pixels[:, width // 2 - 2]
        # A finite plane's texture is now anchored at its corner, and was at its centre.
        size = model.geom_size[geom, :2] if model.mat_texuniform[material] else 1
        x, y = 0.5 * model.mat_texrepeat[material] * size + 0.5
        pixels[:] = np.roll(pixels, (round(y * height), round(x * width)), axis=(0, 1))
