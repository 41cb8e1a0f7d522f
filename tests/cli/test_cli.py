import json
import resource
import signal
import subprocess
import sys
import time

import psutil
import pytest
import torch
from PIL import Image

import torchrl_rqiqn as rq
from tests.helpers import OWN_TASK, RQIQN, needs_compiler, rqiqn, tiny, tiny_run
from torchrl_rqiqn.configs.parsing import train_config
from torchrl_rqiqn.runs.folder import RunFolder


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("trian", "no command 'trian'"),
        ("train totl_frames=5", "unknown key 'totl_frames'"),
        ("train +agent.kapa=1", "unknown key 'agent.kapa'"),
        ("train seed=abc", "seed"),
        ("train seed", "seed"),
        ("train agent=dqm", "dqm"),
        ("train total_frames=-1", "total_frames must be at least 1"),
        ("train agent.gamma=1.5", "gamma must be from 0 to 1"),
        ("train optimizer.lr=nan", "lr must be"),
        ("train agent.p=3", "bounded=false"),
        ("train agent=dqn agent.risk=cvar", "DQN learns no distribution"),
        ("train env.physics.drag=-1", "drag"),
        ("train +env.training_physics.drag=-1", "drag"),
        ("train +env.training_physics.beams=3", "training_physics"),
        ("train +env.training_physics.drag=high", "drag"),
        ("train env.num_envs=10000000", "num_envs"),
        ("train env.rules.obstacles=100000", "obstacles"),
        ("train agent.fractions=100000", "fractions"),
        ("train experiment=atari replay.capacity=49000000", "GB of memory"),
        ("train experiment=atari env.game=Pnog", "pong"),
        ("train device=gpu", "device"),
        ("train evaluation.scenes=absent.json", "no scene file at absent.json"),
        ("train experiment=gym", "env.id is required"),
        ("train experiment=gym env.id=Nothing-v0", "Nothing"),
        ("train experiment=pendulum actions=discrete", "needs actions=continuous"),
        ("train total_frames=20000", "ends before the first update, at frame 20,128"),
        ("train schedule.warmup=0 total_frames=1000", "ends before the first update"),
        ("train agent.risk=cpw agent.risk_level=0.2", "at least 0.28"),
        ("train agent=dqn agent.munchausen=true", "agent.munchausen does not apply to agent=dqn"),
        ("train agent=c51 agent.radius.initial=1", "agent.radius.initial does not apply"),
        ("train agent.head=other", "agent.head must be one of"),
        ("train experiment=cartpole env.wrappers=[Clip]", "must be {_target_"),
        ("train experiment=cartpole env.wrappers=[{_target_:no.Such}]", "cannot import no.Such"),
        (
            "train experiment=cartpole env.wrappers=[{_target_:gymnasium.wrappers.ClipReward,x:1}]",
            "unexpected keyword argument 'x'",
        ),
        ("train network.encoder={_target_:torch.nn.Conv2d,in_channels:1}", "out_channels"),
        ("train +network.encoder._target_=torch.nn.Identity", "write network.encoder as a list"),
        ("train experiment=torchrl", "env._target_ is required"),
        ("train init_from=absent", "not a run folder"),
        ("resume", "run_dir is required"),
        ("evaluate run_dir=absent", "not a run folder"),
        ("evaluate run_dir=x risk=cvar risk_level=2", "risk_level"),
        ("resume run_dir=absent", "not a run folder"),
        ("export run_dir=x output=policy.txt", ".onnx"),
        ("report runs=[absent]", "no run folder"),
    ],
)
def test_a_mistake_is_one_line_and_writes_nothing(arguments, cause, call, tmp_path):
    message = call(*arguments.split())
    assert message.startswith("ERROR")
    assert cause in message
    assert "\n" not in message
    assert not list(tmp_path.iterdir())


def test_evaluate_shows_the_pretrained_boat_when_given_no_run(call):
    assert "| success " in call("evaluate", "episodes=2", "calibration_episodes=0")


@pytest.mark.parametrize("arguments", ["--help", "train --help", "train sed=1"])
def test_help_and_typos_do_not_import_torch(arguments, tmp_path):
    command = [sys.executable, "-X", "importtime", RQIQN, *arguments.split()]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, check=False)
    assert "Usage" in done.stdout or "unknown key" in done.stderr
    assert " torch\n" not in done.stderr


def cap():
    """Leaves a command about 2 GB beyond what torch's libraries map."""
    limit = psutil.Process().memory_info().vms if torch.version.cuda else 2 << 30
    resource.setrlimit(resource.RLIMIT_AS, (limit + (2 << 30),) * 2)


def test_an_oversized_network_is_refused_under_a_memory_cap(tmp_path):
    done = rqiqn("train", "network.encoder=[8192,8192,8192]", cwd=tmp_path, preexec_fn=cap)
    assert "narrow network.encoder" in done.stderr
    assert len(done.stderr.splitlines()) == 1


