"""The schemas of the commands that work on finished or stopped runs."""

from dataclasses import dataclass, field
from typing import Any

from omegaconf import MISSING

from torchrl_rqiqn._checks import at_least, one_of, positive, within
from torchrl_rqiqn.configs.schema import MAX_EPISODES, TrainConfig, check_monotone, check_risk


@dataclass
class ResumeConfig:
    """Continues a stopped run, or trains a finished one on."""

    run_dir: str = MISSING
    total_frames: int | None = None  # null, here and below: the run's own
    device: str | None = None
    compile: bool | None = None


@dataclass
class PolicyConfig:
    run_dir: str = MISSING
    weights: str | None = None  # best or last; null: those that the run reported
    risk: str | None = None  # null: the one that the run reported
    risk_level: float | None = None

    def __post_init__(self) -> None:
        one_of(("best", "last"), weights=self.weights)
        check_risk(self.risk, self.risk_level)
        check_monotone(self.risk, self.risk_level)


@dataclass
class EvaluateConfig(PolicyConfig):
    """Evaluates a run's policy, or the pretrained boat, and prints a table."""

    run_dir: str | None = None  # type: ignore[assignment]  # null: a pretrained boat
    boat: str | None = None  # which: usv_best (null), usv_general or usv_crowded
    env: dict[str, Any] = field(default_factory=dict)  # changes to the task: env.KEY=VALUE
    scenes: str | None = None
    episodes: int | None = None
    calibration_episodes: int | None = None
    device: str = "cpu"  # the policy's; or cuda, cuda:N, auto
    output: str | None = None  # a JSON file for the figures
    figures: str | None = None  # a folder for pictures of paths and calibration
    video: str | None = None  # a GIF of one episode beside its return distribution

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of(("usv_best", "usv_general", "usv_crowded"), boat=self.boat)
        if self.run_dir is not None and self.boat is not None:
            raise ValueError("boat names a pretrained agent, so it takes no run_dir")
        within(1, MAX_EPISODES, episodes=self.episodes)
        within(0, MAX_EPISODES, calibration_episodes=self.calibration_episodes)


@dataclass
class ShiftConfig(PolicyConfig):
    """Changes one parameter of a run's environment and looks for the shift."""

    parameter: str = MISSING
    values: list[float] = MISSING
    episodes: int = 100
    threshold: float | None = None  # on the change of mean spread; null: from baseline episodes
    calibration_episodes: int = 500  # for the monitor
    false_alarm_rate: float = 0.05
    onset: int = 0  # the step of each episode at which the shift begins
    output: str | None = None  # a JSON file for the rows
    figure: str | None = None  # null: beside the output, or in the run's figures/

    def __post_init__(self) -> None:
        super().__post_init__()
        within(2, MAX_EPISODES, episodes=self.episodes)
        within(1, MAX_EPISODES, calibration_episodes=self.calibration_episodes)
        at_least(0, threshold=self.threshold, onset=self.onset)
        positive(false_alarm_rate=self.false_alarm_rate)
        within(0, 0.5, false_alarm_rate=self.false_alarm_rate)
        if not self.values:
            raise ValueError("values must list at least one number")
        for value in self.values:
            within(-1e12, 1e12, values=value)


@dataclass
class LogConfig:
    log: str | None = None  # a CSV file with a row for each step
    observation: list[str] | None = None  # its columns, here and below
    action: list[str] | None = None  # taken on seeing the row's observation
    reward: str | None = None
    episode: str | None = None  # a new one begins wherever this column changes
    decimal_comma: bool = False  # read 1,250 as 1.25, even if no other number shows it


@dataclass
class CalibrateConfig(PolicyConfig, LogConfig):
    """Makes a shift monitor from a log of normal operation, or for a run's policy."""

    run_dir: str | None = None  # type: ignore[assignment]
    output: str = MISSING
    run_length: float | None = None  # the mean number of steps between false alarms
    episodes: int = 500  # here and below: for a run
    false_alarm_rate: float | None = None  # of episodes; null: 0.05
    env: dict[str, Any] = field(default_factory=dict)  # changes to the task: env.KEY=VALUE

    def __post_init__(self) -> None:
        super().__post_init__()
        within(1, MAX_EPISODES, episodes=self.episodes)
        within(1e-6, 0.5, false_alarm_rate=self.false_alarm_rate)
        at_least(10, run_length=self.run_length)
        if (self.log is None) == (self.run_dir is None):
            raise ValueError("give either log=FILE.csv or run_dir=RUN")
        if self.log is None:
            return
        for key in ("observation", "action", "run_length"):
            if getattr(self, key) is None:
                raise ValueError(f"{key} is required with a log: add {key}=...")
        if self.false_alarm_rate is not None:
            raise ValueError("a log is calibrated by run_length, not by false_alarm_rate")


@dataclass
class WatchConfig(LogConfig):
    """Runs a shift monitor over a log, and writes its alarms."""

    log: str = MISSING
    monitor: str = MISSING  # it knows its own log's columns
    output: str = MISSING  # a CSV file with a row for each of the log's
    figure: str | None = None  # null: beside the output


@dataclass
class RecordConfig(PolicyConfig):
    """Plays a run's policy, and stores the episodes as a Minari dataset."""

    dataset: str = MISSING  # a new id, such as boat/noisy-v0
    episodes: int = 100
    epsilon: float = 0.0  # the chance of a random action
    seed: int = 0
    env: dict[str, Any] = field(default_factory=dict)  # changes to the task: env.KEY=VALUE

    def __post_init__(self) -> None:
        super().__post_init__()
        within(1, MAX_EPISODES, episodes=self.episodes)
        within(0, 1, epsilon=self.epsilon)
        within(0, 2**32 - 1, seed=self.seed)


@dataclass
class ReportConfig:
    """Compares runs across seeds."""

    runs: list[str] = MISSING  # run folders, folders that hold them, or patterns
    output: str | None = None  # a folder for report.md and curves.png; null: a new one
    baseline: str | None = None  # a CSV of Atari learning curves to draw under the runs'


@dataclass
class ExportConfig(PolicyConfig):
    """Writes a run's policy, a shift monitor, or both as an ONNX file."""

    run_dir: str | None = None  # type: ignore[assignment]
    monitor: str | None = None  # a file from 'rqiqn calibrate'
    signals: list[str] | None = None  # of the monitor's; null: all
    output: str = MISSING

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.run_dir is None and self.monitor is None:
            raise ValueError("run_dir is required: add run_dir=..., or monitor=... for one alone")


COMMANDS = {
    "train": TrainConfig,
    "resume": ResumeConfig,
    "evaluate": EvaluateConfig,
    "shift": ShiftConfig,
    "calibrate": CalibrateConfig,
    "watch": WatchConfig,
    "record": RecordConfig,
    "report": ReportConfig,
    "export": ExportConfig,
}
