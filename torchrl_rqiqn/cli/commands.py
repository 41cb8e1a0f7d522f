"""Each command: a checked config in, a library call, and what is printed."""

import json
import re
import sys
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode

from torchrl_rqiqn._files import write_atomically
from torchrl_rqiqn._text import printable
from torchrl_rqiqn.configs.commands import (
    CalibrateConfig,
    EvaluateConfig,
    ExportConfig,
    LogConfig,
    PolicyConfig,
    RecordConfig,
    ReportConfig,
    ResumeConfig,
    ShiftConfig,
    WatchConfig,
)
from torchrl_rqiqn.configs.schema import TrainConfig
from torchrl_rqiqn.reports.tables import (
    alarms_table,
    number,
    results_table,
    shift_tables,
)
from torchrl_rqiqn.runs.folder import INPUTS, RunFolder

from .imports import import_quickly


def train(config: TrainConfig) -> None:
    hydra = HydraConfig.get()
    if hydra.mode == RunMode.MULTIRUN:
        parent = config.run_dir or hydra.sweep.dir
        name = f"{hydra.job.num}-{config.agent.name}-seed{config.seed}"
        config = replace(config, run_dir=str(Path(parent, name)))
    # Both are checked again later, but here they answer before torch loads.
    config.check_trainable()
    if config.run_dir is not None:
        RunFolder(config.run_dir).check_unused()
    api = import_quickly("training.api")

    folders = [f"file://{one.path}" for one in hydra.runtime.config_sources if one.schema == "file"]
    words = [*hydra.overrides.task, f"hydra.searchpath={folders}"]
    config = replace(api.for_its_actions(config, words), run_dir=config.run_dir)
    _print_run(lambda: api.train(config))


def resume(config: ResumeConfig) -> None:
    api = import_quickly("training.api")

    _print_run(lambda: api.resume(**vars(config)))


def _print_run(work: Callable[[], dict[str, Any]]) -> None:
    from torchrl_rqiqn.training.loop import Stopped

    try:
        summary = work()
    except Stopped as stopped:
        print(stopped, file=sys.stderr)
        sys.exit(130)
    print(results_table(summary["evaluation"]))
    variant = ", ".join(map(str, summary.get("variant", ())))
    agent = f"{summary.get('agent')}{f' ({variant})' * bool(variant)}"
    work_done = f"{summary['frames']:,} frames in {summary['seconds']:.0f} s"
    print(printable(f"{agent}: {work_done}, saved in {summary['run_dir']}"))


def evaluate(config: EvaluateConfig) -> None:
    output, video = _output(config.output, ".json"), _output(config.video, ".gif")
    for scenes in filter(None, (config.scenes, config.env.get("scenes"))):
        if output == Path(scenes).expanduser().resolve():
            raise FileExistsError(f"{output} is the scene file: choose another output")
    import_quickly("runs.loading")
    from torchrl_rqiqn._devices import pick_device
    from torchrl_rqiqn.evaluation.metrics import evaluate_actor
    from torchrl_rqiqn.reports import pictures
    from torchrl_rqiqn.runs.loading import isolated, pretrained_boat

    if config.run_dir is None:
        folder = pretrained_boat(config.boat) if config.boat else pretrained_boat()
        print(
            f"No run_dir was given, so this is the pretrained boat {folder.name}.", file=sys.stderr
        )
        config = replace(config, run_dir=str(folder), boat=None)
    task, actor = _load(
        config,
        env=config.env,
        scenes=config.scenes and str(Path(config.scenes).expanduser()),
        episodes=config.episodes,
        calibration_episodes=config.calibration_episodes,
    )
    task.device = pick_device(config.device)
    with isolated(task.config):
        if video is not None:  # first, so that a task that cannot be drawn is refused at once
            pictures.save_video(task, actor, video)
        results = evaluate_actor(task, actor)
        print(results_table(results))
        _write_json(results, output)
        if config.figures is not None:
            files = pictures.draw_figures(
                task, actor, results, Path(config.figures).expanduser(), tradeoff=True
            )
            print(printable(f"Pictures: {', '.join(map(str, files.values())) or 'none'}"))


