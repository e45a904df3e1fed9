"""What sets each DMC domain apart: its model, its starts, its observation and the inputs of its rewards."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from importlib.resources import files

import numpy as np

from tdjepa_ray.domains.dmc import rewards
from tdjepa_ray.domains.dmc.rewards import Rewards
from tdjepa_ray.domains.engine import Stage, mujoco

# Gives a field of MjData for a whole batch, as a read-only [n, size] array.
Reader = Callable[[str], np.ndarray]

PHYSICS_FIELDS = ("qpos", "qvel", "act")
_PHYSICS_STATE = (
    int(mujoco.mjtState.mjSTATE_QPOS) | int(mujoco.mjtState.mjSTATE_QVEL) | int(mujoco.mjtState.mjSTATE_ACT)
)
_DISABLE = mujoco.mjtDisableBit
_TORSO = 1
_X, _Y, _Z = range(3)


def field_view(data: mujoco.MjData, field: str) -> np.ndarray:
    """A flat, live view. Of a subtree field it is the torso's row, which stands for the whole body."""
    if field == "warning":  # an array of pairs of integers, of which every other entry is a count
        counts = data.warning.number
        return np.lib.stride_tricks.as_strided(counts, (2 * len(counts) - 1,), (counts.itemsize,))
    array = getattr(data, field)
    return array[_TORSO] if field.startswith("subtree_") else array.reshape(-1)


def set_physics(model: mujoco.MjModel, data: mujoco.MjData, physics: np.ndarray) -> None:
    mujoco.mj_setState(model, data, np.ascontiguousarray(physics), _PHYSICS_STATE)


def advance(model: mujoco.MjModel, data: mujoco.MjData, steps: int) -> None:
    """Step from mid-step to mid-step, as dm_control does: what depends on the new state is then current for free."""
    mujoco.mj_step2(model, data)
    if steps > 1:
        mujoco.mj_step(model, data, steps - 1)
    mujoco.mj_step1(model, data)


def _compiled(spec: mujoco.MjSpec) -> mujoco.MjModel:
    """The cheetah's file uses the deprecated `settotalmass`, so its mass is set after compiling."""
    mass, spec.compiler.settotalmass = spec.compiler.settotalmass, -1
    model = spec.compile()
    if mass > 0:
        mujoco.mj_setTotalmass(model, mass)
        mujoco.mj_setConst(model, mujoco.MjData(model))
    return model


class Body(ABC):
    """Random draws are made in dm_control's order, so that a seed gives the same start here and there."""

    model_file: str
    viewpoint: str
    observes_derived: bool = False  # whether the observation reads more than the state itself
    derived_fields: tuple[str, ...] = ()  # what the rewards read, besides qpos and qvel
    passes: tuple[Callable[[mujoco.MjModel, mujoco.MjData], None], ...] = ()  # the least that computes those

    @abstractmethod
    def adapt(self, spec: mujoco.MjSpec) -> None:
        """Edit the stock model."""

    @abstractmethod
    def start(self, model: mujoco.MjModel, data: mujoco.MjData, random: np.random.RandomState) -> None:
        """Turn the default state into the first of an episode."""

    @abstractmethod
    def observation(self, read: Reader) -> np.ndarray:
        """[n, observation_size] float32."""

    @abstractmethod
    def rewards(self, read: Reader, action: np.ndarray) -> Rewards:
        """Every task's reward."""

    def _spec(self) -> mujoco.MjSpec:
        # Only the file is read: importing dm_control.suite is slow and loads a graphics library.
        spec = mujoco.MjSpec.from_file(str(files("dm_control") / "suite" / self.model_file))
        self.adapt(spec)
        return spec

    @cached_property
    def model(self) -> mujoco.MjModel:
        """The model without its sky, which takes most of the memory and of the time to compile."""
        spec = self._spec()
        spec.delete(spec.texture("skybox"))
        # These two pay off in large scenes. For a single small body they cost time and change no result.
        spec.option.disableflags |= int(_DISABLE.mjDSBL_ISLAND) | int(_DISABLE.mjDSBL_MIDPHASE)
        return _compiled(spec)

    def measure(self, physics: np.ndarray) -> Reader:
        """What the rewards read, for stored states."""
        model = self.model
        fields = {"qpos": physics[:, : model.nq], "qvel": physics[:, model.nq : model.nq + model.nv]}
        if self.derived_fields:
            data = mujoco.MjData(model)
            fields |= {field: np.empty((len(physics), 3)) for field in self.derived_fields}
            copies = [(fields[field], field_view(data, field)) for field in self.derived_fields]
            qpos, qvel = data.qpos, data.qvel
            for row, (position, velocity) in enumerate(zip(fields["qpos"], fields["qvel"], strict=True)):
                qpos[:], qvel[:] = position, velocity
                for compute in self.passes:
                    compute(model, data)
                for column, view in copies:
                    column[row] = view
        return fields.__getitem__

    def stage(self) -> Stage:
        model = _compiled(self._spec())
        data = mujoco.MjData(model)

        def pose(physics: np.ndarray) -> mujoco.MjData:
            set_physics(model, data, physics)
            mujoco.mj_fwdPosition(model, data)
            return data

        return Stage(model, self.viewpoint, pose)


