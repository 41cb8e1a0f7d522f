"""A run's schema, but for its agent and task. It checks every value and imports nothing heavy."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from omegaconf import MISSING

from torchrl_rqiqn._checks import LOWEST_CPW, at_least, has_target, one_of, positive, within

if TYPE_CHECKING:
    from torchrl_rqiqn.agents.base import Agent
    from torchrl_rqiqn.criteria.mean import Settings as Objective
    from torchrl_rqiqn.tasks.base import TaskSettings
else:  # parse() puts in the chosen families' own classes
    Agent = Objective = TaskSettings = Any

RISKS = ("mean", "cvar", "adaptive", "wang", "cpw")
MAX_EPISODES = 100_000
MAX_WIDTH = 8192


@dataclass
class NetworkConfig:
    # Widths before the product with a fraction. The first may be a module of the user's own.
    encoder: list[Any] = field(default_factory=list)
    layer_norm: bool = False
    head: list[int] = field(default_factory=list)  # widths after it
    cosines: int = 32
    first_cosine: int = 0
    scale: float | None = 1.0  # of the output; null: measured from random episodes
    init: str = "torch"  # or dopamine, xavier

    def __post_init__(self) -> None:
        if self.module is not None:
            has_target("a module in network.encoder", self.module)
        for width in (*self.widths, *self.head, self.cosines):
            if not isinstance(width, int):
                raise ValueError(f"a network's width must be a whole number, not {width!r}")
            within(1, MAX_WIDTH, **{"a network's width": width})
        at_least(0, first_cosine=self.first_cosine)
        positive(scale=self.scale)
        one_of(("torch", "dopamine", "xavier"), init=self.init)

    @property
    def module(self) -> dict[str, Any] | None:
        return self.encoder[0] if self.encoder and isinstance(self.encoder[0], dict) else None

    @property
    def widths(self) -> list[int]:
        return self.encoder[self.module is not None :]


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
    weight_decay: float = 0.0  # as in AdamW

    def __post_init__(self) -> None:
        positive(lr=self.lr, eps=self.eps, max_grad_norm=self.max_grad_norm)
        within(0, 1, decay_from=self.decay_from)
        at_least(0, weight_decay=self.weight_decay)


@dataclass
class ScheduleConfig:
    """All in frames, so that the number of environments changes none of them."""

    warmup: int = MISSING  # before the first update
    update_every: int = MISSING
    target_every: int = MISSING
    collect: int = MISSING  # between rounds of updates; at least one step of each environment
    target_share: float = 1.0  # of the way to the network that the target moves; 1 is a copy

    def __post_init__(self) -> None:
        at_least(0, warmup=self.warmup)
        at_least(1, update_every=self.update_every, target_every=self.target_every)
        within(1, 2**20, collect=self.collect)
        within(1e-6, 1, target_share=self.target_share)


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
    init_from: str | None = None  # a run whose weights and measured scales this one starts from
    dataset: str | None = None  # a Minari id, for experiment=offline
    device: str = "cpu"  # or cuda, cuda:N, auto
    threads: int = 1
    ray_workers: int = 0  # collect on a running Ray cluster, with this many workers
    compile: bool | None = None  # null: where the run is long enough for it to pay
    cuda_graphs: bool = False  # replay the compiled update as a CUDA graph; never yet run
    bfloat16: bool = False  # mixed precision, where the device has it
    progress: bool = True
    env: TaskSettings = MISSING
    agent: Agent = MISSING
    objective: Objective = MISSING
    network: NetworkConfig = field(default_factory=NetworkConfig)
    replay: ReplayConfig = field(default=MISSING)
    optimizer: OptimizerConfig = field(default=MISSING)
    schedule: ScheduleConfig = field(default=MISSING)
    exploration: ExplorationConfig = field(default_factory=ExplorationConfig)
    evaluation: EvaluationConfig = field(default_factory=EvaluationConfig)
    checkpoint: CheckpointConfig = field(default_factory=CheckpointConfig)
    # A run writes these: the keys that it filled in, and which of env and encoder Python gave it.
    measured: list[str] = field(default_factory=list)
    from_python: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        within(0, 2**32 - 1, seed=self.seed)
        at_least(1, total_frames=self.total_frames)
        within(1, 1024, threads=self.threads)
        if self.ray_workers < 0 or self.env.num_envs % max(self.ray_workers, 1):
            raise ValueError(f"ray_workers must be 0 or divide env.num_envs, {self.env.num_envs}")
        if self.dataset is not None and not self.env.reads_dataset:
            raise ValueError("dataset needs experiment=offline")
        self.agent.check(self)
        self.env.check(self)
        self.objective.check(self)
        held = self.env.num_envs * (self.agent.sequence_length - 1)
        if self.replay.capacity < self.frames_per_batch + held:
            needed = f"one round of collection, {self.frames_per_batch + held:,} frames"
            raise ValueError(f"replay.capacity must hold at least {needed}")

    @property
    def frames_per_batch(self) -> int:
        return self.env.num_envs * max(self.schedule.collect // self.env.num_envs, 1)

    def check_trainable(self) -> None:
        """What is asked of a new run, and not of a stored one that is only opened."""
        for own in (self.agent, self.evaluation):
            check_monotone(own.risk, own.risk_level)
        held_back = self.env.num_envs * (self.agent.n_step + self.agent.sequence_length - 2)
        first_update = max(self.schedule.warmup + self.schedule.update_every, held_back + 1)
        if self.total_frames < first_update:
            raise ValueError(
                f"total_frames={self.total_frames:,} ends before the first update, at frame "
                f"{first_update:,}: raise it, or lower schedule.warmup or env.num_envs"
            )


def check_monotone(risk: str | None, level: float | None) -> None:
    if risk == "cpw":
        at_least(LOWEST_CPW, **{"CPW's risk_level": level})


def check_risk(risk: str | None, level: float | None) -> None:
    one_of(RISKS, risk=risk)
    if level is None:
        return
    if risk not in ("cvar", "wang", "cpw"):
        raise ValueError("risk_level needs risk=cvar, wang or cpw")
    if risk == "wang":
        within(-10, 10, risk_level=level)
    else:
        positive(risk_level=level)
        within(0, 1 if risk == "cvar" else 10, risk_level=level)
