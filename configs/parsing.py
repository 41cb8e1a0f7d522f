"""From users' words, Hydra's configs and saved ones to checked dataclasses."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, cast

from hydra import compose, initialize_config_module
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.types import Quote, QuotedString
from omegaconf import DictConfig, OmegaConf

from torchrl_rqiqn.configs.families import agent_family, family, own_agent_values
from torchrl_rqiqn.configs.schema import TrainConfig

_PATH_KEYS = (
    *("run_dir", "init_from", "scenes", "output", "figure", "figures", "video", "baseline"),
    "dataset",
    *("evaluation.scenes", "env.scenes", "++env.scenes", "replay.directory"),
    *("log", "monitor", "reward", "episode"),  # the last two are a log's columns
)


def parse[Schema](
    schema: type[Schema], values: DictConfig | Mapping[str, Any], changes: Any = None
) -> Schema:
    """``values``, with nested ``changes``, as a ``schema``. Unknown keys and bad values are errors.

    Only Hydra's own config is interpolated. Text in a plain mapping, as from a file, stays text.
    """
    if isinstance(values, DictConfig):
        values = cast(dict[str, Any], OmegaConf.to_container(values, resolve=True))
    plain, template = _literal(values), OmegaConf.structured(schema)
    if schema is TrainConfig:
        for key in ("env", "agent", "objective"):
            if not isinstance(plain.get(key), dict):
                raise ValueError(f"{key} must be a section of settings, not {plain.get(key)!r}")
        template.env = OmegaConf.structured(family("tasks", str(plain["env"].get("family"))))
        agent = agent_family(str(plain["agent"].get("head")), plain["env"].get("continuous", False))
        plain["agent"] = own_agent_values(plain["agent"], agent)
        template.agent = OmegaConf.structured(agent)
        template.objective = OmegaConf.structured(
            family("criteria", str(plain["objective"].get("name")))
        )
    merged = OmegaConf.merge(template, plain, _literal(changes or {}))
    return cast(Schema, OmegaConf.to_object(merged))


def _literal(value: Any) -> Any:
    """``value`` with every ``${`` escaped, so that OmegaConf does not interpolate it."""
    if isinstance(value, Mapping):
        return {key: _literal(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_literal, value))
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


def hydra_word(word: str, sweep: bool = False) -> str:
    """A user's ``key=value`` in Hydra's grammar, which would misread many paths."""

    def quoted(path: str) -> str:
        if re.fullmatch(r"""(['"]).*\1""", path):
            return path
        return QuotedString(_literal(path), Quote.single).with_quotes()

    def items(text: str) -> str:
        found = re.findall(r"""\s*('[^']*'|"[^"]*"|[^,]+?)\s*(?:,|$)""", text)
        return ",".join(map(quoted, found))

    key, _, value = word.partition("=")
    if key in ("runs", "observation", "action") and value:
        return f"{key}=[{items(value[1:-1]) if value[0] + value[-1] == '[]' else quoted(value)}]"
    if key in _PATH_KEYS and value not in ("", "null"):
        return f"{key}={items(value) if sweep else quoted(value)}"
    if key == "network.encoder" and value.startswith("{"):  # one module is a list of one
        return f"{key}=[{value}]"
    return word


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
            return parse(TrainConfig, compose("train", list(map(hydra_word, overrides))))
    finally:
        GlobalHydra.instance().hydra = outer


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings under the dotted keys that override them."""
    flat = {}
    for key, value in values.items():
        nested = isinstance(value, Mapping)
        flat.update(flatten(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value})
    return flat
