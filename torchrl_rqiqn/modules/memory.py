"""What a recurrent agent remembers of its episode."""

from collections.abc import Sequence

import torch
from tensordict import NestedKey, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor, nn

from .modes import evaluation_mode, mode_dependent


class Memory(TensorDictModuleBase):
    """A GRU that adds each observation to ``"memory"`` ``[..., size]``, for the next step.

    Networks read the memory as one more observation, so every loss can train it. It is all zeros at
    an episode's first step. TorchRL's ``GRUModule`` would fix the batch size of an exported file.

    Args:
        encoder: from the entries that ``keys`` names to ``[..., features]``.
    """

    def __init__(
        self, encoder: nn.Module, features: int, size: int, keys: Sequence[NestedKey]
    ) -> None:
        super().__init__()
        self.encoder, self.cell, self.keys = encoder, nn.GRUCell(features, size), list(keys)
        self.in_keys, self.out_keys = [*keys, "memory"], [("next", "memory")]
        self._paused = mode_dependent(encoder)
        with torch.no_grad():  # gates that start out keeping from 2 steps to about 50
            self.cell.bias_hh[size : 2 * size] = torch.linspace(0, 4, size)

    def _features(self, tensordict: TensorDictBase) -> Tensor:
        entries = (tensordict[key] for key in self.keys)
        features = self.encoder(*(x.float() if x.is_floating_point() else x for x in entries))
        return features.reshape(-1, self.cell.input_size)

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        before = tensordict["memory"]
        with evaluation_mode(self._paused):  # so that acting changes no state
            features = self._features(tensordict)
        after = self.cell(features, before.reshape(-1, before.shape[-1]))
        return tensordict.set(("next", "memory"), after.view_as(before))

    def recalled(self, batch: TensorDictBase, length: int) -> TensorDictBase:
        """Transitions ``[B]``, in sequences of ``length``, with the present weights' memories.

        Each sequence starts from its stored memory. Gradients flow through the rest.
        """
        stored = batch["memory"].unflatten(0, (-1, length))
        features = self._features(batch).unflatten(0, (-1, length))
        goes_on, before, after = (stored != 0).any(-1, keepdim=True), [], [stored[:, 0]]
        for step in range(length):
            before.append(after[-1] * goes_on[:, step])
            after.append(self.cell(features[:, step], before[-1]).to(stored.dtype))
        # An n-step transition ends at a later row. Beyond the sequence, the stored memory stands.
        rows = torch.arange(len(batch), device=stored.device)
        ahead = batch.get("steps_to_next_obs", torch.ones_like(rows)) - 1
        inside = rows % length + ahead < length
        fresh = torch.stack(after[1:], 1).flatten(0, 1).detach()[rows + ahead * inside]
        later = torch.where(inside.unsqueeze(-1), fresh, batch["next", "memory"])
        state = batch.copy().set("next", batch["next"].copy().set("memory", later))
        return state.set("memory", torch.stack(before, 1).flatten(0, 1))
