"""Each command: a checked config in, a library call, and what is printed."""

import json
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode

from torchrl_rqiqn._files import write_atomically
from torchrl_rqiqn.configs.commands import (
    EvaluateConfig,
    PolicyConfig,
    ResumeConfig,
)
from torchrl_rqiqn.configs.schema import TrainConfig
from torchrl_rqiqn.reports.tables import results_table
from torchrl_rqiqn.training.folder import RunFolder


def train(config: TrainConfig) -> None:
    hydra = HydraConfig.get()
    if hydra.mode == RunMode.MULTIRUN:
        parent = config.run_dir or hydra.sweep.dir
        name = f"{hydra.job.num}-{config.agent.name}-seed{config.seed}"
        config = replace(config, run_dir=str(Path(parent, name)))
    if config.run_dir is not None:
        RunFolder(config.run_dir).check_unused()  # again later, but this answers before torch loads
    from torchrl_rqiqn.training import api

    _print_run(lambda: api.train(config))


def resume(config: ResumeConfig) -> None:
    from torchrl_rqiqn.training import api

    _print_run(lambda: api.resume(config.run_dir, config.device))


def _print_run(work: Callable[[], dict[str, Any]]) -> None:
    from torchrl_rqiqn.training.loop import Stopped

    try:
        summary = work()
    except Stopped as stopped:
        print(stopped, file=sys.stderr)
        sys.exit(130)
    print(results_table(summary["evaluation"]))
    print(f"{summary['frames']:,} frames in {summary['seconds']:.0f} s, saved in {summary['run_dir']}")


def evaluate(config: EvaluateConfig) -> None:
    _check_outputs(config.run_dir, config.output, config.video, config.figures)
    from torchrl_rqiqn.training import api
    from torchrl_rqiqn.training.evaluation import evaluate_actor
    from torchrl_rqiqn.training.pictures import draw_figures

    task, actor = api.load_run(
        config.run_dir,
        **_policy_settings(config),
        scenes=config.scenes and str(Path(config.scenes).expanduser()),
        episodes=config.episodes,
        calibration_episodes=config.calibration_episodes,
    )
    with api.isolated(task.config):
        results = evaluate_actor(task, actor)
        print(results_table(results))
        _write_json(results, config.output)
        if config.figures is not None:
            draw_figures(task, actor, results, Path(config.figures).expanduser())


def _policy_settings(config: PolicyConfig) -> dict[str, Any]:
    return {"weights": config.weights, "risk": config.risk, "risk_level": config.risk_level}


def _check_outputs(run_dir: str, *outputs: str | None) -> None:
    pass


def _write_json(contents: Any, output: str | None) -> None:
    if output is not None:
        with write_atomically(Path(output).expanduser()) as file:
            file.write(json.dumps(contents, indent=2).encode())
