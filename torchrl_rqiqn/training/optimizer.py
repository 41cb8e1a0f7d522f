"""One update, from a batch to new weights, as a function that compiles into one graph."""

from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torch.optim.adam import adam
from torchrl.objectives import LossModule

from torchrl_rqiqn.configs.schema import OptimizerConfig


class OptimizerStep:
    """The loss, its gradient, clipping and Adam.

    It calls torch's functional Adam, whose state is plain tensors that a compiled graph can hold.

    Args:
        fused: use torch's fused kernels. Inductor makes faster code from the plain ones.
    """

    def __init__(
        self,
        loss: LossModule,
        parameters: list[Tensor],
        settings: OptimizerConfig,
        bfloat16: bool,
        fused: bool = True,
    ) -> None:
        self.loss, self.settings, self.fused = loss, settings, fused
        self.parameters, self.device = parameters, parameters[0].device
        self.mixed = bfloat16 and _has_bfloat16(self.device)
        self.rate = torch.tensor(settings.lr, dtype=torch.float64, device=self.device)
        self.state = {
            "means": [torch.zeros_like(one) for one in self.parameters],
            "squares": [torch.zeros_like(one) for one in self.parameters],
            "steps": [one.new_zeros(()) for one in self.parameters],
        }

    def step(self, batch: TensorDictBase) -> tuple[Tensor, Tensor]:
        """Returns the loss, and each sample's ``[B, 1]``."""
        with torch.autocast(self.device.type, torch.bfloat16, self.mixed, cache_enabled=False):
            terms = [term for name, term in self.loss(batch).items() if name.startswith("loss")]
        loss = sum(terms[1:], terms[0])
        # A user's encoder may have weights that take no part.
        found = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
        gradients = [part.contiguous() for part in found]
        with torch.no_grad():
            if (limit := self.settings.max_grad_norm) is not None:
                norm = torch.nn.utils.get_total_norm(gradients, foreach=self.fused)
                shrink = (limit / (norm + 1e-6)).clamp_max(1)
                gradients = [gradient * shrink for gradient in gradients]
            if decay := self.settings.weight_decay:
                kept = 1 - decay * self.rate.float()
                for weight in self.parameters:
                    if weight.ndim:  # a temperature's logarithm must be free to fall
                        weight.mul_(kept)
            adam(
                self.parameters,
                gradients,
                self.state["means"],
                self.state["squares"],
                [],
                self.state["steps"],
                foreach=False,
                fused=self.fused,
                differentiable=not self.fused,  # so that no tensor is read as a number
                lr=float(self.rate) if self.fused and self.rate.is_cpu else self.rate.float(),
                beta1=0.9,
                beta2=0.999,
                eps=self.settings.eps,
                weight_decay=0,
                amsgrad=False,
                maximize=False,
            )
        return loss.detach(), batch["td_error"]

    def load_state(self, state: dict[str, Any]) -> None:
        for name, tensors in self.state.items():
            for own, saved in zip(tensors, state[name], strict=True):
                own.copy_(saved)


def _has_bfloat16(device: torch.device) -> bool:
    """Emulated bfloat16 is slower than float32, so only hardware support counts."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    features = torch.cpu.get_capabilities()
    return bool(features.get("avx512_bf16") or features.get("amx_bf16"))
