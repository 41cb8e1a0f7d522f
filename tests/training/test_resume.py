import math
import multiprocessing
import os
import random
import resource
import shutil
import signal
import time
import zipfile

import gymnasium
import pytest
import torch

import torchrl_rqiqn as rq
from tests.helpers import needs_compiler, stop_at, tiny, tiny_run
from torchrl_rqiqn.reports.report import read_curve
from torchrl_rqiqn.runs.folder import RunFolder
from torchrl_rqiqn.training.learner import Learner
from torchrl_rqiqn.training.loop import Stopped

CARTPOLE = ("experiment=cartpole", "checkpoint.seconds=0")


def assert_same(first, second):
    for name in ("last", "best"):
        weights = (RunFolder(run).load_weights(name) for run in (first, second))
        torch.testing.assert_close(*weights, rtol=0, atol=0)
    for tag in ("train/loss", "episodes/return", "validation/return"):
        curves = [read_curve(RunFolder(run), tag).tolist() for run in (first, second)]
        assert curves[0] == curves[1] != []


def states(run):
    return sorted((run / "checkpoints").glob("state-*.pt"))


@pytest.fixture
def stopped(tmp_path):
    stop_at(160, lambda: tiny_run(tmp_path / "run", *CARTPOLE))
    return tmp_path / "run"


@pytest.mark.parametrize(
    "overrides",
    [
        ["experiment=usv", "env.actuator_noise=0.1", "env.sensor_noise=0.1"],
        [
            "experiment=usv_paper",
            "env.curriculum.1.frames=200",
            "agent=dqn",
            "schedule.update_every=16",
        ],
        ["experiment=cartpole", "agent=rainbow", "exploration.end=0.5"],
        ["experiment=gym", "env.id=Blackjack-v1", "agent.munchausen=true"],
        ["agent=c51", "experiment=gym", "env.id=tests.environments:Count-v0"],
        ["agent=fqf", "experiment=gym", "env.id=Taxi-v4"],
        pytest.param(
            ["compile=true", "experiment=cartpole", "exploration.longest_hold=5"],
            marks=[needs_compiler, pytest.mark.slow],
        ),
    ],
    ids=lambda overrides: overrides[0],
)
def test_a_stopped_and_moved_run_ends_bit_for_bit_the_same(overrides, tmp_path):
    stop_at(16, lambda: tiny_run(tmp_path / "run", *overrides), signal.SIGINT)
    stop_at(240, lambda: rq.resume(tmp_path / "run"))
    rq.resume(shutil.move(tmp_path / "run", tmp_path / "moved"))
    assert_same(tmp_path / "moved", tiny_run(tmp_path / "whole", *overrides))


