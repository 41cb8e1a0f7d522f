"""Carries the remaining target through an episode, and gives stored transitions other targets."""

import torch
from tensordict import TensorDictBase
from torchrl.data import Categorical, Composite, Unbounded
from torchrl.envs import Transform

from torchrl_rqiqn._checks import positive, within

from .targets import next_target, targets_around


class RemainingTarget(Transform):
    """Writes ``"target"`` ``[..., 1]``: what is left to win, ``(target - reward) / discount``.

    A reset raises ``"first_step"``, on which :class:`EpisodeCVaRActor` writes its first target.

    Args:
        scale: the usual size of a return, as given to the network.
        discount: of the return whose CVaR counts. It need not be the loss's ``gamma``.
    """

    def __init__(self, scale: float, discount: float = 1.0) -> None:
        positive(scale=scale, discount=discount)
        super().__init__()
        self.scale, self.discount = scale, discount

    def _reset(self, tensordict: TensorDictBase, reset: TensorDictBase) -> TensorDictBase:
        first = torch.ones_like(reset["done"])
        return reset.set("target", torch.zeros_like(first, dtype=torch.float32)).set(
            "first_step", first
        )

    def _step(self, tensordict: TensorDictBase, after: TensorDictBase) -> TensorDictBase:
        target = next_target(
            tensordict["target"], after["reward"].float(), self.discount, self.scale
        )
        return after.set("target", target).set("first_step", torch.zeros_like(after["done"]))

    def transform_observation_spec(self, spec: Composite) -> Composite:
        spec["target"] = Unbounded((*spec.shape, 1), spec.device, torch.float32)
        spec["first_step"] = Categorical(2, (*spec.shape, 1), spec.device, torch.bool)
        return spec


class RelabelTarget(Transform):
    """A replay transform: gives ``share`` of the sampled transitions ``[B]`` a new random target.

    One step is as true for any target, but the later actions of an n-step window were chosen for
    the old one. So those rows go back to the single step that ``NStep(keep_first=True)`` stored.

    Args:
        scale, discount: as for :class:`RemainingTarget`.
        reward_unit: what the stored rewards were divided by, if anything.
    """

    def __init__(
        self, scale: float, discount: float = 1.0, share: float = 0.5, reward_unit: float = 1.0
    ) -> None:
        within(0, 1, share=share)
        super().__init__()
        self.scale, self.discount, self.share, self.reward_unit = (
            scale,
            discount,
            share,
            reward_unit,
        )

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        # Samples come in random order, so a fixed pattern of rows is a random choice.
        batch, count = tensordict.exclude("one_step"), round(self.share * 16)
        rows = torch.arange(len(batch), device=batch["target"].device) % 16 < count

        def mixed(old: torch.Tensor, new: torch.Tensor) -> torch.Tensor:
            return torch.where(rows.view(-1, *[1] * (old.ndim - 1)), new, old)

        after, steps = batch["next"].copy(), batch.get("steps_to_next_obs", None)
        if steps is not None:
            if (one_step := tensordict.get("one_step", None)) is None:
                raise ValueError("relabelling n-step transitions needs NStep(keep_first=True)")
            after = after.apply(mixed, one_step)
            batch.set("gamma", mixed(batch["gamma"], batch["gamma"] ** (1 / steps)))
            batch.set("steps_to_next_obs", steps.masked_fill(rows, 1))
        target = targets_around(batch["target"], self.scale)
        later = next_target(target, self.reward_unit * after["reward"], self.discount, self.scale)
        after.set("target", mixed(after["target"], later))
        return batch.set("target", mixed(batch["target"], target)).set("next", after)
