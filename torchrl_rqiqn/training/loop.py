"""The training loop, for every agent and task."""

import copy
import math
import shlex
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from tensordict.nn import TensorDictModuleBase
from torchrl.checkpoint import StopOnSignal
from tqdm import tqdm

from torchrl_rqiqn._devices import pick_device
from torchrl_rqiqn._seeding import host_random_state, seed_everything, set_host_random_state
from torchrl_rqiqn.evaluation.metrics import evaluate_actor
from torchrl_rqiqn.reports.pictures import draw_figures
from torchrl_rqiqn.reports.tables import numbers_of
from torchrl_rqiqn.runs.folder import RunFolder
from torchrl_rqiqn.runs.loading import load_weights
from torchrl_rqiqn.tasks import Task

from .experience import make_experience
from .learner import Learner
from .logs import EpisodeStatistics, TensorBoardLogger
from .setup import check_fits, should_compile

_LOGGED_POINTS = 100
Callback = Callable[[int, dict[str, float]], bool | None]
Weights = dict[str, torch.Tensor]


class Stopped(Exception):
    """A signal stopped the run, which was saved first."""


class Run:
    """One run, as a context. Building it writes nothing; :meth:`complete` does the work."""

    def __init__(self, task: Task, folder: RunFolder, callbacks: Sequence[Callback] = ()) -> None:
        self.started, config = time.perf_counter(), task.config
        self.config, self.task, self.folder, self.callbacks = config, task, folder, callbacks
        self.device = task.device = pick_device(config.device)
        check_fits(config, task, self.device)
        # Evaluation has its own copy, so it touches nothing that training uses.
        self.evaluation_actor = config.objective.actor(task, evaluation=True).eval()
        seed_everything(task.run_seed())
        self.actor = config.objective.actor(task)
        task.fit_encoder(self.actor)
        self.actor.to(self.device)
        compiled = should_compile(task, self.device)
        self.learner = Learner(config, task, self.actor, self.device, compiled)
        self.statistics = EpisodeStatistics(config.env.num_envs, task.outcomes)
        self.experience = make_experience(task, self.learner, self.statistics, compiled)
        self.frames, self.earlier_seconds, self._ends_early = 0, 0.0, False
        self.best: dict[str, Any] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.experience.close()

    @property
    def seconds(self) -> float:
        return self.earlier_seconds + time.perf_counter() - self.started

    def complete(self) -> dict[str, Any]:
        """Trains to the end, evaluates, and returns the summary."""
        self.logger = TensorBoardLogger(self.folder.events, self.config, self.frames)
        with self.logger.writer:
            self._train()
            self.experience.close()  # its environments make room for evaluation's
            # Evaluating changes nothing that is saved, so here a signal need not wait its turn.
            with StopOnSignal(on_request=self._stop):
                return self._finish()

    def _train(self) -> None:
        config, total = self.config, self.config.total_frames
        bar = tqdm(
            total=total,
            initial=self.frames,
            unit=" frames",
            unit_scale=True,
            disable=not config.progress,
            mininterval=0.2 if sys.stderr.isatty() else 10,
        )
        log_every = min(math.ceil(total / _LOGGED_POINTS), self.task.log_every)
        saved_at, self._logged = time.monotonic(), (self.frames, self.seconds)
        with bar, StopOnSignal() as stop:
            while self.frames < total and not self._ends_early:
                before, metrics = self.frames, dict[str, float]()
                self.frames += self.experience.gather(before)
                self._learn()
                bar.update(self.frames - before)
                if self.frames // log_every > before // log_every or self.frames == total:
                    metrics |= self._log(bar)
                if self._validations_by(self.frames) > self._validations_by(before):
                    metrics |= self._validate()
                if metrics:
                    self._call_back(metrics)
                if stop.requested:
                    self._stop(stop.signal_name)
                if time.monotonic() - saved_at >= config.checkpoint.seconds:
                    self._checkpoint()
                    saved_at = time.monotonic()

    def _call_back(self, metrics: dict[str, float]) -> None:
        try:
            answers = [callback(self.frames, dict(metrics)) for callback in self.callbacks]
        except Exception:
            self._checkpoint()
            raise
        self._ends_early = any(answers)
        validated = any(tag.startswith("validation/") for tag in metrics)
        if self._ends_early and self.config.evaluation.validations and not validated:
            self._validate()

    def _stop(self, signal_name: str) -> None:
        self._checkpoint()
        command = f"rqiqn resume {shlex.quote(f'run_dir={self.folder.path}')}"
        raise Stopped(f"{signal_name} stopped the run at {self.frames:,} frames. Next: {command}")

    def _learn(self) -> None:
        if losses := self.learner.learn(self.frames):
            total = float(torch.stack(losses).sum())
            if not math.isfinite(total):
                self._diverged("the loss is")
            self.statistics.add_losses(total, len(losses))

    def _diverged(self, subject: str) -> None:
        raise FloatingPointError(
            f"stopped at {self.frames:,} frames: {subject} not finite (try a lower optimizer.lr); "
            "earlier checkpoints are kept"
        )

    def _log(self, bar: tqdm) -> dict[str, float]:
        values, (frames, seconds) = self.statistics.pop(), self._logged
        self._logged = (self.frames, self.seconds)
        values["speed/frames_per_second"] = (self.frames - frames) / (self.seconds - seconds)
        values |= self.experience.figures()
        refreshed = self.config.objective.refresh(self.task, self.actor)
        values |= {f"train/{name}": value for name, value in refreshed.items()}
        if (score := values.get(f"episodes/{self.config.env.score}")) is not None:
            bar.set_postfix({self.config.env.score: f"{score:.3g}"}, refresh=False)
        return self.logger.scalars(values, self.frames)

    def _validations_by(self, frames: int) -> int:
        settings = self.config.evaluation
        remaining = (1 - frames / self.config.total_frames) / (1 - settings.validate_from)
        return max(settings.validations - math.ceil(remaining * settings.validations), 0)

    def _weights(self) -> Weights:
        weights = {name: value.cpu().clone() for name, value in self.actor.state_dict().items()}
        if not all(value.isfinite().all() for value in weights.values()):
            self._diverged("the weights are")
        return weights

    def _evaluated(self, weights: Weights) -> TensorDictModuleBase:
        self.evaluation_actor.load_state_dict(weights)
        return self.evaluation_actor

    def _validate(self) -> dict[str, float]:
        results = self._keep_if_best(self._weights(), self.frames)
        self.actor.load_state_dict(self.evaluation_actor.state_dict())  # validation may tune it
        return self.logger.scalars(numbers_of(results), self.frames, "validation/")

    def _keep_if_best(self, weights: Weights, frames: int) -> dict[str, Any]:
        results, score = self.config.objective.validate(self.task, self._evaluated(weights))
        if self.best is None or score >= self.best["score"]:
            weights = copy.deepcopy(dict(self.evaluation_actor.state_dict()))
            self.best = {"score": score, "frames": frames, "actor": weights}
            self.folder.save_weights("best", weights, frames)
        return results

    def _finish(self) -> dict[str, Any]:
        reported: dict[str, Any] = {"actor": self._weights(), "frames": self.frames}
        self.folder.save_weights("last", reported["actor"], self.frames)
        if self.config.evaluation.weights == "best" and self.best is not None:
            reported = self.best
        actor = self.config.objective.loaded(self.task, self._evaluated(reported["actor"]))
        results = evaluate_actor(self.task, actor)
        self.logger.scalars(numbers_of(results), self.frames, "evaluation/")
        for name, file in draw_figures(self.task, actor, results, self.folder.figures).items():
            self.logger.picture(name, file, self.frames)
        self.logger.writer.flush()
        summary = {
            "experiment": self.config.name,
            "agent": self.config.agent.name,
            "variant": self.config.agent.variant(self.config),
            "seed": self.config.seed,
            "frames": self.frames,
            "updates": self.learner.updates,
            "seconds": self.seconds,
            "weights_from_frame": reported["frames"],
            "settled": {name: float(value) for name, value in self._settled().items()},
            "evaluation": results,
        }
        self.folder.write_summary(summary)
        self.folder.drop_states()
        return summary

    def _settled(self) -> Weights:
        return self.config.agent.settled(self.learner.loss)

    def _checkpoint(self) -> None:
        self.logger.writer.flush()
        self.save()

    def save(self) -> None:
        """Saves everything that :meth:`restore` needs."""
        weights, on_gpu = self._weights(), self.device.type == "cuda"
        state = {
            "frames": self.frames,
            "seconds": self.seconds,
            "best": self.best,
            "learner": self.learner.state_dict(),
            **self.experience.state_dict(),
            "statistics": self.statistics.state_dict(),
            "random": torch.get_rng_state(),
            "host_random": host_random_state(),
            "cuda_random": torch.cuda.get_rng_state(self.device) if on_gpu else None,
        }
        self.folder.save_state(state, self.frames, self.config.checkpoint.keep)
        self.folder.save_weights("last", weights, self.frames)

    def restore(self, state: dict[str, Any]) -> None:
        self.frames, self.earlier_seconds = state["frames"], state["seconds"]
        self.best = state["best"]
        self.learner.load_state_dict(state["learner"])
        self.statistics.load_state_dict(state["statistics"])
        self.experience.load_state_dict(state)
        if self.best is not None:
            # The file may be from a validation that came after this state and is now undone.
            self.folder.save_weights("best", self.best["actor"], self.best["frames"])
        torch.set_rng_state(state["random"])
        if state["host_random"] is not None:
            set_host_random_state(state["host_random"])
        if self.device.type == "cuda" and state["cuda_random"] is not None:
            torch.cuda.set_rng_state(state["cuda_random"], self.device)

    def start_from(self, source: RunFolder, name: str | None = None) -> None:
        """Takes over a run's weights: those of that name, or those that it reported."""
        weights = source.load_weights(name or source.reported_weights(source.read_config()))
        misfit = f"the weights in {source.path} do not fit this agent, network and task"
        load_weights(self.actor, weights["actor"], misfit)
        self.learner.target_copier.step()

    def continue_finished(self, summary: dict[str, Any]) -> None:
        """Goes on from the last weights, with a new replay. The best so far stay in the running."""
        self.start_from(self.folder, "last")
        self.frames, self.earlier_seconds = summary["frames"], summary["seconds"]
        self.learner.refill(self.frames, summary["updates"])
        for name, value in self._settled().items():
            value.fill_(summary.get("settled", {}).get(name, float(value)))
        self.folder.keep_as_earlier(self.frames)
        if self.config.evaluation.validations:
            best = self.folder.load_weights("best")
            self._keep_if_best(best["actor"], best["frames"])
        self.save()
