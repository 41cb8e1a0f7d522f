"""Times training on a GPU, into docs/results/gpu.json: python scripts/gpu_timings.py [DEVICE]"""

import sys
import tempfile
import time

import torch
from common import store

from torchrl_rqiqn.configs.parsing import train_config
from torchrl_rqiqn.runs.folder import RunFolder
from torchrl_rqiqn.runs.loading import isolated
from torchrl_rqiqn.training.loop import Run
from torchrl_rqiqn.training.scales import measured_task

SECONDS = 5
BOAT, ATARI = (
    ["experiment=usv", "total_frames=100_000_000"],
    ["experiment=atari", "schedule.warmup=200"],
)
CASES = {
    "boat, eager": [*BOAT, "compile=false"],
    "boat": BOAT,
    "boat, graphs": [*BOAT, "cuda_graphs=true"],
    "Atari": ATARI,
    "Atari, bfloat16": [*ATARI, "bfloat16=true"],
    "Atari, bfloat16 and graphs": [*ATARI, "bfloat16=true", "cuda_graphs=true"],
}


def timed(words: list[str], device: str) -> dict[str, float]:
    """The seconds until the first update is made, and the rates over the next ``SECONDS``."""
    started, config = (
        time.perf_counter(),
        train_config([*words, f"device={device}", "replay.capacity=100_000"]),
    )
    with (
        isolated(config),
        tempfile.TemporaryDirectory() as folder,
        Run(measured_task(config), RunFolder(folder)) as run,
    ):

        def advance() -> float:
            run.frames += run.experience.gather(run.frames)
            float(sum(run.learner.learn(run.frames)))  # waits for the device
            return time.perf_counter()

        while not run.learner.updates:
            ready = advance()
        frames, updates = run.frames, run.learner.updates
        while (seconds := advance() - ready) < SECONDS:
            pass
        rates = {"frames": run.frames - frames, "updates": run.learner.updates - updates}
    return {"start-up seconds": round(ready - started)} | {
        f"{name} a second": round(count / seconds, 1) for name, count in rates.items()
    }


if __name__ == "__main__":
    device = sys.argv[1] if sys.argv[1:] else "cuda"
    found = {
        "device": device if device == "cpu" else torch.cuda.get_device_name(device),
        "torch": torch.__version__,
    }
    for name, words in CASES.items():
        found[name] = timed(words, device)
        print(name, found[name])
        store("gpu", found)
