"""Collectors that can stop and go on: in this process, or on a Ray cluster."""

import itertools
import logging
import warnings
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torchrl.collectors import Collector
from torchrl.envs import EnvBase

from torchrl_rqiqn._seeding import seed_everything
from torchrl_rqiqn.evaluation.infos import pop_final_infos
from torchrl_rqiqn.modules import CompiledPolicy
from torchrl_rqiqn.tasks import Split, Task

_OPTIONS = {"track_traj_ids": False, "use_buffers": False, "auto_register_policy_transforms": False}


def make_collector(
    task: Task, policy: TensorDictModuleBase, device: torch.device, compiled: bool
) -> LocalCollector | ClusterCollector:
    if task.config.ray_workers:
        return ClusterCollector(task, policy)
    env = task.env(Split.TRAINING, range(task.config.env.num_envs), device)
    if compiled:
        task.compile(env)
    return LocalCollector(task, env, CompiledPolicy(policy) if compiled else policy, device)


class LocalCollector(Collector):
    """Saves what TorchRL's collector leaves out: the base environment and the last observation."""

    _carrier: TensorDict

    def __init__(
        self, task: Task, env: EnvBase, policy: TensorDictModuleBase, device: torch.device
    ) -> None:
        super().__init__(
            env,
            policy,
            frames_per_batch=task.config.frames_per_batch,
            policy_device=device,
            # Told of it, the collector waits for an action's copy before the environment reads it.
            env_device=env.device or "cpu",
            trust_policy=True,
            return_same_td=True,
            **_OPTIONS,
        )
        self._saved_env = getattr(self.env, "base_env", self.env) if task.saves_env else None
        self._last_progress: dict[str, Any] | None = None

    def pop_final_infos(self) -> list[dict[str, Any]]:
        return pop_final_infos(self.env)

    def progress(self) -> dict[str, Any]:
        if self._saved_env is None or self.closed:
            return self._last_progress or {}
        return {"env": self._saved_env.get_extra_state(), "carrier": self._carrier.to_dict()}

    def restore(self, progress: dict[str, Any]) -> bool:
        """Returns whether the open episodes continue. Where they cannot, new ones begin."""
        if self._saved_env is None:
            return False
        self._saved_env.set_extra_state(progress["env"])
        continues = getattr(self._saved_env, "restored", True)
        saved = TensorDict(progress["carrier"], self.env.batch_size)
        carrier = (saved if continues else self.env.reset()).to(self.env.device).clone()
        self._carrier = carrier.clear_device_() if self._carrier.device is None else carrier
        return continues

    def shutdown(self, *args: Any, **options: Any) -> None:
        self._last_progress = self.progress()  # a run may still be saved while it is evaluated
        super().shutdown(*args, **options)


class ClusterCollector:
    """TorchRL's ``RayCollector``, with the environments shared out among its workers.

    It joins a running cluster and never starts one. The workers' episodes are not saved.
    """

    def __init__(self, task: Task, policy: TensorDictModuleBase) -> None:
        if find_spec("ray") is None:
            raise ValueError("ray_workers needs its extra: pip install 'torchrl-rqiqn[ray]'")
        import ray

        if not ray.is_initialized():
            try:
                ray.init("auto", logging_level=logging.WARNING, log_to_driver=False)
            except ConnectionError:
                raise ValueError("there is no Ray cluster: start one, or set RAY_ADDRESS") from None
        self.task, self.config, self.policy, self.starts = task, task.config, policy, 0
        self._collector: Any = None

    def __iter__(self) -> Iterator[TensorDictBase]:
        import ray
        from torchrl.collectors.distributed import RayCollector

        config, workers = self.config, self.config.ray_workers
        # Each start numbers its workers anew, so that a resumed run repeats no episodes.
        numbers = range(self.starts * workers, (self.starts + 1) * workers)
        self.starts += 1
        self._collector = RayCollector(
            [partial(_worker_env, self.task, number) for number in numbers],
            self.policy,
            frames_per_batch=config.frames_per_batch,
            total_frames=2**62,
            sync=True,
            trust_policy=True,
            device="cpu",
            collector_kwargs=[dict(_OPTIONS) for _ in numbers],
            remote_configs={"num_cpus": 1},
            # The default scheme needs host names that resolve and ports of its own.
            weight_sync_schemes={},
        )
        with warnings.catch_warnings(action="ignore"):  # that the scheme is not set up
            batches = iter(self._collector)
            first = next(batches)
        for batch in itertools.chain([first], batches):
            yield batch.reshape(config.env.num_envs, -1)
            weights = ray.put(TensorDict.from_module(self.policy).data.cpu())
            remotes = self._collector.remote_collectors
            ray.get([worker.update_policy_weights_.remote(weights) for worker in remotes])

    def pop_final_infos(self) -> list[dict[str, Any]]:
        import ray

        remotes = self._collector.remote_collectors
        asked = [worker.cascade_execute.remote("env.pop_final_infos") for worker in remotes]
        return [info for infos in ray.get(asked) for info in infos]

    def progress(self) -> dict[str, Any]:
        return {"starts": self.starts}

    def restore(self, progress: dict[str, Any]) -> bool:
        self.starts = progress["starts"]
        return False

    def shutdown(self) -> None:
        if self._collector is not None:
            self._collector.shutdown()
        self._collector = None


def _worker_env(task: Task, number: int) -> EnvBase:
    torch.set_num_threads(1)
    seed_everything(task.run_seed(number))
    share = task.config.env.num_envs // task.config.ray_workers
    env = task.env(Split.TRAINING, range(number * share, (number + 1) * share))
    if not hasattr(env, "pop_final_infos"):
        env.pop_final_infos = list
    return env
