"""The manual's code runs, its links lead somewhere, and its API page is current."""

import doctest
import importlib
import pkgutil
import re
import runpy
import shlex
import sys

import numpy as np
import pytest
from torchrl.objectives import DQNLoss

import torchrl_rqiqn as rq
from tests.helpers import ROOT, tiny
from torchrl_rqiqn.cli.main import main
from torchrl_rqiqn.configs.parsing import train_config

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text())


def run(page):
    names = {}
    exec("\n".join(blocks(page, "python")), names)
    return names


@pytest.mark.slow
def test_the_readmes_loop_learns():
    names = run(PAGES[0])
    assert names["results"]["return"] > 100  # random play lasts 22 steps
    assert names["loss"].radius < 1e-6


def test_the_readmes_loop_is_a_stock_script_but_for_the_marked_lines():
    code = re.sub(r"(?m)^( *)# was: (.*)\n.*", r"\1\2", blocks(PAGES[0], "python")[0])
    code = re.sub(r"(?m)^.*# new.*", "", code).replace("20_000", "400")
    names = {}
    exec(code, names)
    assert "rq" not in names
    assert type(names["loss"]) is DQNLoss


@pytest.mark.parametrize(
    "page", [p for p in PAGES[1:] if blocks(p, "python")], ids=lambda p: p.stem
)
def test_a_pages_python_runs(page, boat_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if page.stem == "export":
        task, actor = rq.load_run(boat_run)
        rq.export(actor, "policy.onnx", task)
    assert run(page).keys() & {"rq", "env"}


@pytest.mark.pictures
@pytest.mark.parametrize("page", [PAGES[0], ROOT / "docs/getting-started.md"], ids=lambda p: p.stem)
def test_a_pages_commands_run_on_small_budgets(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    lines = [line for block in blocks(page, "sh") for line in block.splitlines()]
    for words in (shlex.split(line) for line in lines if line.startswith("rqiqn")):
        if words[1] == "train":
            flags = [word for word in words[2:] if word.startswith("-")]
            words[2:] = [*flags, *tiny(*(word for word in words[2:] if word not in flags))]
        monkeypatch.setenv("HYDRA_FULL_ERROR", "1")
        monkeypatch.setattr(sys, "argv", words)
        main()
        assert re.search(r"\| |Saved", capsys.readouterr().out)


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.stem)
def test_links_lead_somewhere_and_settings_exist(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", linked.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", one).replace(" ", "-") for one in headings]
    for line in re.findall(
        r"(?m)^rqiqn train (?!.*(?:--multirun|sweep))([^#\n]*)", page.read_text()
    ):
        assert train_config(shlex.split(line)).total_frames > 0


@pytest.mark.filterwarnings("ignore")
def test_the_docstrings_examples():
    modules = [info.name for info in pkgutil.walk_packages(rq.__path__, "torchrl_rqiqn.")]
    results = [doctest.testmod(importlib.import_module(name)) for name in modules]
    assert sum(result.attempted for result in results) > 40
    assert sum(result.failed for result in results) == 0


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    return importlib.import_module


@pytest.mark.parametrize(
    ("page", "module"), [("navigation", "navigation_tables"), ("atari", "atari_study")]
)
def test_a_studys_tables_are_those_of_its_results(page, module, script):
    tables, text = script(module).tables(), (ROOT / f"docs/results/{page}.md").read_text()
    assert all(table in text for table in tables.values()), f"run scripts/{page}_study.py"


def test_only_differences_that_survive_holms_correction_are_marked(script):
    base = np.arange(5.0)
    # Welch's p: 0.04 for a shift of 2.45, which is too much beside another doubtful one.
    samples = {"base": base, "far": base + 10, "near": base + 2.45, "same": base + 0.1}
    assert script("navigation_tables").differing(samples, "base") == ["far"]
    del samples["same"]
    assert script("navigation_tables").differing(samples, "base") == ["far", "near"]


def test_the_api_page_is_current():
    build = runpy.run_path(ROOT / "scripts/api_reference.py")["build"]
    assert (ROOT / "docs/api.md").read_text() == build(), "run python scripts/api_reference.py"
