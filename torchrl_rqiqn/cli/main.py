"""``rqiqn COMMAND key=value ...``. Nothing here imports torch."""

import os
import re
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

import hydra
from hydra.errors import HydraException
from omegaconf import DictConfig
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException
from yaml import YAMLError

from torchrl_rqiqn._text import printable
from torchrl_rqiqn.configs.commands import COMMANDS
from torchrl_rqiqn.configs.parsing import hydra_word, parse

_USER_ERRORS = (
    ValueError,
    OSError,
    FloatingPointError,
    HydraException,
    OmegaConfBaseException,
    YAMLError,
)
_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_OURS = str(Path(__file__).parents[1])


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
    sys.argv = [f"rqiqn {command}", *(_word(word, command, sweep) for word in overrides)]
    # Hydra prints a traceback unless it is told to raise, so the variable's own meaning moves here.
    debugging = os.environ.get("HYDRA_FULL_ERROR") == "1"
    os.environ["HYDRA_FULL_ERROR"] = "1"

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
        sys.exit(f"rqiqn {command}: {printable(_one_line(error) + _place(error))}")
    except KeyboardInterrupt:
        sys.exit(130)


def _run(command: str, values: DictConfig) -> None:
    config: object = parse(COMMANDS[command], values)
    from . import commands

    getattr(commands, command)(config)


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


def _word(word: str, command: str, sweep: bool) -> str:
    if command in ("evaluate", "calibrate", "record") and word.lstrip("+").startswith("env."):
        word = f"++{word.lstrip('+')}"  # the run's task, which Hydra has not seen, has the keys
    return hydra_word(word, sweep)


def _place(error: BaseException) -> str:
    """The file and line of the user's own code, or environment, in which the error arose."""
    frames = traceback.extract_tb((error.__cause__ or error).__traceback__)
    foreign = [frame for frame in frames if not frame.filename.startswith((_OURS, "<"))]
    own = [frame for frame in foreign if not frame.filename.startswith(_LIBRARIES)]
    if not own and any(frame.name in ("step", "reset") for frame in frames[-1:]):
        own = [frame for frame in frames[-1:] if frame in foreign]
    return f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""


def _one_line(error: BaseException) -> str:
    """The cause, without Hydra's and OmegaConf's notes on their own workings."""
    cause = error.__cause__ or error.__context__
    if isinstance(error, HydraException) and isinstance(cause, OmegaConfBaseException):
        error = cause
    text = str(error).split("Config search path")[0].split("See https://")[0]
    if isinstance(error, OmegaConfBaseException):
        key, reason = str(error.full_key), text.splitlines()[0]
        if isinstance(error, MissingMandatoryValue):
            return f"{key} is required: add {key}=..."
        if key.startswith("network.encoder") and re.search("ListConfig|is not an int", text):
            return "write network.encoder as a list: [{_target_: module.Class, ...}, widths...]"
        unknown = re.match(r"Key '.*' (is )?not in", reason)
        return f"unknown key {key!r}; --help lists the keys" if unknown else f"{key}: {reason}"
    return " ".join(text.split())
