"""The examples run, and their agents learn."""

import importlib

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.helpers import ROOT


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "docs/examples")
    return lambda name: importlib.import_module(name).main


def test_the_stock_trainer(example):
    results = example("trainer")()
    assert results["return"] > 100  # random play lasts 22 steps
    assert results["radius"] < 1e-6


def test_a_shared_encoder(example):
    assert min(example("shared_encoder")().values()) > 100


def test_offline_training_beats_its_data(example):
    results = example("offline")()
    assert results["learned"] > max(300, 2 * results["behaviour"])


def test_pendulum(example):
    assert example("pendulum")()["return"] > -200


@pytest.mark.parametrize(
    ("memory", "low", "high"), [("gru", 0.95, 1), ("lstm", 0.95, 1), (None, -0.25, 0.25)]
)
def test_only_memory_solves_the_memory_task(memory, low, high, example):
    assert low <= example("recurrent")(memory)["return"] <= high


def test_the_fallback_drives_until_the_agent_has_adapted(example, tmp_path):
    results = example("adapt")(str(tmp_path))
    assert results["normal"]["alarms"] < 0.15
    assert results["shifted, unguarded"]["steps"] < 20
    assert results["shifted, guarded"]["alarms"] == 1
    assert results["shifted, guarded"]["steps"] > 150
    assert results["adapted, guarded"]["alarms"] < 0.15
    assert results["adapted, unguarded"]["steps"] > 150
    assert (
        EventAccumulator(str(tmp_path / "fine-tuning")).Reload().Scalars("shift/alarm")[1].value
        > 0.5
    )
