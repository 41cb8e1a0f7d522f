"""Nothing is lost, and a run folder is data."""

import json
import shutil
import sys

import pytest
from PIL import Image

import torchrl_rqiqn as rq
from tests.helpers import gym_run, stop_at, tiny_run
from torchrl_rqiqn._files import write_atomically


@pytest.fixture
def run(cartpole_run, tmp_path):
    return shutil.copytree(cartpole_run, tmp_path / "run")


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new, 1))


def test_writers_at_work_together_share_nothing(tmp_path):
    with write_atomically(tmp_path / "s1.png") as one, write_atomically(tmp_path / "s2.png") as two:
        one.write(b"first")
        two.write(b"second")
    contents = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    assert contents == {"s1.png": b"first", "s2.png": b"second"}


def test_files_that_the_user_did_not_name_are_kept(run, call, tmp_path):
    theirs = [
        tmp_path / name for name in ("study.png", "calibration.png", "curves.png", "report.md")
    ]
    for path in theirs[:3]:
        Image.new("RGB", (2, 2)).save(path)
    theirs[3].write_text("My notes")
    before = [path.read_bytes() for path in theirs]
    shift = "shift run_dir=run parameter=length values=[1] episodes=2 calibration_episodes=31"
    for _ in range(2):  # the second time, our own files are replaced
        assert "study-2.png" in call(*shift.split(), "output=study.json")
        assert "calibration-2.png" in call(
            "evaluate", "run_dir=run", "figures=.", "calibration_episodes=2"
        )
        assert "report-2.md" in call("report", "runs=run", "output=.")
    assert [path.read_bytes() for path in theirs] == before
    assert "(curves-2.png)" in (tmp_path / "report-2.md").read_text()
    edit(tmp_path / "report-2.md", "| task", "My remark\n| task")
    assert "report-3.md" in call("report", "runs=run", "output=.")
    call(*shift.split(), "figure=study.png")
    assert theirs[0].read_bytes() != before[0]


@pytest.mark.parametrize("path", ["run/nope/../summary.json", "link.json", "alias/summary.json"])
def test_a_runs_own_files_are_guarded_under_any_name(path, run, call, tmp_path):
    (tmp_path / "link.json").symlink_to(run / "summary.json")
    (tmp_path / "alias").symlink_to(run)
    assert "belongs to the run" in call("evaluate", "run_dir=run", f"output={path}")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("id: CartPole-v1", "id: {}:CartPole-v1"),
        ("wrappers: []", "wrappers: [{{_target_: {}.Wrapper}}]"),
        ("encoder:\n", "encoder:\n  - _target_: {}.Network\n"),
    ],
)
@pytest.mark.parametrize("inside", [False, True])
def test_no_module_is_imported_from_a_run_folder(old, new, inside, run, tmp_path, monkeypatch):
    (run / "payload.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    edit(run / "config.yaml", old, new.format("payload" if inside else "run.payload"))
    monkeypatch.chdir(run if inside else tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    try:
        with pytest.raises(ValueError, match="lies in the run folder"):
            rq.load_run(run)
    finally:
        sys.modules.pop("run", None)
    assert not (tmp_path / "ran").exists()


def test_a_runs_text_is_neither_expanded_nor_sent_to_the_terminal(run, call, tmp_path, monkeypatch):
    monkeypatch.setenv("SECRET", "hunter2")
    edit(run / "config.yaml", "name: cartpole", "name: ${oc.env:SECRET}")
    summary = json.loads((run / "summary.json").read_text())
    summary["agent"], summary["evaluation"]["\x1b[2J\x9b0m"] = "\x1b[2J", 1.0
    (run / "summary.json").write_text(json.dumps(summary))
    shown = call("report", "runs=run", "output=out") + call("resume", "run_dir=run")
    shown += (tmp_path / "out/report.md").read_text()
    edit(run / "config.yaml", "id: CartPole-v1", 'id: "\\e[2J"')
    shown += call("evaluate", "run_dir=run")
    assert "{oc.env:SECRET}" in shown
    assert "cannot make env.id" in shown
    assert not any(text in shown for text in ("hunter2", "\x1b", "\x9b"))


def test_missing_best_weights_are_never_replaced_by_the_last(run, tmp_path):
    (run / "checkpoints/best.pt").unlink()
    unvalidated = gym_run(tmp_path / "other", "Short", "evaluation.validations=0")
    for folder, settings in ((run, {}), (unvalidated, {"weights": "best"})):
        with pytest.raises(FileNotFoundError, match="no best weights"):
            rq.load_policy(folder, **settings)
    assert rq.evaluate(unvalidated)["return"] == 4


def test_a_replay_on_disk_resumes_from_another_folder_or_machine(tmp_path, monkeypatch, capsys):
    (tmp_path / "home/disk").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "home")
    stop_at(96, lambda: tiny_run(tmp_path / "run", "experiment=cartpole", "replay.directory=disk"))
    monkeypatch.chdir(tmp_path)
    files = []

    def look(*_):
        files.extend(tmp_path.glob("home/disk/*/observation.memmap"))

    stop_at(160, lambda: rq.resume("run", callbacks=[look]))
    assert files
    shutil.rmtree(tmp_path / "home")
    assert rq.resume("run")["updates"] == 16
    assert "replay goes in the run" in capsys.readouterr().err
