"""CSV logs, the commands that read them, and the monitor in ONNX."""

import csv
import json

import numpy as np
import onnxruntime
import pytest
import torch

import torchrl_rqiqn as rq
from tests.helpers import ROOT
from tests.monitor.plant import simulate, write_log
from torchrl_rqiqn.monitor import CsvLog, LogColumns
from torchrl_rqiqn.tasks import Split

COLUMNS = LogColumns(["a", "°C"], ["u"])


def read(path, text, columns=COLUMNS, encoding="utf-8", **options):
    path.write_bytes(text.encode(encoding))
    return torch.cat(list(CsvLog(path, columns, **options)))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("a,°C,u\n0.5,2,3\n-1e3,5,6\n", "utf-8"),
        ('u,note,"°C", A \r\n3,"x,\ny",2,"0.5"\r\n\r\n6,,5, -1000\r\n,,,\r\n', "utf-8-sig"),
        ("Test rig 7\n\na;°C;u\n0,5;2;3;\n-1000,0;5;6;", "cp1252"),
        ("a\t°C\tu\r0.5\t2\t3\r-1000\t5\t6\r", "utf-16"),
        ("a,°C,u\n1/s,,N m\n0.5,2,3\n\N{MINUS SIGN}1000,5,6\n", "utf-8"),
    ],
)
def test_a_log_is_read_as_it_was_really_saved(text, encoding, tmp_path):
    (step,) = read(tmp_path / "log.csv", text, encoding=encoding)
    found = [step[key].tolist() for key in ("observation", "action", ("next", "observation"))]
    assert found == [[0.5, 2], [3], [-1000, 5]]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("1,2,3\n1,2,3\n1,2,3\n1,,3", "row 4 below the header has a gap in '°C'"),
        ("1,2,3\nNaN,2,3", "row 2 .* 'NaN' in 'a'"),
        ("NaN,n/a,\n1,2,3", "row 1 .* 'NaN' in 'a'"),
        ("1,2,3\n,,\n1,2,3", "row 2 .* is empty"),
        ("1,2,3\n1,2,inf", "row 2 .* 'inf' in 'u'"),
        ("1,2,3\n1,2,3,4", "row 2 .* more cells"),
        ('1,2,3\n"1,250",2,3', "row 2 .* decimal_comma=true"),
        ("", "no rows"),
    ],
)
def test_a_fault_is_named_by_its_row(rows, cause, tmp_path, monkeypatch):
    monkeypatch.setattr("torchrl_rqiqn.monitor.logs.PIECE", 2)
    with pytest.raises(ValueError, match=cause):
        read(tmp_path / "log.csv", f"a,°C,u\n{rows}\n")


@pytest.mark.parametrize("piece", [1, 2, 3, 9])
def test_no_transition_joins_two_episodes(piece, tmp_path, monkeypatch):
    monkeypatch.setattr("torchrl_rqiqn.monitor.logs.PIECE", piece)
    text = "a,run\n" + "".join(f"{row},{run}\n" for row, run in enumerate("xxxyzzxx", 1))
    steps = read(tmp_path / "log.csv", text, LogColumns(["a"], [], episode="run"))
    assert steps["row"].tolist() == steps["next", "observation"][:, 0].tolist() == [2, 3, 6, 8]
    assert steps["is_init"][1:, 0].tolist() == [False, True, True]


