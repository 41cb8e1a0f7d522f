"""The schema of a training run. It checks every value, and imports nothing heavy."""

import math
from dataclasses import dataclass, field, fields, replace
from typing import Any

from omegaconf import MISSING

from torchrl_rqiqn._checks import at_least, one_of, positive, within
from torchrl_rqiqn.envs.usv.settings import MAX_BOATS, Physics, SceneRules, Stage

RISKS = ("mean", "cvar", "adaptive", "wang", "cpw")
MAX_EPISODES = 100_000
MAX_WIDTH = 8192
_TRAINING_PHYSICS = tuple(one.name for one in fields(Physics) if one.name != "beams")


@dataclass
class EnvConfig:
    family: str = MISSING
    num_envs: int = 1
    actuator_noise: float = 0.0  # the chance that a random action replaces the chosen one

    def __post_init__(self) -> None:
        within(1, MAX_BOATS if self.family == "usv" else 4096, num_envs=self.num_envs)
        within(0, 1, actuator_noise=self.actuator_noise)


@dataclass
class USVConfig(EnvConfig):
    family: str = "usv"
    substeps: int = 10  # physics steps in an action, in training
    max_steps: int = 1000
    evaluation_substeps: int = 5
    evaluation_max_steps: int = 1000
    frames: int = 0  # frames of BoatFeatures; 0 feeds the raw observation to the paper's encoder
    navigator: bool = False  # add the located vortex and remembered obstacles to the frames
    course: bool = False  # add where the boat is beside the line from its start to the goal
    forecast: bool = False  # add the current ahead, continued from the currents along the track
    mirror: bool = False  # mirror half of each batch
    sensor_noise: float = 0.0  # deviation, in metres and m/s
    sonar_dropout: float = 0.0  # the chance that a beam reports a miss
    physics: Physics = field(default_factory=Physics)
    # Changes for training alone, unknown to the navigator: +env.training_physics.current=1.5
    training_physics: dict[str, Any] = field(default_factory=dict)
    rules: SceneRules = field(default_factory=SceneRules)
    curriculum: list[Stage] = field(default_factory=list)

    def __post_init__(self) -> None:
        super().__post_init__()
        within(1, 1000, substeps=self.substeps, evaluation_substeps=self.evaluation_substeps)
        within(1, 100_000, max_steps=self.max_steps, evaluation_max_steps=self.evaluation_max_steps)
        within(0, 64, frames=self.frames)
        at_least(0, sensor_noise=self.sensor_noise)
        within(0, 1, sonar_dropout=self.sonar_dropout)
        if (self.mirror or self.navigator) and not self.frames:
            raise ValueError("env.mirror and env.navigator need env.frames above 0")
        if (self.course or self.forecast) and not self.navigator:
            raise ValueError("env.course and env.forecast need env.navigator")
        for name, value in self.training_physics.items():
            one_of(_TRAINING_PHYSICS, **{"a key of env.training_physics": name})
            if not isinstance(value, int | float):
                raise ValueError(f"env.training_physics.{name} cannot be {value!r}")
        replace(self.physics, **self.training_physics)  # checks the values


@dataclass
class GymConfig(EnvConfig):
    family: str = "gym"
    id: str = MISSING  # "module:Name-v0" imports the module that registers it
    kwargs: dict[str, Any] = field(default_factory=dict)  # for gymnasium.make: +env.kwargs.x=1
    max_steps: int | None = None  # null: the environment's own limit, or 1,000 if it has none
    sensor_noise: float = 0.0  # deviation of the noise on every floating-point observation

    def __post_init__(self) -> None:
        super().__post_init__()
        at_least(1, max_steps=self.max_steps)
        at_least(0, sensor_noise=self.sensor_noise)


@dataclass
class ChainConfig(GymConfig):
    family: str = "chain"
    id: str = "torchrl_rqiqn.envs.chain:Chain-v0"


@dataclass
class AtariConfig(EnvConfig):
    family: str = "atari"
    game: str = "Pong"
    sticky_actions: float = 0.25
    max_steps: int = 27_000
    threads: int = 1  # emulator threads
    convolutions: list[list[int]] = field(  # each layer's channels, kernel and stride
        default_factory=lambda: [[32, 8, 4], [64, 4, 2], [64, 3, 1]]
    )
    same_padding: bool = True
    subtract_background: bool = False  # each pixel's median under random play

    def __post_init__(self) -> None:
        super().__post_init__()
        within(0, 1, sticky_actions=self.sticky_actions)
        at_least(1, max_steps=self.max_steps, threads=self.threads)
        if not all(len(layer) == 3 and min(layer) > 0 for layer in self.convolutions or [[]]):
            raise ValueError("convolutions must be [[channels, kernel, stride], ...], all above 0")


ENV_SCHEMAS = {"usv": USVConfig, "gym": GymConfig, "chain": ChainConfig, "atari": AtariConfig}