def test_a_signal_during_the_final_evaluation_loses_nothing(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(
            "torchrl_rqiqn.training.loop.evaluate_actor", lambda *_: signal.raise_signal(15)
        )
        with pytest.raises(Stopped, match="at 320 frames"):
            tiny_run(tmp_path, "experiment=cartpole")
    monkeypatch.setattr(Learner, "learn", None)
    assert rq.resume(tmp_path)["updates"] == 16


def test_atari_resumes_with_its_open_episodes_closed(tmp_path):
    stop_at(
        160,
        lambda: tiny_run(
            tmp_path, "experiment=atari_fast", "replay.capacity=400", "env.max_steps=99"
        ),
    )
    stop_at(176, lambda: rq.resume(tmp_path))
    storage = rq.FrameStorage(336)
    storage.load_state_dict(RunFolder(tmp_path).load_state()["learner"]["replay"]["_storage"])
    steps = storage[:]
    assert len(steps) == 160
    assert steps["steps_to_next_obs"][-28:].tolist() == [7, 6, 5, 4, 3, 2, 1] * 4
    assert not steps["next", "terminated"].any()
    assert rq.resume(tmp_path)["updates"] == 16


@pytest.mark.slow
def test_thirty_kills_lose_no_more_than_one_interval(tmp_path):
    overrides = [*CARTPOLE, "total_frames=4800", "replay.prioritized=true"]
    run, chance, context = tmp_path / "run", random.Random(0), multiprocessing.get_context("fork")
    whole = tiny_run(tmp_path / "whole", *overrides, "checkpoint.seconds=999")
    reached, mid_save = context.Value("q", 0, lock=False), 0

    def work(delay, during_save):
        learn, sync, calls = Learner.learn, os.fsync, iter(range(10**6))

        def watched(self, frames):
            reached.value = frames
            if next(calls) == 1:
                signal.signal(signal.SIGALRM, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
                signal.setitimer(signal.ITIMER_REAL, delay)
                os.fsync = (lambda _: time.sleep(9)) if during_save else sync
            return learn(self, frames)

        Learner.learn = watched
        rq.resume(run) if run.exists() else tiny_run(run, *overrides)

    for kill in range(30):
        process = context.Process(target=work, args=(chance.uniform(0.001, 0.08), kill % 5 == 0))
        process.start()
        process.join(120)
        assert process.exitcode == -signal.SIGKILL
        mid_save += any((run / "checkpoints").glob(".*.partial"))
        assert RunFolder(run).load_state()["frames"] >= reached.value - 16
    assert mid_save >= 3
    rq.resume(run)
    assert_same(run, whole)


def test_a_full_disk_keeps_the_last_checkpoint(stopped, tmp_path):
    before, limits = states(stopped), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (before[-1].stat().st_size // 2, limits[1]))
    try:
        with pytest.raises(OSError, match=r"could not save .*state-"):
            rq.resume(stopped)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert states(stopped) == before
    assert len(before) == 2
    rq.resume(stopped)
    assert_same(stopped, tiny_run(tmp_path / "whole", *CARTPOLE))


@pytest.mark.parametrize("damage", ["cut", "flipped", "empty"])
def test_a_damaged_checkpoint_falls_back(damage, stopped, tmp_path, capsys):
    newest = states(stopped)[-1]
    data = bytearray(newest.read_bytes())
    largest = max(zipfile.ZipFile(newest).infolist(), key=lambda entry: entry.file_size)
    data[largest.header_offset + 1000] ^= 1
    newest.write_bytes({"cut": data[:-100], "flipped": data, "empty": b""}[damage])
    rq.resume(stopped)
    assert f"{newest} is damaged; falling back" in capsys.readouterr().err
    assert_same(stopped, tiny_run(tmp_path / "whole", *CARTPOLE))


def test_a_newer_format_is_refused_by_name(stopped):
    torch.save({"format_version": 99}, states(stopped)[-1])
    with pytest.raises(ValueError, match=r"state-0+160.pt has format version 99"):
        rq.resume(stopped)


def test_a_checkpoint_runs_no_code(stopped, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    torch.save({"format_version": 1, "actor": Trap()}, stopped / "checkpoints/best.pt")
    with pytest.raises(ValueError, match="more than tensors"):
        rq.load_policy(stopped)
    assert not (tmp_path / "sprung").exists()


def test_two_processes_cannot_write_one_run(stopped):
    with RunFolder(stopped).locked(), pytest.raises(FileExistsError, match="another process"):
        rq.resume(stopped)


def test_a_finished_run_is_left_alone(cartpole_run):
    assert rq.resume(cartpole_run)["seconds"] == RunFolder(cartpole_run).read_summary()["seconds"]


class Failing(gymnasium.ObservationWrapper):
    def __init__(self):
        super().__init__(gymnasium.make("CartPole-v1"))
        self.seen = 0

    def observation(self, observation):
        self.seen += 1
        return observation * (math.nan if self.seen > 45 else 1)


gymnasium.register("Failing-v0", lambda: Failing())


@pytest.mark.parametrize(
    ("fault", "source"),
    [
        ("env.id=Failing-v0", "environment's 'observation'"),
        ("optimizer.lr=1e30", "the (loss|weights)"),
    ],
)
def test_a_number_that_is_not_finite_stops_the_run(fault, source, tmp_path):
    with pytest.raises(FloatingPointError, match=source):
        rq.train(tiny(f"run_dir={tmp_path}", *CARTPOLE, fault, "evaluation.validations=0"))
    assert RunFolder(tmp_path).load_state()["frames"] >= 64
    assert all(weights.isfinite().all() for weights in rq.load_policy(tmp_path).parameters())
