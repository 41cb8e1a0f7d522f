"""What Hydra 1.3 gets wrong or lacks, where users would meet it."""

import argparse
import re
from types import SimpleNamespace
from typing import Any

from hydra._internal import config_loader_impl, utils
from hydra._internal.defaults_list import create_defaults_list
from hydra.core.default_element import ResultDefault
from hydra.plugins.config_source import ConfigSource


class _Parser(argparse.ArgumentParser):
    """Python 3.14 refuses Hydra's one help text that is not a string."""

    def add_argument(self, *names: Any, **options: Any) -> argparse.Action:
        if not isinstance(options.get("help", ""), str):
            options["help"] = "Install or uninstall shell completion"
        return super().add_argument(*names, **options)


def _with_inherited_tuning(repo: Any, *args: Any, **options: Any) -> Any:
    """Puts ``tuning/EXPERIMENT_OBJECTIVE``, ``_AGENT`` and ``_ACTIONS`` after each experiment.

    A defaults list cannot: inside an experiment, the choice of agent is not known yet.
    """
    result = create_defaults_list(repo, *args, **options)
    paths = [str(entry.config_path) for entry in result.defaults]
    if "agent_keys" not in paths:  # another application's config
        return result
    # Each goes before the last, so it yields to it.
    for group in ("actions/", "agent/", "objective/"):
        # An agent with no tuning of its own takes that of the nearest one that it inherits from.
        choices = [path.removeprefix(group) for path in paths[::-1] if path.startswith(group)]
        for index, entry in reversed(list(enumerate(result.defaults))):
            if (name := str(entry.config_path)).startswith("experiment/"):
                names = (f"tuning/{name.removeprefix('experiment/')}_{one}" for one in choices)
                tuning = next(filter(repo.config_exists, names), None)
                if tuning and tuning not in paths:
                    result.defaults.insert(index + 1, ResultDefault(tuning, name, package=""))
    return result


def apply() -> None:
    config_loader_impl.create_defaults_list = _with_inherited_tuning
    utils.argparse = SimpleNamespace(**vars(argparse) | {"ArgumentParser": _Parser})  # type: ignore[assignment]
    read_header = ConfigSource._get_header_dict

    def find_package(text: str) -> Any:
        """Hydra misses a "# @package" line behind a comment, "---" or a byte order mark."""
        top = re.match(r"\ufeff?(?:\s*(?:#.*|---))*", text)
        return read_header(
            "\n".join(re.findall(r"(?m)#\s*@package +\S+\s*$", top[0] if top else ""))
        )

    ConfigSource._get_header_dict = staticmethod(find_package)  # type: ignore[method-assign, assignment]