@dataclass
class RadiusConfig:
    initial: float = 0.0
    unit: float | None = 1.0  # of return; null: 1% of the largest return of random episodes
    midpoint: float | None = None  # in frames; null: a fifth of the run
    sharpness: float | None = None  # per frame; null: 20 over the run's length

    def __post_init__(self) -> None:
        at_least(0, **{"radius.initial": self.initial, "radius.midpoint": self.midpoint})
        positive(**{"radius.sharpness": self.sharpness, "radius.unit": self.unit})


@dataclass
class AgentConfig:
    name: str = MISSING
    head: str = MISSING  # implicit (IQN), fixed (QR-DQN), categorical (C51) or expected (DQN)
    gamma: float = 0.99
    n_step: int = 1
    cut_at_exploration: bool = False  # end an n-step return before a random action
    double: bool = False
    dueling: bool = False
    noisy: bool = False
    munchausen: bool = False
    munchausen_temperature: float = 0.03
    risk: str = "mean"  # for acting and for the next action, in training
    risk_level: float | None = None  # null: 0.5 for cvar, -0.75 for wang, 0.71 for cpw
    kappa: float = 0.0  # the Huber threshold; 0 is the check loss, or DQN's squared error
    radius: RadiusConfig = field(default_factory=RadiusConfig)
    p: float = 2.0  # the Wasserstein order; inf is allowed
    bounded: bool = True
    narrow: bool = False
    value_scaled: bool = False
    sampler: str = "stratified"  # or uniform
    shared_fractions: bool = True  # one draw for a whole batch
    fractions: int = 8  # N
    target_fractions: int = 8  # N'
    acting_fractions: int = 8  # K, in training
    reuse_targets: bool = True  # the targets' own mean picks the next action
    quantiles: int = 32  # QR-DQN's
    atoms: int = 51  # C51's
    support: list[float] | None = None  # C51's lowest and highest atom; null: measured

    def __post_init__(self) -> None:
        one_of(("implicit", "fixed", "categorical", "expected"), head=self.head)
        one_of(("stratified", "uniform"), sampler=self.sampler)
        check_risk(self.risk, self.risk_level, self.head)
        within(0, 1, gamma=self.gamma)
        within(1, 100, n_step=self.n_step)
        at_least(0, kappa=self.kappa)
        positive(munchausen_temperature=self.munchausen_temperature)
        within(1, 1024, fractions=self.fractions, target_fractions=self.target_fractions)
        within(1, 1024, acting_fractions=self.acting_fractions, quantiles=self.quantiles)
        within(2, 1024, atoms=self.atoms)
        if not self.p > 1 or (self.bounded and self.p not in (2, math.inf)):
            raise ValueError(f"p must be 2 or inf, or above 1 with bounded=false, not {self.p}")
        if (self.munchausen or self.radius.initial) and self.head not in ("implicit", "fixed"):
            raise ValueError(f"munchausen and radius need a quantile agent, not {self.name}")
        if self.head == "expected" and self.kappa not in (0, 1):
            raise ValueError(f"DQN's kappa must be 0 (squared error) or 1, not {self.kappa}")
        ends = self.support
        if ends is not None and not (len(ends) == 2 and -math.inf < ends[0] < ends[1] < math.inf):
            raise ValueError(f"support must be [low, high], not {ends}")


@dataclass
class NetworkConfig:
    encoder: list[int] = field(default_factory=list)  # widths before the product with a fraction
    layer_norm: bool = False
    head: list[int] = field(default_factory=list)  # widths after it
    cosines: int = 32
    first_cosine: int = 0
    scale: float | None = 1.0  # of the output; null: measured from random episodes
    init: str = "torch"  # or dopamine, xavier

    def __post_init__(self) -> None:
        for width in (*self.encoder, *self.head, self.cosines):
            within(1, MAX_WIDTH, **{"a network's width": width})
        at_least(0, first_cosine=self.first_cosine)
        positive(scale=self.scale)
        one_of(("torch", "dopamine", "xavier"), init=self.init)


@dataclass
class ReplayConfig:
    capacity: int = MISSING
    batch_size: int = MISSING
    prioritized: bool = False
    alpha: float = 0.5
    beta: float = 0.5
    directory: str | None = None  # keep the replay in temporary files there, not in memory

    def __post_init__(self) -> None:
        within(1, 10**9, capacity=self.capacity)
        within(1, 65_536, batch_size=self.batch_size)
        within(0, 1, alpha=self.alpha, beta=self.beta)


@dataclass
class OptimizerConfig:
    lr: float = MISSING
    eps: float = 1e-8
    decay_from: float = 1.0  # the share of the run after which the rate falls linearly to 1%
    max_grad_norm: float | None = None

    def __post_init__(self) -> None:
        positive(lr=self.lr, eps=self.eps, max_grad_norm=self.max_grad_norm)
        within(0, 1, decay_from=self.decay_from)


