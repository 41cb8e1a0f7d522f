"""``rqiqn COMMAND key=value ...``. Nothing here imports torch."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version

import hydra
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from hydra.plugins.config_source import ConfigSource
from omegaconf import DictConfig
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException
from yaml import YAMLError

from torchrl_rqiqn.configs.commands import COMMANDS
from torchrl_rqiqn.configs.parsing import parse

_USER_ERRORS = (
    ValueError,
    OSError,
    FloatingPointError,
    HydraException,
    OmegaConfBaseException,
    YAMLError,
)
_PATH_KEYS = (
    *("run_dir", "scenes", "output", "figure", "figures", "video", "baseline"),
    *("evaluation.scenes", "replay.directory"),
)


def main() -> None:
    arguments = sys.argv[1:]
    if not arguments or arguments[0] in ("-h", "--help"):
        print(_usage())
        return
    if arguments[0] == "--version":
        print(version("torchrl-rqiqn"))
        return
    command, *overrides = arguments
    if command not in COMMANDS:
        sys.exit(f"rqiqn: no command {command!r}; the commands are {', '.join(COMMANDS)}")
    sweep = not {"-m", "--multirun"}.isdisjoint(overrides)
    sys.argv = [f"rqiqn {command}", *(_quote_paths(word, sweep) for word in overrides)]
    # Hydra prints a traceback unless it is told to raise, so the variable's own meaning moves here.
    debugging = os.environ.get("HYDRA_FULL_ERROR") == "1"
    os.environ["HYDRA_FULL_ERROR"] = "1"
    _read_headers_after_a_byte_order_mark()

    def job(values: DictConfig) -> None:
        # Caught here, before Hydra adds a line of its own. A sweep goes on past a job that fails.
        with _reported(command, debugging or sweep):
            _run(command, values)

    with _reported(command, debugging):
        hydra.main("pkg://torchrl_rqiqn.configs", command, version_base="1.3")(job)()


@contextmanager
def _reported(command: str, let_through: bool) -> Iterator[None]:
    try:
        yield
    except _USER_ERRORS as error:
        if let_through:
            raise
        sys.exit(f"rqiqn {command}: {_one_line(error)}")
    except KeyboardInterrupt:
        sys.exit(130)


def _run(command: str, values: DictConfig) -> None:
    config: object = parse(COMMANDS[command], values)
    from . import commands

    getattr(commands, command)(config)


@cache
def _read_headers_after_a_byte_order_mark() -> None:
    """Hydra misses a "# @package" line behind the mark that Windows editors put first."""
    read = ConfigSource._get_header_dict
    patched = staticmethod(lambda text: read(text.removeprefix("\ufeff")))
    ConfigSource._get_header_dict = patched  # type: ignore[method-assign, assignment]


def _usage() -> str:
    lines = [f"  {name:<9} {schema.__doc__}" for name, schema in COMMANDS.items()]
    return "\n".join(
        [
            "Usage: rqiqn COMMAND key=value ...",
            "",
            *lines,
            "",
            "'rqiqn COMMAND --help' lists the keys.",
        ]
    )


def _quote_paths(word: str, sweep: bool) -> str:
    """Hydra would read ``007`` as 7, and refuse brackets, ``=`` and accents: a path is as typed."""

    def quoted(path: str) -> str:
        return path if path[:1] in "'\"" else QuotedString(path, Quote.single).with_quotes()

    key, _, value = word.partition("=")
    if key == "runs" and value:
        paths = value[1:-1].split(",") if value[0] + value[-1] == "[]" else [value]
        has_quotes = any(mark in value for mark in "'\"")
        return word if has_quotes else f"runs=[{','.join(quoted(path.strip()) for path in paths)}]"
    if key in _PATH_KEYS and value not in ("", "null"):
        return f"{key}={','.join(map(quoted, value.split(',') if sweep else [value]))}"
    return word


def _one_line(error: BaseException) -> str:
    """The cause, without Hydra's and OmegaConf's notes on their own workings."""
    cause = error.__cause__ or error.__context__
    if isinstance(error, HydraException) and isinstance(cause, OmegaConfBaseException):
        error = cause
    text = str(error).split("Config search path")[0].split("See https://")[0]
    if isinstance(error, OmegaConfBaseException):
        key, reason = error.full_key, text.splitlines()[0]
        if isinstance(error, MissingMandatoryValue):
            return f"{key} is required: add {key}=..."
        unknown = re.match(r"Key '.*' (is )?not in", reason)
        return f"unknown key {key!r}; --help lists the keys" if unknown else f"{key}: {reason}"
    return " ".join(text.split())
