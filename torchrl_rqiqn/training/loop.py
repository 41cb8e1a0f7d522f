"""The training loop, for every agent and task."""

import math
import shlex
import sys
import time
from typing import Any

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase, TensorDictSequential
from torchrl.checkpoint import StopOnSignal
from tqdm import tqdm

from torchrl_rqiqn.functional import quantile_spread
from torchrl_rqiqn.modules import CompiledPolicy, GridFractions, QuantileActor
from torchrl_rqiqn.objectives import RQIQNLoss
from torchrl_rqiqn.tasks import Split, Task
from torchrl_rqiqn.tasks.episodes import derive_seed, own_randomness

from .agents import build_actor, build_explorer, network_of
from .collection import ClusterCollector, LocalCollector
from .compiling import compile_environment, should_compile
from .evaluation import evaluate_actor, measure
from .folder import RunFolder
from .learner import Learner
from .logs import Board, Tally
from .pictures import draw_figures
from .setup import check_fits, pick_device

_LOGGED_POINTS = 100


class Stopped(Exception):
    """A signal stopped the run, which was saved first."""


class Run:
    """One training run. Building it writes nothing; :meth:`complete` does the work."""

    def __init__(self, task: Task, folder: RunFolder) -> None:
        self.started = time.perf_counter()
        config = task.config
        self.config, self.task, self.folder = config, task, folder
        self.device = pick_device(config.device)
        check_fits(config, task)
        # Evaluation has its own copy on the CPU, so it touches nothing that training uses.
        self.judged = build_actor(config, task, evaluation=True).eval()
        torch.manual_seed(derive_seed(config.seed))
        self.actor = build_actor(config, task)
        task.fit_encoder(network_of(self.actor).encoder)
        self.actor.to(self.device)
        compiled = should_compile(config, self.device.type == "cpu")
        self.learner = Learner(config, task, self.actor, self.device, compiled)
        self.explorer = build_explorer(config, task)
        kept = self.explorer.out_keys
        policy = TensorDictSequential(self.actor, self.explorer, selected_out_keys=kept)
        self.collector = self._make_collector(policy.to(self.device), compiled)
        self.tally = Tally(config.env.num_envs, task.outcomes)
        self.frames, self.earlier_seconds = 0, 0.0
        self.best: dict[str, Any] | None = None

    def _make_collector(
        self, policy: TensorDictModuleBase, compiled: bool
    ) -> LocalCollector | ClusterCollector:
        task, count = self.task, self.config.env.num_envs
        if self.config.ray_workers:
            return ClusterCollector(task, policy)
        env = task.env(Split.TRAINING, range(count), self.device)
        if compiled:
            compile_environment(env)
            policy = CompiledPolicy(policy)
        return LocalCollector(env, policy, self.config.frames_per_batch)

    @property
    def seconds(self) -> float:
        return self.earlier_seconds + time.perf_counter() - self.started

    def complete(self) -> dict[str, Any]:
        """Trains to the end, evaluates, and returns the summary."""
        self.board = Board(self.folder.events, self.config, self.frames)
        try:
            self._train()
            # Evaluating changes nothing that is saved, so here a signal need not wait its turn.
            with StopOnSignal(on_request=self._stop):
                return self._finish()
        finally:
            self.board.writer.close()
            self.collector.shutdown()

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
            batches = iter(self.collector)
            while self.frames < total:
                before = self.frames
                delay = 0 if config.exploration.frames is None else config.schedule.warmup
                self.explorer.set_frames(before - delay)
                batch = next(batches)
                self._learn_from(batch)
                bar.update(self.frames - before)
                if self.frames // log_every > before // log_every or self.frames == total:
                    self._log(batch, bar)
                if self._validations_by(self.frames) > self._validations_by(before):
                    self._validate()
                if stop.requested:
                    self._stop(stop.signal_name)
                if time.monotonic() - saved_at >= config.checkpoint.seconds:
                    self.save()
                    saved_at = time.monotonic()

    def _stop(self, signal_name: str) -> None:
        self.save()
        command = f"rqiqn resume {shlex.quote(f'run_dir={self.folder.path}')}"
        raise Stopped(f"{signal_name} stopped the run at {self.frames:,} frames. Next: {command}")

    def _learn_from(self, batch: TensorDictBase) -> None:
        for key in ("reward", *self.task.observation_keys):
            entry = batch["next", key]
            if entry.is_floating_point() and not math.isfinite(entry.abs().amax()):
                self._diverged(f"the environment's {key!r} is not finite")
        remaining = self.config.total_frames - self.frames
        self.frames += min(batch.numel(), remaining)
        self.tally.add_batch(batch)
        self.learner.remember(batch, at_most=remaining)
        if losses := self.learner.learn(self.frames):
            total = float(torch.stack(losses).sum())
            if not math.isfinite(total):
                self._diverged("the loss is not finite (try a lower optimizer.lr)")
            self.tally.add_losses(total, len(losses))

    def _diverged(self, cause: str) -> None:
        raise FloatingPointError(
            f"stopped at {self.frames:,} frames: {cause}; earlier checkpoints are kept"
        )

    def _log(self, batch: TensorDictBase, bar: tqdm) -> None:
        values, (frames, seconds) = self.tally.pop(), self._logged
        self._logged = (self.frames, self.seconds)
        values["speed/frames_per_second"] = (self.frames - frames) / (self.seconds - seconds)
        values["train/epsilon"] = float(self.explorer.epsilon)
        values["train/learning_rate"] = float(self.learner.descent.rate)
        if isinstance(self.learner.loss, RQIQNLoss):
            values["train/radius"] = float(self.learner.loss.radius)
        if isinstance(self.actor, QuantileActor):
            with torch.no_grad():
                states = batch[:256, -1].to(self.device)
                tau = GridFractions(32).grid(self.actor.like(states))
                quantiles = self.actor.taken(self.actor.quantiles(states, tau), states["action"])
            values["train/spread"] = float(quantile_spread(quantiles).mean())
            values["train/value"] = float(quantiles.mean())
        self.board.scalars(values, self.frames)
        if (score := values.get(f"episodes/{self.task.score}")) is not None:
            bar.set_postfix({self.task.score: f"{score:.3g}"}, refresh=False)

    def _validations_by(self, frames: int) -> int:
        settings = self.config.evaluation
        remaining = (1 - frames / self.config.total_frames) / (1 - settings.validate_from)
        return max(settings.validations - math.ceil(remaining * settings.validations), 0)

    def _weights(self) -> dict[str, torch.Tensor]:
        weights = {name: value.cpu().clone() for name, value in self.actor.state_dict().items()}
        if not all(value.isfinite().all() for value in weights.values()):
            self._diverged("the weights are not finite (try a lower optimizer.lr)")
        return weights

    def _judge(self, weights: dict[str, torch.Tensor]) -> TensorDictModuleBase:
        self.judged.load_state_dict(weights)
        return self.judged

    def _validate(self) -> None:
        weights, episodes = self._weights(), self.config.evaluation.validation_episodes
        results = measure(self.task, self._judge(weights), Split.VALIDATION, episodes)
        self.board.scalars(results, self.frames, "validation/")
        score = [results[self.task.score], results["return"]]
        if self.best is None or score >= self.best["score"]:
            self.best = {"score": score, "frames": self.frames, "actor": weights}
            self.folder.save_weights("best", weights, self.frames)

    def _finish(self) -> dict[str, Any]:
        reported: dict[str, Any] = {"actor": self._weights(), "frames": self.frames}
        self.folder.save_weights("last", reported["actor"], self.frames)
        if self.config.evaluation.weights == "best" and self.best is not None:
            reported = self.best
        actor = self._judge(reported["actor"])
        results = evaluate_actor(self.task, actor)
        self.board.scalars(results, self.frames, "evaluation/")
        with own_randomness(0):
            for name, file in draw_figures(self.task, actor, results, self.folder.figures).items():
                self.board.picture(name, file, self.frames)
        self.board.writer.flush()
        summary = {
            "experiment": self.config.name,
            "agent": self.config.agent.name,
            "seed": self.config.seed,
            "frames": self.frames,
            "updates": self.learner.updates,
            "seconds": self.seconds,
            "weights_from_frame": reported["frames"],
            "evaluation": results,
        }
        self.folder.write_summary(summary)
        self.folder.drop_states()
        return summary

    def save(self) -> None:
        """Saves everything that :meth:`restore` needs."""
        weights = self._weights()
        self.board.writer.flush()
        on_gpu = self.device.type == "cuda"
        state = {
            "frames": self.frames,
            "seconds": self.seconds,
            "best": self.best,
            "learner": self.learner.state_dict(),
            "collector": self.collector.progress(),
            "held_actions": self.explorer.held,
            "tally": self.tally.state_dict(),
            "random": torch.get_rng_state(),
            "cuda_random": torch.cuda.get_rng_state(self.device) if on_gpu else None,
        }
        self.folder.save_state(state, self.frames, self.config.checkpoint.keep)
        self.folder.save_weights("last", weights, self.frames)

    def restore(self, state: dict[str, Any]) -> None:
        self.frames, self.earlier_seconds, self.best = (
            state["frames"],
            state["seconds"],
            state["best"],
        )
        self.learner.load_state_dict(state["learner"])
        self.tally.load_state_dict(state["tally"])
        self.explorer.held = state["held_actions"]
        if not self.collector.restore(state["collector"]):
            self.learner.close_episodes()
            self.tally.open.zero_()
        if self.best is not None:
            # The file may be from a validation that came after this state and is now undone.
            self.folder.save_weights("best", self.best["actor"], self.best["frames"])
        torch.set_rng_state(state["random"])
        if self.device.type == "cuda" and state["cuda_random"] is not None:
            torch.cuda.set_rng_state(state["cuda_random"], self.device)