@pytest.mark.slow
def test_a_large_evaluation_works_under_a_memory_cap(tmp_path):
    words = ["evaluation.fractions=1024", "evaluation.episodes=2048", "env.evaluation_max_steps=1"]
    done = rqiqn("train", *tiny(*words, "network.encoder=[256]"), cwd=tmp_path, preexec_fn=cap)
    assert "2,048" in done.stdout, done.stderr


def test_an_oversized_replay_is_refused_under_a_memory_cap(tmp_path):
    done = rqiqn("train", "experiment=atari", "device=cpu", cwd=tmp_path, preexec_fn=cap)
    assert done.returncode == 1
    assert "the replay needs 7.4 GB" in done.stderr
    assert "replay.directory" in done.stderr


@pytest.mark.parametrize("name", ["007", "my run (é)=1,2", "bob's", "${y}", "'tis \\${"])
def test_paths_mean_what_was_typed(name, call, tmp_path):
    assert "| return" in call("train", *tiny("experiment=cartpole", f"run_dir={name}"))
    assert [path.name for path in tmp_path.iterdir()] == [name]
    assert "already in use" in call("train", f"run_dir={name}")
    assert "belongs to the run" in call(
        "evaluate", f"run_dir={name}", f"output={name}/summary.json"
    )
    assert "| cartpole rqiqn" in call("report", f"runs={name}", f"output={name}/out")


@pytest.mark.parametrize("mark", ["", "\ufeff", "# My recipe\r\n\r\n", "\ufeff---\r\n# Mine\r\n"])
def test_a_config_file_as_windows_saves_it(mark, call, tmp_path):
    (tmp_path / "mine/experiment").mkdir(parents=True)
    text = f"{mark}# @package _global_\r\ndefaults: [cartpole, _self_]\r\n\r\nname: mine\r\n"
    (tmp_path / "mine/experiment/mine.yaml").write_bytes(text.encode())
    call("train", *tiny("experiment=mine", "run_dir=run"), "--config-dir", "mine")
    assert json.loads((tmp_path / "run/summary.json").read_text())["experiment"] == "mine"


def test_a_sweep_and_its_report(call):
    call("train", "--multirun", *tiny("experiment=cartpole", "seed=0,1", "run_dir=sweep"))
    assert "| cartpole rqiqn | return | 2 " in call("report", "runs=[sweep]", "output=out")


