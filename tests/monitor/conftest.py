import pytest

import torchrl_rqiqn as rq
from tests.monitor.plant import simulate
from torchrl_rqiqn.monitor import recording


@pytest.fixture(scope="session")
def stream_monitor():
    return rq.ShiftMonitor().calibrate(recording(*simulate(20_000, 0)), run_length=200)
