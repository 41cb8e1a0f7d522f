"""One update, from a batch to new weights, as a function that compiles into one graph."""

from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torch.optim.adam import adam
from torchrl.objectives import LossModule

from torchrl_rqiqn.configs.schema import OptimizerConfig


class Descent:
    """The loss, its gradient, clipping and Adam.

    It calls torch's functional Adam, because an optimiser object ends a compiled graph, and with
    small networks the ways in and out of graphs cost as much as the maths.
    """

    def __init__(self, loss: LossModule, settings: OptimizerConfig, bfloat16: bool) -> None:
        self.loss, self.settings = loss, settings
        self.parameters = list(loss.value_network.parameters())
        self.device = self.parameters[0].device
        self.mixed = bfloat16 and _has_bfloat16(self.device)
        self.rate = torch.tensor(settings.lr, dtype=torch.float64, device=self.device)
        self.state = {
            "means": [torch.zeros_like(one) for one in self.parameters],
            "squares": [torch.zeros_like(one) for one in self.parameters],
            "steps": [one.new_zeros(()) for one in self.parameters],
        }

    def step(self, batch: TensorDictBase) -> tuple[Tensor, Tensor]:
        """Returns the loss, and each sample's ``[B, 1]``."""
        batch, compiling = batch.copy(), torch.compiler.is_compiling()
        with torch.autocast(self.device.type, torch.bfloat16, self.mixed, cache_enabled=False):
            loss = self.loss(batch)["loss"]
        gradients = [part.contiguous() for part in torch.autograd.grad(loss, self.parameters)]
        with torch.no_grad():
            if (limit := self.settings.max_grad_norm) is not None:
                norm = torch.nn.utils.get_total_norm(gradients, foreach=not compiling)
                shrink = (limit / (norm + 1e-6)).clamp_max(1)
                gradients = [gradient * shrink for gradient in gradients]
            adam(
                self.parameters,
                gradients,
                self.state["means"],
                self.state["squares"],
                [],
                self.state["steps"],
                # The compiler fuses the plain form itself, together with the gradient.
                foreach=False,
                fused=not compiling,
                capturable=compiling,
                lr=self.rate.float() if compiling or self.rate.is_cuda else float(self.rate),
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