def shift(config: ShiftConfig) -> None:
    output, figure = _output(config.output, ".json"), _output(config.figure, ".png")
    if figure is None:
        name = f"shift-{re.sub(r'[^A-Za-z0-9_]', '_', config.parameter)}.png"
        figure = output.with_suffix(".png") if output else RunFolder(config.run_dir).figures / name
    import_quickly("runs.loading")
    from torchrl_rqiqn.evaluation.shift import run_study
    from torchrl_rqiqn.reports.figures import plot_spread
    from torchrl_rqiqn.reports.files import save_figure
    from torchrl_rqiqn.runs.loading import isolated

    task, actor = _load(config, episodes=config.episodes)
    with isolated(task.config):
        findings = run_study(task, actor, config)
    print(shift_tables(config.parameter, findings.baseline, findings.rows))
    alarms = number("alarm_rate", findings.baseline["alarm_rate"])
    print(
        f"\nThe verdict is the poster's, on the spread alone: DIFFERENT is a change above "
        f"{findings.threshold:#.4g}.\nThe monitor also watches the dynamics. Its alarms with no "
        f"shift: {alarms}."
    )
    _write_json(findings.rows, output)
    figure = save_figure(plot_spread(findings.curves), figure, config.figure is not None)
    print(printable(f"Spread over time: {figure}"))


def calibrate(config: CalibrateConfig) -> None:
    output = _output(config.output, ".pt")
    assert output is not None
    import_quickly("monitor")
    from torchrl_rqiqn.monitor import ShiftMonitor, calibrate_on_log

    if output.exists():
        try:
            ShiftMonitor.load(output)
        except ValueError:
            raise FileExistsError(f"{config.output} is no monitor: choose another name") from None
    if config.log is not None:
        assert config.run_length is not None
        log = _log(config, {})
        monitor = calibrate_on_log(log, config.run_length)
        promise = f"False alarms are {monitor.run_length:,.0f} steps apart or more on average."
    else:
        from torchrl_rqiqn.evaluation.shift import calibrated_monitor
        from torchrl_rqiqn.runs.loading import isolated

        task, actor = _load(config, env=config.env)
        rate = config.false_alarm_rate or 0.05
        with isolated(task.config):
            monitor = calibrated_monitor(task, actor, config.episodes, rate, config.run_length)
        promise = (
            f"At most {100 * rate:g}% of normal episodes raise an alarm within {monitor.horizon:,} "
            f"steps. After that, false alarms are {monitor.run_length:,.0f} steps apart or more on "
            "average."
        )
    monitor.save(output)
    print(printable(f"Saved {config.output}, with the signals {', '.join(monitor.names)}."))
    print(promise)


def watch(config: WatchConfig) -> None:
    output, figure = _output(config.output, ".csv"), _output(config.figure, ".png")
    assert output is not None
    import_quickly("monitor")
    from torchrl_rqiqn.monitor import ShiftMonitor, write_alarms
    from torchrl_rqiqn.reports.figures import plot_scores
    from torchrl_rqiqn.reports.files import save_figure

    monitor = ShiftMonitor.load(Path(config.monitor).expanduser())
    found = write_alarms(monitor, _log(config, monitor.detector.log_columns or {}), output)
    if unused := [name for name in monitor.names if name not in found.signals]:
        print(f"The log lacks what these signals read: {', '.join(unused)}.")
    print(f"{found.alarms:,} alarms in {found.rows:,} rows.", end=" ")
    if monitor.horizon:
        print(f"Normal episodes have one with a chance of {100 * monitor.false_alarm_rate:g}%.")
    else:
        print(f"By chance there would be up to about {found.rows / monitor.run_length:,.1f}.")
    if found.alarms:
        print(f"\n{alarms_table(found.causes)}\n")
    picture = plot_scores(*found.envelope.points(), found.signals)
    figure = save_figure(picture, figure or output.with_suffix(".png"), figure is not None)
    print(printable(f"Saved {config.output}. Scores over time: {figure}"))


