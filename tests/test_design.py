"""The layers, the seams, and the public names."""

import re
import subprocess
import sys
from importlib import import_module

import pytest

import torchrl_rqiqn as rq
from tests.helpers import ROOT, tiny
from torchrl_rqiqn.configs.families import family_names

LAYERS = (
    *(
        "envs",
        "functional",
        "modules",
        "objectives",
        "data",
        "monitor",
        "deploy",
        "episode_cvar",
        "configs",
    ),
    *("tasks", "agents", "evaluation", "criteria", "runs", "reports", "training", "cli"),
)


def source(layer):
    return "\n".join(file.read_text() for file in (ROOT / "torchrl_rqiqn" / layer).rglob("*.py"))


@pytest.mark.parametrize("layer", LAYERS)
def test_a_folder_imports_only_from_those_above_it(layer):
    imported = set(re.findall(r"(?m)^(?:    )?from torchrl_rqiqn\.([a-z]\w*)", source(layer)))
    typed_only = {"agents", "tasks", "criteria"} if layer == "configs" else set()
    assert imported - typed_only <= set(LAYERS[: LAYERS.index(layer) + 1])


@pytest.mark.parametrize("layer", ["deploy", "evaluation", "training"])
def test_the_loop_evaluation_and_export_know_no_family(layer):
    names = "|".join([*family_names("agents"), *family_names("tasks")])
    assert not re.search(
        rf"agent\.head|env\.family|envs\.usv|(agents|tasks)\.({names})", source(layer)
    )


NEW_TASK = """
from dataclasses import dataclass
import gymnasium
from torchrl_rqiqn import GymBatch
from torchrl_rqiqn.tasks import Task
from torchrl_rqiqn.tasks.base import TaskSettings

class LakeTask(Task):
    def base_env(self, split, episodes, device):
        make = lambda: gymnasium.make("FrozenLake-v1", max_episode_steps=self.settings.max_steps)
        return GymBatch(make, len(episodes), self.seed(split, episodes.start))

    def time_limit(self, split):
        return self.settings.max_steps

@dataclass
class Settings(TaskSettings):
    family: str = "lake"
    max_steps: int = 9

    def task_class(self):
        return LakeTask
"""


def test_a_new_task_family_is_one_file(tmp_path):
    (tmp_path / "lake.py").write_text(NEW_TASK)
    words = tiny("experiment=gym", "env=lake", "env.max_steps=2", "run_dir=run")
    code = f"""
import torchrl_rqiqn as rq, torchrl_rqiqn.tasks as tasks
tasks.__path__.append(".")
rq.train({words})
print(rq.evaluate("run")["length"])
"""
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout.strip() == "2.0", done.stderr


@pytest.mark.parametrize("package", ["", ".tasks", ".envs.usv"])
def test_every_lazy_name_is_listed_and_is_no_module(package):
    module = import_module(f"torchrl_rqiqn{package}")
    assert set(module.__all__) <= set(dir(module))
    assert all(callable(getattr(module, name)) for name in module.__all__)
    assert {"RQIQNLoss", "train", "export"} <= set(dir(rq))


def test_mypy_sees_the_real_types(tmp_path):
    (tmp_path / "use.py").write_text(
        "import torchrl_rqiqn as rq\nreveal_type(rq.CVaR(0.5).level)\nrq.CVar"
    )
    options = ["--follow-imports=silent", "--no-site-packages", f"--cache-dir={tmp_path}"]
    command = [sys.executable, "-m", "mypy", *options, str(tmp_path / "use.py")]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    assert re.search(r'Revealed type is "(builtins\.)?float"', output)
    assert 'has no attribute "CVar"' in output
