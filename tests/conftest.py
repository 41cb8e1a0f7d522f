import os

import pytest
import torch

from tests.helpers import SHARED, tiny_run

os.environ["OMP_NUM_THREADS"] = "1"  # for the processes that tests start
torch.set_num_threads(1)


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


@pytest.fixture
def no_pictures(monkeypatch):
    """Drawing takes longer than a tiny run."""
    monkeypatch.setattr("torchrl_rqiqn.training.loop.draw_figures", lambda *_: {})