def _join(*columns: np.ndarray) -> np.ndarray:
    return np.concatenate(columns, axis=1, dtype=np.float32)


_POSITION_PASSES = (mujoco.mj_kinematics, mujoco.mj_comPos)
_VELOCITY_PASSES = (*_POSITION_PASSES, mujoco.mj_comVel, mujoco.mj_subtreeVel)


class Walker(Body):
    model_file = "walker.xml"
    viewpoint = "side"
    observes_derived = True
    derived_fields = ("subtree_linvel", "subtree_angmom")
    passes = _VELOCITY_PASSES

    def adapt(self, spec: mujoco.MjSpec) -> None:
        # A plane collides as if infinite, so its size shows only in frames. The stock floor ends 2 m behind the start.
        spec.geom("floor").size[_X] = 350

    def start(self, model: mujoco.MjModel, data: mujoco.MjData, random: np.random.RandomState) -> None:
        data.qpos[2] = random.uniform(-np.pi, np.pi)
        data.qpos[3:] = random.uniform(*model.jnt_range[3:].T)

    def observation(self, read: Reader) -> np.ndarray:
        rotations = read("xmat")[:, 9:]  # nine entries for each body, without the world's
        xx_and_xz = rotations.reshape(-1, 7, 9)[:, :, 0:3:2].reshape(-1, 14)
        return _join(xx_and_xz, self._height(read("qpos"))[:, None], read("qvel"))

    def rewards(self, read: Reader, action: np.ndarray) -> Rewards:
        qpos = read("qpos")
        speed, angular_momentum = read("subtree_linvel")[:, _X], read("subtree_angmom")[:, _Y]
        return rewards.walker(self._height(qpos), np.cos(qpos[:, 2]), speed, angular_momentum)

    @staticmethod
    def _height(qpos: np.ndarray) -> np.ndarray:
        return 1.3 + qpos[:, 0]


class Cheetah(Body):
    model_file = "cheetah.xml"
    viewpoint = "side"
    derived_fields = ("subtree_linvel",)
    passes = _VELOCITY_PASSES

    def adapt(self, spec: mujoco.MjSpec) -> None:
        spec.geom("ground").size[_X] = 250  # so that a backward run has a floor to be seen on

    def start(self, model: mujoco.MjModel, data: mujoco.MjData, random: np.random.RandomState) -> None:
        data.qpos[3:] = random.uniform(*model.jnt_range[3:].T)
        advance(model, data, 200)  # fall and settle

    def observation(self, read: Reader) -> np.ndarray:
        return _join(read("qpos")[:, 1:], read("qvel"))

    def rewards(self, read: Reader, action: np.ndarray) -> Rewards:
        return rewards.cheetah(read("subtree_linvel")[:, _X])


