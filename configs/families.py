"""Finds the families: the modules of ``agents/``, ``tasks/`` and ``criteria/``."""

import pkgutil
from dataclasses import fields
from functools import cache
from importlib import import_module
from typing import Any

from omegaconf import OmegaConf

from torchrl_rqiqn._checks import one_of

_CHOSEN_BY = {"agents": "agent.head", "tasks": "env.family", "criteria": "objective.name"}


def family_names(package: str) -> list[str]:
    modules = pkgutil.iter_modules(import_module(f"torchrl_rqiqn.{package}").__path__)
    return [module.name for module in modules if module.name != "base"]


def family(package: str, name: str) -> Any:
    """The family's ``Settings`` class."""
    one_of(family_names(package), **{_CHOSEN_BY[package]: name})
    return import_module(f"torchrl_rqiqn.{package}.{name}").Settings


def _agent_families() -> list[Any]:
    return [family("agents", name) for name in family_names("agents")]


@cache
def every_agent_key() -> dict[str, Any]:
    """The keys and defaults of all families, since one experiment has values for several."""
    each = (OmegaConf.to_container(OmegaConf.structured(kind)) for kind in _agent_families())
    return {key: value for values in each for key, value in values.items()}  # type: ignore[union-attr, misc]


def agent_family(head: str, continuous: bool) -> Any:
    """The ``Settings`` class for a head. With continuous actions, one family takes every head."""
    own = family("agents", head)
    return family("agents", "continuous") if continuous else own


def own_agent_values(values: dict[str, Any], settings: Any) -> dict[str, Any]:
    """``values`` without those for other families. One of their switches that is on is an error."""
    own, foreign = {one.name for one in fields(settings)}, set[str]()
    for kind in _agent_families():
        foreign |= {one.name for one in fields(kind)} - own
        for switch in kind.switches():
            name, _, inner = switch.partition(".")
            on = values.get(name)
            if name not in own and (on.get(inner) if isinstance(on, dict) else on):
                hint = " without actions=continuous" * (kind is family("agents", "continuous"))
                raise ValueError(
                    f"agent.{switch} does not apply to agent={values.get('name')}{hint}"
                )
    return {key: value for key, value in values.items() if key not in foreign}
