"""From Hydra's and saved configs to checked dataclasses."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar, cast

from hydra import compose, initialize_config_module
from hydra.core.global_hydra import GlobalHydra
from omegaconf import DictConfig, OmegaConf

from torchrl_rqiqn._checks import one_of
from torchrl_rqiqn.configs.schema import ENV_SCHEMAS, TrainConfig

Schema = TypeVar("Schema")


def parse(schema: type[Schema], values: DictConfig | Mapping[str, Any]) -> Schema:
    """``values`` as an instance of ``schema``; unknown keys and bad values are errors."""
    plain: Any = values
    if isinstance(values, DictConfig):
        plain = OmegaConf.to_container(values, resolve=True)
    template = OmegaConf.structured(schema)
    if schema is TrainConfig:
        family = str(plain.get("env", {}).get("family"))
        one_of(ENV_SCHEMAS, **{"env.family": family})
        template.env = OmegaConf.structured(ENV_SCHEMAS[family])
    return cast(Schema, OmegaConf.to_object(OmegaConf.merge(template, plain)))


def train_config(overrides: Sequence[str] = ()) -> TrainConfig:
    """The config that ``rqiqn train`` makes of the same overrides.

    Example:
        >>> train_config(["experiment=cartpole", "agent=qrdqn"]).agent.head
        'fixed'
    """
    # The caller may be a Hydra application itself, and Hydra allows one at a time.
    outer = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with initialize_config_module("torchrl_rqiqn.configs", version_base="1.3"):
            return parse(TrainConfig, compose("train", list(overrides)))
    finally:
        GlobalHydra.instance().hydra = outer


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings under the dotted keys that override them."""
    flat = {}
    for key, value in values.items():
        nested = isinstance(value, Mapping)
        flat.update(flatten(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value})
    return flat
