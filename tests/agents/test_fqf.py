import pytest
import torch
from tensordict import TensorDict
from torchrl.data import Categorical
from torchrl.objectives import HardUpdate

import torchrl_rqiqn as rq
from tests.helpers import transitions
from torchrl_rqiqn.modules.fqf import ProposedQuantileHead
from torchrl_rqiqn.objectives.fqf import FQFLoss


def test_the_proposal_finds_the_best_staircase():
    head = ProposedQuantileHead(16, 1, quantiles=2)
    actor = rq.QuantileActor(rq.ValueNetwork(torch.nn.Embedding(1, 16), head), Categorical(1))
    loss = FQFLoss(actor, radius=0, entropy=0)
    HardUpdate(loss, value_network_update_interval=1)
    head.smooth = lambda _, tau: tau.unsqueeze(-1) ** 2
    optimizer = torch.optim.Adam(head.proposal.parameters(), 0.03)
    for _ in range(200):
        optimizer.zero_grad()
        loss(transitions([0], [0], 0, [0], True))["loss_fractions"].backward()
        optimizer.step()
    # For Q(t) = t^2 the best edge has 2 e^2 = (e / 2)^2 + ((1 + e) / 2)^2, so 6 e^2 - 2 e = 1.
    edge, state = (1 + 7**0.5) / 6, TensorDict(observation=[0], batch_size=[1])
    steps = actor.quantiles(state, torch.tensor([edge - 0.01, edge + 0.01])).flatten()
    assert steps.tolist() == pytest.approx([(edge / 2) ** 2, ((1 + edge) / 2) ** 2], abs=2e-3)


@pytest.mark.slow
def test_fqf_learns_cartpole(tmp_path):
    words = ["experiment=cartpole", "agent=fqf", "total_frames=20000", f"run_dir={tmp_path}"]
    few = [f"evaluation.{key}episodes=16" for key in ("", "validation_", "calibration_")]
    assert rq.train([*words, *few, "progress=false"])["evaluation"]["return"] > 150  # random: 22
