import copy
import json
import math
import shutil
from dataclasses import replace

import gymnasium
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensordict.nn import TensorDictModule
from torchrl.data import Categorical

import torchrl_rqiqn as rq
from tests.helpers import OPEN_WATER, ROOT, make_agent, needs_cuda, tiny, tiny_run, transitions
from torchrl_rqiqn.configs.parsing import train_config
from torchrl_rqiqn.configs.schema import OptimizerConfig
from torchrl_rqiqn.envs.usv import Physics, random_scenes
from torchrl_rqiqn.envs.usv.benchmark import BENCHMARK_RULES
from torchrl_rqiqn.evaluation.calibration import calibration
from torchrl_rqiqn.reports.report import read_curve
from torchrl_rqiqn.runs.folder import RunFolder
from torchrl_rqiqn.tasks import Split, make_task
from torchrl_rqiqn.training.logs import EpisodeStatistics
from torchrl_rqiqn.training.loop import Run
from torchrl_rqiqn.training.optimizer import OptimizerStep


def test_a_run_folder_has_everything(boat_run):
    summary = json.loads((boat_run / "summary.json").read_text())
    assert (summary["format_version"], summary["frames"], summary["updates"]) == (5, 320, 16)
    results = summary["evaluation"]
    assert results["success"] + results["collision"] + results["timeout"] == 1
    assert {"episodes", "return", "success_strict", "time", "energy"} < results.keys()
    assert sorted(path.name for path in (boat_run / "checkpoints").iterdir()) == [
        "best.pt",
        "last.pt",
    ]
    assert (boat_run / "figures/trajectories.png").stat().st_size > 10_000
    events = EventAccumulator(str(boat_run / "tensorboard")).Reload()
    assert events.Tags()["images"] == ["returns", "trajectories"]
    assert events.PluginTagToContent("hparams")
    radius = read_curve(RunFolder(boat_run), "train/radius")[:, 1]
    assert radius[0] > 0.9 > 1e-6 > radius[-1]
    documented = (ROOT / "docs/runs.md").read_text()
    tags = [
        tag for tag in events.Tags()["scalars"] if not tag.startswith(("validation", "evaluation"))
    ]
    assert len(tags) >= 10
    assert [tag for tag in tags if f"`{tag}`" not in documented] == []


def test_evaluating_twice_gives_the_reported_figures_and_draws_nothing(boat_run):
    before = torch.get_rng_state()
    reported = json.loads((boat_run / "summary.json").read_text())["evaluation"]
    assert rq.evaluate(boat_run) == rq.evaluate(boat_run) == reported
    assert torch.equal(torch.get_rng_state(), before)


def test_validation_leaves_training_as_it_was(tmp_path):
    noisy = ["experiment=cartpole", "env.sensor_noise=0.1"]
    runs = [tiny_run(tmp_path / str(n), *noisy, f"evaluation.validations={n}") for n in (0, 5)]
    torch.testing.assert_close(
        *(RunFolder(run).load_weights("last") for run in runs), rtol=0, atol=0
    )


def test_the_best_weights_are_reported(tmp_path, monkeypatch):
    scores = iter([1, 5, 2, 0])
    monkeypatch.setattr(
        "torchrl_rqiqn.criteria.mean.Settings.validate", lambda *_: ({}, [next(scores)])
    )
    summary = rq.train(
        tiny(f"run_dir={tmp_path}", "experiment=cartpole", "evaluation.validations=4")
    )
    assert (
        summary["weights_from_frame"] == RunFolder(tmp_path).load_weights("best")["frames"] == 160
    )


def test_the_number_of_environments_changes_no_schedule(tmp_path, monkeypatch):
    copies, seen = [], []
    monkeypatch.setattr("torchrl.objectives.HardUpdate.step", lambda _: copies.append(1))
    for envs in (1, 16):
        summary = rq.train(
            tiny(f"run_dir={tmp_path}/{envs}", "experiment=cartpole", f"env.num_envs={envs}")
        )
        tags = ("train/radius", "train/epsilon", "train/learning_rate")
        curves = [read_curve(RunFolder(summary["run_dir"]), tag).tolist() for tag in tags]
        seen.append((summary["updates"], len(copies), curves))
        copies.clear()
    assert seen[0] == seen[1]
    assert seen[0][:2] == ((320 - 64) / 16, (320 - 64) / 64)