def test_from_logs_to_alarms_and_the_same_ones_in_onnx(call, tmp_path):
    normal = write_log(tmp_path / "normal.csv", *simulate(4000, 0)).read_bytes()
    seen, actions = simulate(600, 1, gain=0.8, onset=400)
    write_log(tmp_path / "new.csv", seen, actions)
    calibrate = ["calibrate", "log=normal.csv", "observation=[pressure (Pa),=flow,mode]"]
    calibrate += ["action=[u,v]", "run_length=500"]
    assert "500 steps apart" in call(*calibrate, "output=m.pt")
    watch = ["watch", "monitor=m.pt", "log=new.csv"]
    assert "| residual | =flow " in call(*watch, "output=alarms.csv")
    rows = list(csv.DictReader((tmp_path / "alarms.csv").read_text().splitlines()))
    alarms = [int(row["alarm"]) for row in rows]
    assert [int(row["row"]) for row in rows] == list(range(1, 601))
    assert sum(alarms[:400]) < 3 < 10 < sum(alarms[400:]) < 100  # it starts afresh after each
    assert rows[alarms.index(1, 400)]["column"] == "'=flow"
    assert (tmp_path / "alarms.png").exists()

    assert "no list of alarms" in call(*watch, "output=normal.csv")
    assert (tmp_path / "normal.csv").read_bytes() == normal
    (tmp_path / "weights.pt").write_text("mine")
    assert "is no monitor" in call(*calibrate, "output=weights.pt")
    assert "no column 'w'; it has 'pressure (Pa)'" in call(*watch, "action=[u,w]", "output=a.csv")
    assert "run_length is required" in call(*calibrate[:-1], "output=m.pt")

    call("export", "monitor=m.pt", "output=m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    names = json.loads(session.get_modelmeta().custom_metadata_map["columns"])
    state, found = np.zeros((1, session.get_inputs()[-1].shape[1]), np.float32), [""]
    seen[-1, 0] = np.nan
    for row in range(599):
        given = {"observation": seen[[row]], "action": actions[[row]], "state": state}
        alarm, _, column, _, state = session.run(
            None, given | {"next_observation": seen[[row + 1]]}
        )
        found.append(names[column[0]] if alarm[0] else "")
    assert found[:-1] == [row["column"].lstrip("'") for row in rows[:-1]]
    assert found[-1] == "pressure (Pa)"


def test_a_runs_monitor_is_saved_and_exported_with_its_policy(cartpole_run, call, tmp_path):
    run = f"run_dir={cartpole_run}"
    assert "spread, surprise, residual" in call("calibrate", run, "episodes=60", "output=m.pt")
    call("export", run, "monitor=m.pt", "output=both.onnx")
    task, actor = rq.load_run(cartpole_run)
    monitor = rq.ShiftMonitor.load(tmp_path / "m.pt")
    env = task.env(Split.TEST, range(2))
    env.envs[1].unwrapped.gravity *= 1.3
    steps = env.append_transform(monitor).rollout(30, actor).detach()

    session = onnxruntime.InferenceSession(tmp_path / "both.onnx")
    state = np.zeros((2, session.get_inputs()[-1].shape[1]), np.float32)
    first = steps["next"][:, 0].clone().zero_().set("observation", steps["observation"][:, 0])
    for after in (first, *steps["next"].unbind(1)):
        given = {key: after[key][:, 0].numpy() for key in ("reward", "terminated")}
        given |= {"observation": after["observation"].numpy(), "risk_level": np.ones(2, "f")}
        *_, alarm, _, _, scores, state = session.run(None, given | {"monitor_state": state})
        assert alarm.tolist() == after["shift_alarm"][:, 0].tolist()
        np.testing.assert_allclose(scores, after["shift_scores"], rtol=0.01, atol=0.05)
    assert steps["next", "shift_alarm"].any(1).flatten().tolist() == [False, True]

    last = steps["next", "observation"][1, -1:]
    seen, actions = torch.cat([steps["observation"][1], last]), steps["action"][1]
    write_log(tmp_path / "log.csv", seen, np.append(actions, 0)[:, None], "x,v,a,w,push")
    words = "watch monitor=m.pt log=log.csv observation=[x,v,a,w] action=[push] output=a.csv"
    text = call(*words.split())
    assert "lacks what these signals read: spread, surprise" in text
    assert "| residual | w " in text or "| residual | v " in text


def test_what_onnx_cannot_hold_is_refused(tmp_path):
    stored = rq.ShiftMonitor.load(ROOT / "tests/formats/1/monitor.pt")
    with pytest.raises(ValueError, match="format 1"):
        rq.export_monitor(stored, tmp_path / "m.onnx")
