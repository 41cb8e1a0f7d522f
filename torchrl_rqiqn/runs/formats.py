"""The format of stored runs, and the migrations from earlier ones."""

import math
import re
from typing import Any

FORMAT_VERSION = 5


def migrated_config(values: dict[str, Any], version: int) -> dict[str, Any]:
    """Where a new key's default is not what an earlier format did, the old value is set."""
    objective, env, agent, network = map(values.get, ("objective", "env", "agent", "network"))
    if isinstance(objective, dict) and objective.get("name") == "cvar" and isinstance(env, dict):
        if version == 2:
            objective |= {"head": [64], "layer_norm": False}
        if version < 4:
            objective["discount"] = 0.99 if env.get("family") == "usv" else 1.0
    if version > 1 or not (isinstance(env, dict) and isinstance(agent, dict)):
        return values
    values["objective"] = {"name": "mean"}
    if env.get("family") in ("gym", "chain"):
        env |= {"seed_bits": 63, "convolve_stacks": False}
    # Format 1 did not say what it had measured, but those values stand in fixed ratios.
    try:
        scale = network["scale"]  # type: ignore[index]
        if math.isclose(scale, 25 * agent["radius"]["unit"]):
            values["measured"] = ["network.scale", "agent.radius.unit"]
            values["measured"] += ["agent.support"] * (agent["support"] == [-8 * scale, 8 * scale])
    except KeyError, TypeError:
        pass  # a malformed config, which parsing names
    return values


def migrated_state(state: dict[str, Any]) -> dict[str, Any]:
    if state["format_version"] < 3:
        state["learner"] |= {"sequences": {}, "actor": {}}  # its loss held the whole actor
    if state["format_version"] > 1:
        return state
    import torch

    loss = state["learner"]["loss"]
    for key, value in list(loss.items()):
        images = re.fullmatch(r"(.*\.encoder\.parts\.\d+\.)layers\.\d+\.weight", key)
        if images and value.ndim == 4:
            loss[f"{images[1]}gain"] = torch.tensor(1 / 255)
    state["learner"]["skipped"] = 0
    state["statistics"] = state.pop("tally") | {"infos": {}}
    return state | {"host_random": None}
