"""A collector that can stop and go on in the middle of its episodes."""

from typing import Any

from tensordict import TensorDict
from torchrl.collectors import Collector


class ResumableCollector(Collector):
    """Saves what TorchRL's collector leaves out: the base environment and the last observation."""

    _carrier: TensorDict

    def progress(self) -> dict[str, Any]:
        base: Any = getattr(self.env, "base_env", self.env)
        return {"env": base.get_extra_state(), "carrier": self._carrier.to_dict()}

    def restore(self, progress: dict[str, Any]) -> bool:
        """Returns whether the open episodes continue. Where they cannot, new ones begin."""
        base: Any = getattr(self.env, "base_env", self.env)
        base.set_extra_state(progress["env"])
        continues = getattr(base, "restored", True)
        carrier = (
            TensorDict(progress["carrier"], self.env.batch_size) if continues else self.env.reset()
        )
        device = self._carrier.device
        carrier = carrier.to(self.env.device).clone()
        self._carrier = carrier.clear_device_() if device is None else carrier
        return continues
