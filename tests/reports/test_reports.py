import json
import re
import shutil

import numpy as np
import pytest

from torchrl_rqiqn.reports.atari import human_normalised, read_baseline
from torchrl_rqiqn.reports.comparison import Group, Result
from torchrl_rqiqn.reports.figures import plot_curves
from torchrl_rqiqn.reports.report import write_report
from torchrl_rqiqn.reports.statistics import interquartile_mean, mean_interval
from torchrl_rqiqn.reports.tables import as_text
from torchrl_rqiqn.runs.folder import RunFolder

CSV = "game,agent,iteration,mean,std,seeds\nPong,IQN,0,-19.5,0.25,5\nPong,IQN,1,-15.0,1.5,5\n"


def test_statistics():
    assert interquartile_mean([1, 2, 3, 4, 5, 6, 7, 1000]) == 4.5
    assert interquartile_mean([0, 10, 100]) == pytest.approx(110 / 3)  # as rliable gives


@pytest.mark.parametrize("seeds", [2, 3, 5])
def test_the_interval_covers_the_truth_95_times_in_100(seeds):
    low, high = mean_interval(np.random.default_rng(0).normal(7, 3, (seeds, 20_000)))
    assert np.mean((low < 7) & (high > 7)) == pytest.approx(0.95, abs=0.005)


def test_an_agent_keeps_its_colour_where_it_ranks_differently():
    def group(agent, task):
        return Group(agent, [Result("", 0, {}, {}, np.eye(2), "return", task)])

    ranked = [group("a", "one"), group("b", "one"), group("b", "two"), group("a", "two")]
    first, second = (
        {line.get_label(): line.get_color() for line in axes.lines}
        for axes in plot_curves(ranked, {}).axes
    )
    assert first == second
    assert len(set(first.values())) == 2


def test_atari_scores():
    assert human_normalised("Battle_Zone", 37187.5) == 100
    assert human_normalised("pong", -20.71) == 0
    assert human_normalised("Tetris", 1) is None


@pytest.mark.parametrize(
    "text",
    [
        CSV,
        "\ufeff" + CSV.replace("\n", "\r\n,,,,,\r\n\r\n"),
        CSV.upper().replace(",", "\t"),
        CSV.replace(",", ";").replace(".", ","),
        "Dopamine's curves\n\n" + CSV.replace(",", ", "),
    ],
)
def test_baselines_as_people_save_them(text, tmp_path):
    (tmp_path / "b.csv").write_bytes(text.encode())
    assert read_baseline(tmp_path / "b.csv")["pong"]["iqn"].tolist() == [
        [1, -19.5, 0.25],
        [2, -15, 1.5],
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CSV.replace("-15.0", '"1,234"'), "line 3: '1,234'"),
        (CSV.replace("-15.0", "-15,0"), "line 3 has 7 cells"),
        (CSV.replace("mean", "score"), "columns game, agent, iteration, mean, std"),
        (CSV.replace("IQN,1", "IQN,0"), "line 3 gives Pong, IQN a second score"),
    ],
)
def test_ambiguous_baselines_name_the_cause(text, cause, tmp_path):
    (tmp_path / "b.csv").write_text(text)
    with pytest.raises(ValueError, match=cause):
        read_baseline(tmp_path / "b.csv")


def test_thousands_separators_that_cannot_be_decimal_marks(tmp_path):
    (tmp_path / "b.csv").write_text(CSV.replace("-15.0", '"1,234.5"'))
    assert read_baseline(tmp_path / "b.csv")["pong"]["iqn"][1, 1] == 1234.5


def test_dopamines_own_curves(shared):
    curve = read_baseline(shared / "atari/dopamine_curves.csv")["pong"]["iqn"]
    assert curve[1, :2].tolist() == pytest.approx([2, -15], abs=0.05)


def test_users_text_stays_text():
    assert as_text("a|b <i>\n_x_ snake_case") == r"a\|b \<i\> \_x\_ snake_case"


def test_runs_are_grouped_and_the_unfinished_are_named(cartpole_run, tmp_path):
    def copy(name, seed, score, lr="0.001"):
        run = shutil.copytree(cartpole_run, tmp_path / "runs" / name)
        text = (run / "config.yaml").read_text().replace("seed: 0", f"seed: {seed}")
        (run / "config.yaml").write_text(re.sub(r"lr: \S+", f"lr: {lr}", text))
        summary = {"format_version": 1, "evaluation": {"episodes": 2, "return": score}}
        (run / "summary.json").write_text(json.dumps(summary))
        return run

    for seed, score in enumerate([100.0, 200.0, 300.0]):
        copy(f"a{seed}", seed, score)
    copy("again", 0, 100.0)
    copy("other", 0, 50.0, lr="0.5")
    (copy("open|run", 3, 0.0) / "summary.json").unlink()
    text = write_report([str(tmp_path / "runs"), str(tmp_path / "runs/a*")], tmp_path / "out")
    rows = [[cell.strip() for cell in line.split("|")[2:8]] for line in text.splitlines()[2:4]]
    assert rows == [
        ["cartpole qrdqn optimizer.lr=0.001", "return", "3", "200.00", "100.00", "200.00"],
        ["cartpole qrdqn optimizer.lr=0.5", "return", "1", "50.00", "n/a", "50.00"],
    ]
    assert re.search(r"Unfinished, and left out: .*open\\\|run", text)
    assert re.search("repeating a seed .*again", text)
    assert (tmp_path / "out/curves.png").stat().st_size > 10_000


def stored(source, folder, seed, score, **changes):
    run = RunFolder(shutil.copytree(source, folder))
    run.write_config(run.read_config({"seed": seed, **changes}))
    run.write_summary({"evaluation": {"return": score, "length": 3.0}})


def test_seeds_with_other_measured_scales_are_one_group_and_links_count(cartpole_run, tmp_path):
    for seed, name in enumerate(["runs/a", "runs/b", "elsewhere"]):
        stored(cartpole_run, tmp_path / name, seed, 10.0 * seed, network={"scale": 1.0 + seed})
    (tmp_path / "runs/c").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "runs/loop").symlink_to(tmp_path / "runs")
    row = write_report([str(tmp_path / "runs")], tmp_path / "out").splitlines()[2]
    # Student's t for three seeds is 4.303, and the standard error 10 / sqrt(3).
    cells = ["return", "3", "10.00", "10.00", "10.00", "-14.84 to 34.84"]
    assert [cell.strip() for cell in row.split("|")[3:9]] == cells


def test_forty_groups_print_as_forty_rows_with_the_best_first(cartpole_run, tmp_path):
    for index in range(40):
        stored(cartpole_run, tmp_path / f"runs/{index}", 0, index, optimizer={"lr": 1.0 + index})
    lines = write_report([str(tmp_path / "runs")], tmp_path / "out").splitlines()
    assert len(lines) == 2 + 40 + 2
    assert "optimizer.lr=40.0" in lines[2]
    assert (tmp_path / "out/report.md").read_text().count("| length") == 40