@pytest.mark.parametrize(
    ("experiment", "key"), [("usv_paper", "pose"), ("cartpole", "observation")]
)
def test_seeds_and_splits_share_no_start(experiment, key):
    def starts(seed, split):
        env = make_task(train_config([f"experiment={experiment}", f"seed={seed}"])).env(
            split, range(8)
        )
        state = env.reset()
        return env.world.obstacles[:, 0].T if key == "pose" else state[key]

    streams = [starts(1, Split.TRAINING), *(starts(0, split) for split in Split)]
    assert len(torch.cat(streams).unique(dim=0)) == 8 * len(streams)
    assert torch.equal(starts(0, Split.TEST), starts(1, Split.TEST))


def test_a_second_run_refuses_the_folder(boat_run):
    before = {path: path.read_bytes() for path in boat_run.rglob("*") if path.is_file()}
    with pytest.raises(FileExistsError, match="already in use"):
        tiny_run(boat_run)
    assert before == {path: path.read_bytes() for path in boat_run.rglob("*") if path.is_file()}


def test_a_moved_run_keeps_its_scenes(tmp_path):
    random_scenes(3, seed=5).save(tmp_path / "mine.json")
    run = tiny_run(
        tmp_path / "run", f"evaluation.scenes={tmp_path}/mine.json", "evaluation.episodes=null"
    )
    expected = rq.evaluate(run)
    (tmp_path / "mine.json").unlink()
    assert rq.evaluate(shutil.move(run, tmp_path / "moved")) == expected
    assert expected["episodes"] == 3


def test_the_boats_metrics(tmp_path):
    straight = {**OPEN_WATER, "goal": [20, 10], "speed": 2}
    (tmp_path / "s.json").write_text(
        json.dumps([straight, {**straight, "obstacles": [[15, 10, 1]]}])
    )
    task = make_task(
        train_config([f"evaluation.scenes={tmp_path}/s.json", "env.physics.goal_radius=2.5"])
    )
    full_ahead = TensorDictModule(lambda done: torch.full((len(done),), 7), ["done"], ["action"])
    steps = rq.play(
        task.env(Split.TEST, range(2)), full_ahead, [("next", name) for name in task.outcomes]
    )
    metrics = {
        name: values.tolist() for name, values in task.episode_metrics(steps, Split.TEST).items()
    }
    # A metre an action cancels its cost: the goal comes with the 8th, the obstacle with the 4th.
    assert metrics["return"] == pytest.approx([100 * 0.99**7, -50 * 0.99**3], abs=1e-3)
    assert (metrics["success"], metrics["collision"]) == ([True, False], [False, True])
    assert (metrics["time"][0], metrics["energy"][0]) == (4, 8)
    assert math.isnan(metrics["time"][1])


def test_the_tally_follows_episodes_across_batches():
    tally, ends = (
        EpisodeStatistics(2, []),
        torch.tensor([[0, 1, 0, 0, 1, 0], [0, 0, 0, 1, 0, 0]]).bool(),
    )
    steps = transitions(ends, ends.long(), torch.arange(12).view(2, 6), ends, ends)
    for batch in steps.set(("next", "truncated"), torch.zeros(2, 6, 1).bool()).split(3, 1):
        tally.add_batch(batch)
    means = tally.pop()
    assert (means["episodes/return"], means["episodes/length"]) == (
        (1 + 9 + 30) / 3,
        (2 + 3 + 4) / 3,
    )


