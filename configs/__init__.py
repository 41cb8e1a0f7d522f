"""Hydra's configs: typed schemas here, and each experiment's and agent's values in YAML."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

from hydra.core.config_store import ConfigNode, ConfigStore
from omegaconf import OmegaConf

from torchrl_rqiqn.configs import hydra_fixes
from torchrl_rqiqn.configs.commands import COMMANDS
from torchrl_rqiqn.configs.families import every_agent_key, family, family_names


class _LazyNode(ConfigNode):
    """A config that is made when it is chosen, so that only the chosen family is imported."""

    def __init__(self, group: str | None, name: str, package: str, make: Callable[[], Any]) -> None:
        self.group, self.name, self.package, self.provider = group, name, package, None
        self._make = make

    @cached_property
    def node(self) -> Any:  # type: ignore[override]
        return OmegaConf.structured(self._make())


hydra_fixes.apply()
_store = ConfigStore.instance()
for _name, _schema in COMMANDS.items():
    _store.store(name=f"{_name}_schema", node=_schema)
_store.repo["agent_keys.yaml"] = _LazyNode(None, "agent_keys.yaml", "agent", every_agent_key)
for _name in family_names("tasks"):
    _node = _LazyNode("env", f"{_name}.yaml", "env", partial(family, "tasks", _name))
    _store.repo.setdefault("env", {})[_node.name] = _node