@pytest.mark.parametrize("launcher", ["joblib", "submitit_local"])
@pytest.mark.slow
def test_a_launcher_gives_the_same_runs_on_a_users_task(launcher, cartpole_run, tmp_path):
    (tmp_path / "mine.py").write_text(OWN_TASK)
    own = ["env.id=mine:Mine-v0", "env.wrappers=[{_target_:mine.Same}]"]
    overrides = tiny("experiment=cartpole", "agent=qrdqn", "seed=0,1", "run_dir=sweep", *own)
    done = rqiqn("train", "-m", f"hydra/launcher={launcher}", *overrides, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    runs = [*sorted((tmp_path / "sweep").iterdir()), cartpole_run]
    first, second, alone = (
        RunFolder(run).load_weights("last")["actor"]["network.head.layers.0.weight"] for run in runs
    )
    assert first.equal(alone)
    assert not first.equal(second)


def test_evaluate_writes_figures_and_a_video(boat_run, call, tmp_path):
    more = ["episodes=3", "risk=adaptive", "output=a.json", "video=a.gif", "figures=pictures"]
    assert "success_strict" in call("evaluate", f"run_dir={boat_run}", *more)
    assert json.loads((tmp_path / "a.json").read_text())["episodes"] == 3
    assert Image.open(tmp_path / "a.gif").n_frames > 5
    assert (tmp_path / "pictures/trajectories.png").exists()


def test_an_atari_video_and_report(call, tmp_path):
    tiny_run(tmp_path / "run", "experiment=atari_fast", "total_frames=160")
    call("evaluate", "run_dir=run", "video=a.gif")
    assert Image.open(tmp_path / "a.gif").n_frames > 5
    (tmp_path / "b.csv").write_text("game,agent,iteration,mean,std\nPong,IQN,0,-19,1\n")
    text = call("report", "runs=run", "baseline=b.csv", "output=out")
    assert "58.7%" in text  # no point is scored in 30 steps, and 0 is 20.71 / 35.31 of the way
    assert "Not in the baseline" not in text


def test_shift(cartpole_run, call, tmp_path):
    common = ["shift", f"run_dir={cartpole_run}", "episodes=20", "calibration_episodes=60"]
    text = call(*common, "parameter=length", "values=[0.5,5]", "output=rows.json")
    same, longer = json.loads((tmp_path / "rows.json").read_text())
    assert (same["value"], same["delta_spread"], same["verdict"]) == (0.5, 0, "SAME")
    assert same["alarm_rate"] < 0.3
    assert longer["alarm_rate"] == 1
    assert longer["median_delay"] <= 5
    assert same["return"] == same["mean_length"] >= same["cvar"]["0.25"] >= same["return_minimum"]
    assert all(title in text for title in ("spread's verdict", "| return ", "| cvar_0.25 "))
    assert (tmp_path / "rows.png").exists()
    for threshold, verdict in ((0, "DIFFERENT"), (1e6, "SAME")):
        text = call(
            *common, "parameter=length", "values=[5]", f"threshold={threshold}", "figure=f.png"
        )
        assert text.splitlines()[2].split("|")[3].strip() == verdict
    assert "gravity, length, masscart" in call(*common, "parameter=lenght", "values=[1]")
    assert "at least 164" in call(
        *common, "parameter=length", "values=[1]", "false_alarm_rate=0.01"
    )


@pytest.mark.slow
def test_ctrl_c_saves_and_resume_finishes(tmp_path):
    overrides = tiny(
        "experiment=cartpole", "total_frames=8000", "run_dir=run", "evaluation.validations=40"
    )
    with subprocess.Popen(
        [RQIQN, "train", *overrides], cwd=tmp_path, stderr=subprocess.PIPE, text=True
    ) as job:
        while not (tmp_path / "run/checkpoints/best.pt").exists() and job.poll() is None:
            time.sleep(0.02)
        job.send_signal(signal.SIGINT)
        message = job.communicate()[1]
    assert job.returncode == 130
    assert message.strip().endswith("rqiqn resume run_dir=run")
    assert "Traceback" not in message
    assert "8,000 frames" in rqiqn("resume", "run_dir=run", cwd=tmp_path).stdout


def test_an_error_in_the_users_environment_names_its_file_and_line(tmp_path):
    (tmp_path / "mine.py").write_text(OWN_TASK.replace('{"mine": 7}', 'float("x")'))
    own = ["env.id=mine:Mine-v0", "env.wrappers=[{_target_:mine.Same}]"]
    message = rqiqn("train", *tiny("experiment=gym", *own), cwd=tmp_path).stderr
    assert message.strip().endswith("mine.py, line 7)")
    assert len(message.splitlines()) == 1


@pytest.mark.parametrize(("agent", "width"), [("dqn", 320), ("iqn", 640)])
def test_a_gymnasium_video_and_a_changed_task(agent, width, call, tmp_path):
    text = call("train", *tiny("experiment=cartpole", f"agent={agent}", "run_dir=run"))
    assert f"{agent} (dueling, 5-step): 320 frames" in text
    call("evaluate", "run_dir=run", "video=a.gif", "env.max_steps=5", "output=a.json")
    assert json.loads((tmp_path / "a.json").read_text())["length"] == 5
    with Image.open(tmp_path / "a.gif") as video:
        assert video.width == width
        assert 1 < video.n_frames <= 5  # equal frames are merged
    assert "unknown key 'env.kwarg'" in call("evaluate", "run_dir=run", "env.kwarg.x=1")
    assert "480 frames" in call("resume", "run_dir=run", "total_frames=480")


@pytest.mark.parametrize("parent", ["atari", "usv_best", "usv_paper"])
def test_an_experiment_keeps_the_tuning_of_those_that_it_inherits_from(parent, tmp_path):
    files = {
        "experiment/child": f"defaults: [{parent}, _self_]\nreplay: {{batch_size: 7}}",
        "experiment/grandchild": "defaults: [child, _self_]\noptimizer: {eps: 0.5}",
        "tuning/child_dqn": "seed: 9\noptimizer: {eps: 0.25}",
        "agent/mine": "defaults: [dqn, _self_]",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / f"{name}.yaml").write_text(f"# @package _global_\n{text}")
    search = f"hydra.searchpath=[file://{tmp_path}]"
    own = ["replay.batch_size=7", "seed=9", "optimizer.eps=0.5"]
    expected = train_config([f"experiment={parent}", "agent=dqn", *own])
    assert train_config([search, "experiment=grandchild", "agent=mine"]) == expected


@needs_compiler
@pytest.mark.slow
def test_the_default_command_compiles_and_learns(tmp_path):
    words = ["compile=true", "total_frames=200_000", "evaluation.episodes=100", "run_dir=run"]
    quiet = ["evaluation.validations=0", "evaluation.calibration_episodes=0", "progress=false"]
    done = rqiqn("train", *words, *quiet, cwd=tmp_path)
    assert "eagerly" not in done.stderr
    assert RunFolder(tmp_path / "run").read_summary()["evaluation"]["success"] > 0.6


def test_evaluate_takes_either_pretrained_boat_but_not_with_a_run(call, tmp_path):
    sizes = {"episodes": 2, "calibration_episodes": 0}
    call("evaluate", "boat=usv_general", "output=a.json", *(f"{k}={v}" for k, v in sizes.items()))
    expected = rq.evaluate(rq.pretrained_boat("usv_general"), **sizes)["returns"]
    assert json.loads((tmp_path / "a.json").read_text())["returns"] == expected
    assert "takes no run_dir" in call("evaluate", "boat=usv_best", "run_dir=run")
