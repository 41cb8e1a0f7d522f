import gc
import os
import sys
from contextlib import nullcontext

import pytest
import torch

from tests.fake_cuda import fake_cuda
from tests.helpers import SHARED, needs_cuda, tiny_run
from torchrl_rqiqn.cli.main import main

os.environ["OMP_NUM_THREADS"] = "1"  # for the processes that tests start
torch.set_num_threads(1)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")


def pytest_collection_modifyitems(items):
    """The longest goes first, so that no worker is left with it at the end."""
    items.sort(key=lambda item: item.path.name != "test_ray.py")


def pytest_collection_finish():
    gc.freeze()  # or every full collection searches all that has been imported


def pytest_sessionfinish():
    gc.unfreeze()


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def shared():
    if not SHARED.is_dir():
        pytest.skip("the reference data is not beside this checkout")
    return SHARED


@pytest.fixture(scope="session")
def boat_run(tmp_path_factory):
    return tiny_run(tmp_path_factory.mktemp("boat") / "run", "experiment=usv")


@pytest.fixture(scope="session")
def cartpole_run(tmp_path_factory):
    return tiny_run(
        tmp_path_factory.mktemp("cartpole") / "run", "experiment=cartpole", "agent=qrdqn"
    )


@pytest.fixture(
    params=[
        pytest.param(fake_cuda, id="rules"),
        pytest.param(nullcontext, id="gpu", marks=needs_cuda),
    ]
)
def cuda(request):
    """A context with a device "cuda": CUDA's rules on the CPU, and then a real GPU."""
    return request.param


@pytest.fixture(autouse=True)
def no_pictures(request, monkeypatch):
    """Drawing takes longer than a tiny run."""
    if not request.node.get_closest_marker("pictures"):
        monkeypatch.setattr("torchrl_rqiqn.training.loop.draw_figures", lambda *_: {})


@pytest.fixture
def call(monkeypatch, tmp_path, capsys):
    """Runs the command in this process, in an empty folder. Returns its output, or its error."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setenv("HYDRA_FULL_ERROR", "0")
        monkeypatch.setattr(sys, "argv", ["rqiqn", *map(str, arguments)])
        try:
            main()
        except SystemExit as stop:
            if stop.code:
                return f"ERROR {capsys.readouterr().err}{stop.code}"
        return capsys.readouterr().out

    return run


@pytest.fixture(autouse=True)
def no_silent_fallback(request, monkeypatch):
    """A build that fails runs eagerly, and would pass any comparison with eager."""

    def fail(error):
        raise error

    if "runs_eagerly" not in request.node.name:
        monkeypatch.setattr("torchrl_rqiqn._compiled.report_failure", fail)
