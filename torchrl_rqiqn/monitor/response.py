"""A policy that acts on the monitor's alarm."""

from collections.abc import Callable

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor

from torchrl_rqiqn._checks import at_least
from torchrl_rqiqn.functional import RiskMeasure
from torchrl_rqiqn.modules import ContinuousActor

from .chart import NEVER


class ShiftResponse(TensorDictModuleBase):
    """Acts as ``actor`` does, except in the environments where a :class:`ShiftMonitor` is alarmed.

    It writes ``"responding"`` ``[..., 1]``. Any ``"quantiles"`` are always the actor's own, so the
    monitor goes on seeing what it was calibrated on.

    Args:
        actor: any TensorDict module that writes ``"action"``.
        risk: act by this more cautious measure, which needs an actor that has one.
        fallback: or hand over to this policy, which gets only the alarmed rows.
        hook: called as ``hook(indices, rows)`` when environments begin to respond, to ask a person
            to step in, say. It may block. Where the policy is given only some environments, as in
            ``play``, the entry ``"env_index"`` says which they are.
        calm_steps: control returns after this many steps without an alarm, and at every reset;
            ``None`` waits for the reset.
        calm_episodes: after an episode with an alarm, go on responding until this many whole
            episodes have had none. That suits shifts which last, and are noticed late.
    """

    def __init__(
        self,
        actor: TensorDictModuleBase,
        *,
        risk: RiskMeasure | None = None,
        fallback: Callable[[TensorDictBase], TensorDictBase] | None = None,
        hook: Callable[[Tensor, TensorDictBase], object] | None = None,
        calm_steps: int | None = 20,
        calm_episodes: int = 0,
    ) -> None:
        if risk is not None and fallback is not None:
            raise ValueError("give a cautious risk or a fallback policy, not both")
        if risk is None and fallback is None and hook is None:
            raise ValueError("give a response: risk, fallback or hook")
        if risk is not None and (not hasattr(actor, "risk") or isinstance(actor, ContinuousActor)):
            raise ValueError(f"a {type(actor).__name__} cannot change its risk: give a fallback")
        at_least(1, calm_steps=calm_steps)
        at_least(0, calm_episodes=calm_episodes)
        super().__init__()
        self.actor, self.risk, self.fallback, self.hook = actor, risk, fallback, hook
        self.calm_steps, self.calm_episodes = calm_steps or NEVER, calm_episodes
        self.in_keys = [
            *actor.in_keys,
            "shift_calm",
            *["shift_calm_episodes"] * bool(calm_episodes),
        ]
        self.out_keys = [*actor.out_keys, "responding"]
        self._hooked: set[int] = set()

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        responding = tensordict["shift_calm"] < self.calm_steps
        if self.calm_episodes:
            responding |= tensordict["shift_calm_episodes"] < self.calm_episodes
        tensordict = self.actor(tensordict).set("responding", responding)
        now = responding.view(-1)
        if self.hook is not None:
            self._call_hook(self.hook, tensordict.reshape(-1), now)
        if not now.any():
            return tensordict
        flat = tensordict.reshape(-1)
        if self.risk is not None or self.fallback is not None:
            key, indices = getattr(self.actor, "action_key", "action"), now.nonzero().view(-1)
            action = flat[key].clone()
            action[indices] = self._respond(flat[indices])[key]
            tensordict.set(key, action.view_as(tensordict[key]))
        return tensordict

    def _call_hook(self, hook: Callable[..., object], flat: TensorDictBase, now: Tensor) -> None:
        indices = flat.get("env_index", torch.arange(len(now), device=now.device))
        responding = indices[now].tolist()
        begun = now.new_tensor([index not in self._hooked for index in responding])
        self._hooked = self._hooked.difference(indices.tolist()).union(responding)
        if begun.any():
            rows = now.nonzero().view(-1)[begun]
            hook(indices[rows], flat[rows])

    def _respond(self, rows: TensorDictBase) -> TensorDictBase:
        if self.fallback is not None:
            return self.fallback(rows)
        usual, self.actor.risk = self.actor.risk, self.risk or self.actor.risk
        try:
            return self.actor(rows)
        finally:
            self.actor.risk = usual