def _log(config: LogConfig, known: dict[str, Any]) -> Any:
    """The log, with the columns that ``config`` names in place of the ``known`` ones."""
    from torchrl_rqiqn.monitor import CsvLog, LogColumns

    given = {key: getattr(config, key) for key in ("observation", "action", "reward", "episode")}
    names = known | {key: value for key, value in given.items() if value is not None}
    if not names.keys() >= {"observation", "action"}:
        raise ValueError("this monitor knows no columns: add observation=[...] action=[...]")
    return CsvLog(Path(str(config.log)).expanduser(), LogColumns(**names), config.decimal_comma)


def record(config: RecordConfig) -> None:
    import_quickly("runs.loading")
    from torchrl_rqiqn.evaluation import recording
    from torchrl_rqiqn.runs.loading import isolated

    task, actor = _load(config, env=config.env)
    with isolated(task.config):
        options = config.episodes, config.epsilon, config.seed
        stored = recording.record(task, actor, config.dataset, *options)
    size = f"{stored.total_episodes:,} episodes and {stored.total_steps:,} steps"
    print(printable(f"Saved {config.dataset}, with {size}, in {stored.storage.data_path.parent}"))


def report(config: ReportConfig) -> None:
    import_quickly("reports.report")
    from torchrl_rqiqn.reports.report import write_report

    output = Path(config.output or f"runs/report-{datetime.now():%Y%m%d-%H%M%S}").expanduser()
    baseline = None if config.baseline is None else Path(config.baseline).expanduser()
    print(write_report(config.runs, output, baseline))


def export(config: ExportConfig) -> None:
    output = _output(config.output, ".onnx")
    assert output is not None
    import_quickly("deploy")
    from torchrl_rqiqn import deploy
    from torchrl_rqiqn.monitor import ShiftMonitor

    monitor = None
    if config.monitor is not None:
        monitor = ShiftMonitor.load(Path(config.monitor).expanduser())
        monitor = monitor if config.signals is None else monitor.only(*config.signals)
    if config.run_dir is None and monitor is not None:
        policy: Any = deploy.export_monitor(monitor, output)
    else:
        task, actor = _load(config)
        policy = deploy.export(actor, output, task, monitor)
    inputs, outputs = ", ".join(policy.inputs), ", ".join(policy.outputs)
    print(printable(f"Saved {config.output}. Inputs: {inputs}. Outputs: {outputs}."))
    if "risk_level" in policy.inputs:
        print(f"risk_level={policy.level:g} acts as 'rqiqn evaluate' does.")


def _load(config: PolicyConfig, **settings: Any) -> Any:
    from torchrl_rqiqn.runs.loading import load_run

    settings |= {"weights": config.weights, "risk": config.risk, "risk_level": config.risk_level}
    return load_run(config.run_dir, **settings)


def _output(name: str | None, suffix: str) -> Path | None:
    """Checks an output before the work, so that a slip costs neither time nor a run's file."""
    if name is None:
        return None
    path = Path(name).expanduser().resolve()
    if path.is_dir() or path.suffix.lower() != suffix:
        raise ValueError(f"{name} must be a file name that ends in {suffix}")
    run = RunFolder(path.parent)
    if path.name.lower() in (run.summary_file.name, *INPUTS.values()) and run.config_file.exists():
        raise FileExistsError(f"{name} belongs to the run: choose another name")
    if not (existing := next(folder for folder in path.parents if folder.exists())).is_dir():
        raise NotADirectoryError(f"cannot write {name}: {existing} is not a folder")
    return path


def _write_json(contents: Any, output: Path | None) -> None:
    if output is not None:
        with write_atomically(output) as file:
            file.write(json.dumps(contents, indent=2).encode())
