"""The RQIQN paper's Figure 1: what each loss learns on the chain, over five seeds."""

import math

import numpy as np
import torch
from common import DOCS, recorded, trained
from matplotlib.figure import Figure

import torchrl_rqiqn as rq
from torchrl_rqiqn.configs.parsing import train_config
from torchrl_rqiqn.functional import wasserstein_correction
from torchrl_rqiqn.reports.tables import table
from torchrl_rqiqn.tasks import make_task
from torchrl_rqiqn.tasks.chain import TAU

AGENTS = {
    "iqn": "IQN",
    "iqn_check": "IQN, check loss",
    "rqiqn": "RQIQN",
    "rqiqn_huber": "RQIQN-Huber",
}
SHOWN = slice(12, None, 25)


def measure(agent: str, seed: int) -> dict[str, object]:
    summary = trained("chain", agent, seed, "evaluation.calibration_episodes=0")
    task, actor = rq.load_run(summary["run_dir"])
    return {**task.agent_metrics(actor), "quantiles": task.learned_quantiles(actor)[SHOWN].tolist()}


def main() -> None:
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    learned, shape = figure.subplots(1, 2, width_ratios=[3, 2])
    true = make_task(train_config(["experiment=chain"])).true_quantiles()
    learned.plot(true, TAU, color="black", linewidth=4, alpha=0.3, label="true")
    rows = [["true", f"{true.std():.2f}", ""]]
    for index, (agent, label) in enumerate(AGENTS.items()):
        seeds = [
            recorded("chain", f"{agent} {s}", lambda a=agent, s=s: measure(a, s)) for s in range(5)
        ]
        quantiles = np.mean([seed["quantiles"] for seed in seeds], 0)
        learned.plot(quantiles, TAU[SHOWN], label=label, linestyle="--" if index > 1 else "-")
        columns = ([seed[name] for seed in seeds] for name in ("deviation", "wasserstein"))
        rows.append([label, *(f"{np.mean(c):.3f} ± {np.std(c, ddof=1):.3f}" for c in columns)])
    learned.set(xlabel="return from state 0", ylabel="chance of a lower return", xlim=(-4.5, 4.5))
    tau = torch.linspace(0.02, 0.98, 97)
    for label, p, bounded in (
        ("p = 2, bounded", 2, True),
        ("p = inf", math.inf, True),
        ("p = 2, exact", 2, False),
    ):
        shape.plot(tau, wasserstein_correction(tau, 1.0, p, bounded), label=label)
    shape.set(xlabel="fraction", ylabel="correction at radius 1", ylim=(-2, 2))
    learned.legend()
    shape.legend()
    figure.savefig(DOCS / "images/chain.png")
    print(table(["agent", "deviation", "Wasserstein-1 error"], rows))


if __name__ == "__main__":
    main()