class Coin(gymnasium.Env):
    """Pays 1 at each step, and ends with chance 0.2."""

    observation_space, action_space = gymnasium.spaces.Discrete(1), gymnasium.spaces.Discrete(1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, 1 + 1e-3 * self.np_random.normal(), self.np_random.random() < 0.2, False, {}


gymnasium.register("Coin-v0", Coin, max_episode_steps=12)


@pytest.mark.parametrize(("stretch", "error"), [(1, 0), (0, 0.5)])
def test_calibration_of_known_quantiles(stretch, error):
    # At gamma 0.6 the horizon is 10, so 3 steps of 12 count, and many episodes are truncated.
    task = make_task(train_config(["experiment=gym", "env.id=Coin-v0", "agent.gamma=0.6"]))
    steps = torch.distributions.Geometric(0.2).sample([50_000]) + 1
    returns = (1 - 0.6 ** steps.clamp_max(11)) / 0.4 + 1e-3 * torch.randn(50_000)

    def true(tau):
        return stretch * returns.quantile(tau[0]).expand_as(tau).unsqueeze(-1)

    actor = rq.QuantileActor(TensorDictModule(true, ["tau"], ["quantiles"]), Categorical(1))
    results = calibration(task, actor, 2000)
    assert results["calibration_error"] == pytest.approx(error, abs=0.03)
    assert results["calibration_steps"] == pytest.approx(2000 * (1 + 0.8 + 0.64), rel=0.03)
    assert results["crossing_rate"] == 0


def test_atari_learns_from_clipped_rewards_and_reports_whole_scores(tmp_path):
    config = train_config(
        tiny("experiment=atari_fast", "env.game=Qbert", "agent.n_step=1", "env.max_steps=900")
    )
    run = Run(make_task(config), RunFolder(tmp_path))
    raw = 0
    for _, batch in zip(range(40), run.experience.collector, strict=False):
        run.statistics.add_batch(batch)
        run.learner.remember(batch)
        raw += batch["next", "reward"].sum()
    assert run.learner.replay["next", "reward"].max() == 1
    assert run.statistics.sums[0] + run.statistics.open[:, 0].sum() == raw >= 25


def test_the_replay_can_live_on_disk(tmp_path):
    more = ["experiment=cartpole", "checkpoint.seconds=0"]
    runs = (
        tiny_run(tmp_path / "a", *more),
        tiny_run(tmp_path / "b", *more, f"replay.directory={tmp_path}"),
    )
    torch.testing.assert_close(
        *(RunFolder(run).load_weights("last") for run in runs), rtol=0, atol=0
    )


def test_the_chains_distribution_is_learned_by_the_check_loss_and_not_by_huber(tmp_path):
    def error(agent):
        short = [
            "total_frames=24000",
            "schedule.target_every=640",
            "evaluation.calibration_episodes=0",
        ]
        overrides = [
            "experiment=chain",
            f"agent={agent}",
            f"run_dir={tmp_path / agent}",
            "progress=false",
        ]
        return rq.train([*overrides, *short, "evaluation.episodes=1"])["evaluation"]

    robust, huber = error("rqiqn"), error("iqn")
    assert robust["true_deviation"] == pytest.approx(0.99**3 * math.sqrt(5), abs=0.01)
    assert robust["wasserstein"] < 0.25 < 0.7 < huber["wasserstein"]


def test_training_physics_reaches_neither_evaluation_nor_the_navigator():
    task = make_task(train_config(["+env.training_physics.turn_rate=0.1"]))
    trained, tested = (task.env(split, range(1)) for split in (Split.TRAINING, Split.VALIDATION))
    assert trained.base_env.physics.turn_rate == 0.1
    assert tested.base_env.physics == task.features(Split.TRAINING).navigator.physics == Physics()


@pytest.mark.parametrize("recipe", ["usv_best", "usv_general"])
def test_a_pretrained_boat_is_small_and_good(recipe):
    folder = rq.pretrained_boat(recipe)
    assert sum(file.stat().st_size for file in folder.rglob("*")) < 2e6
    assert rq.evaluate(folder, episodes=100, calibration_episodes=0)["success_strict"] >= 0.93


def test_the_crowded_boat_is_its_recipes_and_arrives_among_twenty_obstacles(tmp_path):
    folder, file = rq.pretrained_boat("usv_crowded"), tmp_path / "scenes.json"
    stored, recipe = RunFolder(folder).read_config(), train_config(["experiment=usv_crowded"])
    for part in ("total_frames", "env", "network", "evaluation"):
        assert getattr(stored, part) == getattr(recipe, part)
    random_scenes(200, 0, replace(BENCHMARK_RULES, vortices=12, obstacles=20)).save(file)
    assert rq.evaluate(folder, scenes=str(file), calibration_episodes=0)["success"] >= 0.94


def test_an_update_equals_torchs_own_adam_and_clipping():
    _, ours, _ = make_agent("rqiqn", torch.nn.Linear(5, 8), 8, 3)
    theirs, batch = (
        copy.deepcopy(ours),
        transitions(torch.randn(4, 5), [0, 1, 2, 0], 9, torch.randn(4, 5)),
    )
    settings = OptimizerConfig(0.01, eps=0.1, max_grad_norm=0.5)
    descent = OptimizerStep(ours, list(ours.parameters()), settings, bfloat16=False)
    optimizer = torch.optim.Adam(theirs.parameters(), 0.01, eps=0.1)
    for _ in range(5):
        descent.step(batch)
        optimizer.zero_grad()
        theirs(batch.copy())["loss"].backward()
        assert torch.nn.utils.clip_grad_norm_(theirs.parameters(), 0.5) > 0.5
        optimizer.step()
    torch.testing.assert_close(list(ours.parameters()), list(theirs.parameters()))


@needs_cuda
@pytest.mark.parametrize("experiment", ["usv", "cartpole", "atari_fast"])
def test_a_gpu_run_loads_on_the_cpu(experiment, tmp_path):
    policy = rq.load_policy(tiny_run(tmp_path, f"experiment={experiment}", "device=cuda"))
    assert all(parameter.is_cpu for parameter in policy.parameters())