class Quadruped(Body):
    model_file = "quadruped.xml"
    viewpoint = "y"
    observes_derived = True
    derived_fields = ("subtree_com",)
    passes = _POSITION_PASSES

    def adapt(self, spec: mujoco.MjSpec) -> None:
        # The stock file also holds the props and the rangefinders of other tasks.
        props = [spec.geom(name) for name in ("wall_px", "wall_py", "wall_nx", "wall_ny", "terrain")]
        props += [sensor for sensor in spec.sensors if sensor.type == mujoco.mjtSensor.mjSENS_RANGEFINDER]
        for prop in (*props, spec.site("target"), spec.hfield("terrain"), spec.body("ball")):
            spec.delete(prop)
        spec.geom("floor").size[:2] = 101  # odd, so that its texture lies as it did under MuJoCo 3.4

    def start(self, model: mujoco.MjModel, data: mujoco.MjData, random: np.random.RandomState) -> None:
        orientation = random.randn(4)
        data.qpos[3:7] = orientation / np.linalg.norm(orientation)
        data.qpos[:3] = 0.0
        while self._touches(model, data):
            data.qpos[_Z] += 0.01

    def observation(self, read: Reader) -> np.ndarray:
        qpos, sensors = read("qpos"), read("sensordata")
        imu, velocity, toe_loads = sensors[:, 0:6], sensors[:, 6:9], sensors[:, 9:33]
        _, upright = self._attitude(qpos)
        hinges = qpos[:, 7:], read("qvel")[:, 6:]
        return _join(*hinges, read("act"), velocity, upright[:, None], imu, np.arcsinh(toe_loads))

    def rewards(self, read: Reader, action: np.ndarray) -> Rewards:
        heading, upright = self._attitude(read("qpos"))
        speed = (heading * read("qvel")[:, :3].T).sum(axis=0)
        return rewards.quadruped(upright, speed, read("subtree_com")[:, _Z])

    @staticmethod
    def _touches(model: mujoco.MjModel, data: mujoco.MjData) -> bool:
        mujoco.mj_kinematics(model, data)
        mujoco.mj_collision(model, data)
        return data.ncon > 0

    @staticmethod
    def _attitude(qpos: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The torso's x axis in the world, [3, n], and the height of its z axis, [n]."""
        quaternion = qpos[:, 3:7].T
        # Like MuJoCo, read a quaternion of zeros as no rotation.
        w, x, y, z = quaternion / np.maximum(np.linalg.norm(quaternion, axis=0), mujoco.mjMINVAL)
        heading = np.array([1 - 2 * (y * y + z * z), 2 * (x * y + w * z), 2 * (x * z - w * y)])
        return heading, 1 - 2 * (x * x + y * y)


class Pointmass(Body):
    model_file = "point_mass.xml"
    viewpoint = "fixed"

    def adapt(self, spec: mujoco.MjSpec) -> None:
        """A cross of walls makes four rooms, which connect along the border."""
        spec.option.disableflags &= ~int(_DISABLE.mjDSBL_CONTACT)
        spec.delete(spec.geom("target"))
        for size in ((0.18, 0.02, 0.02), (0.02, 0.18, 0.02)):
            spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, pos=(0, 0, 0.02), size=size, material="site")

    def start(self, model: mujoco.MjModel, data: mujoco.MjData, random: np.random.RandomState) -> None:
        data.qpos[:] = random.uniform((-0.29, 0.15), (-0.15, 0.29))  # the top left room

    def observation(self, read: Reader) -> np.ndarray:
        return _join(read("qpos"), read("qvel"))

    def rewards(self, read: Reader, action: np.ndarray) -> Rewards:
        return rewards.pointmass(read("qpos"), read("qvel"), action)


BODIES: dict[str, Body] = {"walker": Walker(), "cheetah": Cheetah(), "quadruped": Quadruped(), "pointmass": Pointmass()}
