import json
import resource
import signal
import subprocess
import sys
import time

import pytest
from PIL import Image

import torchrl_rqiqn as rq
from tests.helpers import RQIQN, rqiqn, tiny, tiny_run
from torchrl_rqiqn.cli.main import main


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
        ("train experiment=gym env.id=Pendulum-v1", "QuantileCritic"),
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


def test_an_oversized_replay_is_refused_under_a_memory_cap(tmp_path):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))

    done = rqiqn("train", "experiment=atari", "device=cpu", cwd=tmp_path, preexec_fn=cap)
    assert done.returncode == 1
    assert "the replay needs 7.4 GB" in done.stderr
    assert "replay.directory" in done.stderr


@pytest.mark.parametrize("name", ["007", "my run (é)=1,2"])
def test_paths_mean_what_was_typed(name, call, tmp_path):
    assert "| return" in call("train", *tiny("experiment=cartpole", f"run_dir={name}"))
    assert [path.name for path in tmp_path.iterdir()] == [name]
    assert "already in use" in call("train", f"run_dir={name}")
    assert "belongs to the run" in call(
        "evaluate", f"run_dir={name}", f"output={name}/summary.json"
    )


@pytest.mark.parametrize("mark", ["", "\ufeff"])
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
def test_a_launcher_gives_the_same_runs(launcher, cartpole_run, tmp_path):
    overrides = tiny("experiment=cartpole", "agent=qrdqn", "seed=0,1", "run_dir=sweep")
    done = rqiqn("train", "-m", f"hydra/launcher={launcher}", *overrides, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    runs = [*sorted((tmp_path / "sweep").iterdir()), cartpole_run]
    first, second, alone = (next(rq.load_policy(run).parameters()) for run in runs)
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
    assert "mean spread" in text
    assert (tmp_path / "rows.png").exists()
    assert "DIFFERENT " in call(
        *common, "parameter=length", "values=[5]", "threshold=0", "figure=f.png"
    )
    assert "gravity, length, masscart" in call(*common, "parameter=lenght", "values=[1]")
    assert "at least 164" in call(
        *common, "parameter=length", "values=[1]", "false_alarm_rate=0.01"
    )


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
