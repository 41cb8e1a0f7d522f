"""Hydra's configs: typed schemas here, and each experiment's and agent's values in YAML."""

from hydra.core.config_store import ConfigStore

from torchrl_rqiqn.configs.commands import COMMANDS
from torchrl_rqiqn.configs.schema import ENV_SCHEMAS

for _name, _schema in COMMANDS.items():
    ConfigStore.instance().store(name=f"{_name}_schema", node=_schema)
for _name, _env in ENV_SCHEMAS.items():
    ConfigStore.instance().store(group="env", name=_name, node=_env)