@dataclass
class ScheduleConfig:
    """All in frames, so that the number of environments changes none of them."""

    warmup: int = MISSING  # before the first update
    update_every: int = MISSING
    target_every: int = MISSING
    collect: int = MISSING  # between rounds of updates; at least one step of each environment

    def __post_init__(self) -> None:
        at_least(0, warmup=self.warmup)
        at_least(1, update_every=self.update_every, target_every=self.target_every)
        within(1, 2**20, collect=self.collect)


@dataclass
class ExplorationConfig:
    start: float = 1.0
    end: float = 0.05
    share: float = 0.1  # of the run, over which epsilon falls
    frames: int | None = None  # replaces the share, and counts from the end of the warm-up
    longest_hold: int = 1  # the most steps for which a random action is repeated

    def __post_init__(self) -> None:
        within(0, 1, start=self.start, end=self.end, share=self.share)
        at_least(0, frames=self.frames)
        within(1, 10_000, longest_hold=self.longest_hold)


@dataclass
class EvaluationConfig:
    episodes: int | None = None  # null: all of the boat's scenes, or 100
    scenes: str | None = None  # a scene file, in place of Table 1's scenes
    risk: str | None = None  # null: as in training
    risk_level: float | None = None
    fractions: int = 32  # K, in evaluation
    calibration_episodes: int = 100
    validations: int = 10  # how many, evenly spaced; the last is at the end
    validate_from: float = 0.0  # the share of the run that has none
    validation_episodes: int = 20
    weights: str = "best"  # the ones to report: best on validation, or last

    def __post_init__(self) -> None:
        within(
            1, MAX_EPISODES, episodes=self.episodes, validation_episodes=self.validation_episodes
        )
        within(0, MAX_EPISODES, calibration_episodes=self.calibration_episodes)
        within(1, 1024, fractions=self.fractions)
        at_least(0, validations=self.validations)
        within(0, 0.99, validate_from=self.validate_from)
        one_of(("best", "last"), weights=self.weights)


@dataclass
class CheckpointConfig:
    seconds: float = 120.0  # between the checkpoints that a run resumes from
    keep: int = 2

    def __post_init__(self) -> None:
        at_least(0, seconds=self.seconds)
        at_least(1, keep=self.keep)


@dataclass
class TrainConfig:
    """Trains an agent, then evaluates it."""

    name: str = MISSING
    seed: int = 0
    total_frames: int = MISSING  # agent steps, over all environments
    run_dir: str | None = None  # null: a new folder under runs/
    device: str = "cpu"  # or cuda, cuda:N, auto
    threads: int = 1
    ray_workers: int = 0  # collect on a running Ray cluster, with this many workers
    compile: bool | None = None  # null: where the run is long enough for it to pay
    cuda_graphs: bool = False  # replay the compiled update as a CUDA graph; never yet run
    bfloat16: bool = False  # mixed precision, where the device has it
    progress: bool = True
    env: Any = MISSING
    agent: AgentConfig = field(default=MISSING)
    network: NetworkConfig = field(default_factory=NetworkConfig)
    replay: ReplayConfig = field(default=MISSING)
    optimizer: OptimizerConfig = field(default=MISSING)
    schedule: ScheduleConfig = field(default=MISSING)
    exploration: ExplorationConfig = field(default_factory=ExplorationConfig)
    evaluation: EvaluationConfig = field(default_factory=EvaluationConfig)
    checkpoint: CheckpointConfig = field(default_factory=CheckpointConfig)

    def __post_init__(self) -> None:
        within(0, 2**32 - 1, seed=self.seed)
        at_least(1, total_frames=self.total_frames)
        within(1, 1024, threads=self.threads)
        if self.ray_workers < 0 or self.env.num_envs % max(self.ray_workers, 1):
            raise ValueError(f"ray_workers must be 0 or divide env.num_envs, {self.env.num_envs}")
        check_risk(self.evaluation.risk, self.evaluation.risk_level, self.agent.head)
        if self.env.family != "usv":
            if "adaptive" in (self.agent.risk, self.evaluation.risk):
                raise ValueError("risk=adaptive follows the sonar, so it is for the boat alone")
            if self.evaluation.scenes is not None:
                raise ValueError("scenes are for the boat alone")
        if self.replay.capacity < self.frames_per_batch:
            needed = f"one round of collection, {self.frames_per_batch:,} frames"
            raise ValueError(f"replay.capacity must hold at least {needed}")

    @property
    def frames_per_batch(self) -> int:
        return self.env.num_envs * max(self.schedule.collect // self.env.num_envs, 1)


def check_risk(risk: str | None, level: float | None, head: str = "implicit") -> None:
    one_of(RISKS, risk=risk)
    if head == "expected" and risk not in (None, "mean"):
        raise ValueError(f"DQN learns no distribution, so it has no risk={risk}")
    if level is None:
        return
    if risk not in ("cvar", "wang", "cpw"):
        raise ValueError("risk_level needs risk=cvar, wang or cpw")
    if risk == "wang":
        within(-10, 10, risk_level=level)
    else:
        positive(risk_level=level)
        within(0, 1 if risk == "cvar" else 10, risk_level=level)
