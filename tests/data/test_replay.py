import itertools

import pytest
import torch
from tensordict import TensorDict
from torchrl.data import LazyTensorStorage, MultiStep, TensorDictReplayBuffer

import torchrl_rqiqn as rq
from tests.helpers import table_actor, transitions
from torchrl_rqiqn.data import n_step_transitions


def episode(terminated):
    steps = transitions([0, 0, 0], [0] * 3, 1, [0, 0, 1], [False, False, terminated])
    return steps.set(("next", "done"), torch.tensor([[False], [False], [True]]))


def targets(batch):
    estimator = rq.QuantileTDEstimator(value_network=table_actor([[[0]], [[8]]]), gamma=0.5)
    return estimator.value_estimate(batch).flatten().tolist()


def test_three_step_targets_are_those_of_torchrls_multi_step():
    assert targets(n_step_transitions(episode(True), 3, 0.5)) == [1.75, 1.5, 1]
    assert targets(n_step_transitions(episode(False), 3, 0.5)) == [2.75, 3.5, 5]
    assert targets(MultiStep(0.5, 3)(episode(True))) == [1.75, 1.5, 1]
    assert targets(MultiStep(0.5, 3)(episode(False))) == [2.75, 3.5, 5]


def test_windows_reach_into_the_next_batch_where_torchrls_stop():
    steps, n_step = episode(True), rq.NStep(3, 0.5)
    assert MultiStep(0.5, 3)(steps[:2])["steps_to_next_obs"].tolist() == [2, 1]
    assert [n_step(part)["steps_to_next_obs"].tolist() for part in steps.split(2)] == [[], [3]]


@pytest.mark.parametrize("seed", range(8))
def test_any_cut_into_batches_gives_the_plain_sums(seed):
    torch.manual_seed(seed)
    n, length, clock = 2 + seed % 4, 23, torch.arange(23).expand(3, 23)
    steps = transitions(
        clock, clock, torch.randn(3, length), clock + 1, torch.rand(3, length) < 0.2
    )
    cuts = [0, *sorted((1 + torch.randperm(length - 1)[:6]).tolist()), length]
    n_step, parts = rq.NStep(n, 0.9), []
    for start, stop in itertools.pairwise(cuts):
        parts.append(n_step(steps[:, start:stop]))
        state, n_step = n_step.state_dict(), rq.NStep(n, 0.9)
        n_step.load_state_dict(state)
    result = torch.cat([*parts, n_step.flush()], 1)
    for row, first in itertools.product(range(3), range(length)):
        own, last = steps[row]["next"], first
        while last < min(first + n, length) - 1 and not own["done"][last]:
            last += 1
        got = result[row, first]
        reward = sum(0.9 ** (t - first) * own["reward"][t] for t in range(first, last + 1))
        torch.testing.assert_close(got["next", "reward"], reward)
        assert (got["observation"], got["next", "observation"]) == (first, last + 1)
        assert got["steps_to_next_obs"] == last - first + 1
        assert got["next", "terminated"] == own["terminated"][last]


def test_windows_stop_where_the_trajectory_changes():
    steps = transitions([0] * 4, [0] * 4, 1, [0] * 4, collector={"traj_ids": [5, 5, 9, 9]})
    assert n_step_transitions(steps, 3, 1)["steps_to_next_obs"].tolist() == [2, 1, 2, 1]


def test_windows_can_stop_before_a_random_action():
    steps = transitions([0] * 5, [0] * 5, 1, [0] * 5, explored=[True, False, True, False, False])
    cut = n_step_transitions(steps, 3, 1, cut_key="explored")
    assert cut["steps_to_next_obs"].tolist() == [2, 1, 3, 2, 1]


def prioritised(size, **options):
    sampler = rq.PrioritySampler(size, **options)
    return TensorDictReplayBuffer(storage=LazyTensorStorage(size), sampler=sampler)


def items(count):
    return TensorDict(item=torch.arange(count), batch_size=[count])


def test_the_exponent_applies_once_to_a_new_item():
    replay = prioritised(8)
    replay.extend(items(2))
    replay.update_priority(torch.tensor([0, 1]), torch.tensor([16.0, 1.0]))
    replay.extend(items(1))
    replay.add(items(1)[0])
    assert replay.sampler.weights[:5].tolist() == pytest.approx([4, 1, 4, 4, 0])


def test_samples_follow_the_losss_priorities_through_a_reload(tmp_path):
    replay, chosen = prioritised(5000, alpha=1, beta=1), torch.tensor([3, 70, 4500])
    replay.extend(items(4600))
    replay.update_priority(torch.arange(4600), torch.zeros(4600))
    replay.update_tensordict_priority(
        replay[chosen].set("td_error", torch.tensor([[1.0], [2], [5]]))
    )
    replay.dumps(tmp_path)
    replay = prioritised(5000, alpha=1, beta=1)
    replay.loads(tmp_path)
    sample = replay.sample(20_000)
    seen, counts = sample["item"].unique(return_counts=True)
    assert torch.equal(seen, chosen)
    assert (counts / 20_000).tolist() == pytest.approx([1 / 8, 2 / 8, 5 / 8], abs=0.01)
    assert sample["priority_weight"][sample["item"] == 4500].unique().item() == pytest.approx(0.2)


def stacked_stream(envs, length, stack=3):
    """Steps ``[envs, length]`` of short episodes with zero-padded stacks; frames often repeat."""

    def frame():
        return torch.randint(4, (1, 2, 2), dtype=torch.uint8)

    rows = []
    for _ in range(envs):
        pixels, row = None, []
        for _ in range(length):
            pixels = (
                torch.cat([0 * frame()] * (stack - 1) + [frame()]) if pixels is None else pixels
            )
            after, done = torch.cat([pixels[1:], frame()]), torch.rand(1) < 0.3
            row.append(
                TensorDict(
                    pixels=pixels, next={"pixels": after, "reward": torch.randn(1), "done": done}
                )
            )
            pixels = None if done else after
        rows.append(torch.stack(row))
    return torch.stack(rows)


@pytest.mark.parametrize("seed", range(6))
def test_frame_storage_equals_a_naive_one(seed, tmp_path):
    torch.manual_seed(seed)

    def make():
        storage = rq.FrameStorage(17, directory=tmp_path if seed % 2 else None)
        sampler = rq.PrioritySampler(17) if seed % 3 else None
        return TensorDictReplayBuffer(storage=storage, sampler=sampler)

    ours, naive = make(), TensorDictReplayBuffer(storage=LazyTensorStorage(17))
    n_step = rq.NStep(1 + seed % 3, 0.9)
    for index, batch in enumerate(stacked_stream(2, 60).split(3, 1)):
        flat = n_step(batch).reshape(-1)
        for replay in (ours, naive):
            replay.extend(flat.clone())
        if index % 7 == 2:
            ours.dumps(tmp_path / str(index))
            ours = make()
            ours.loads(tmp_path / str(index))
        assert (ours[:] == naive[:]).all()
        sample = ours.sample(8).exclude("priority_weight")
        assert (sample == naive[sample["index"]]).all()
        frames = torch.cat([naive["pixels"], naive["next", "pixels"]]).flatten(0, 1)
        assert ours.storage.frame_count == len(frames.unique(dim=0))


def test_a_full_frame_storage_takes_what_it_announces():
    steps, frames = 2000, torch.randint(256, (2004, 84, 84), dtype=torch.uint8)
    stacks = frames.unfold(0, 4, 1).permute(0, 3, 1, 2)
    batch = transitions(torch.zeros(steps), [0] * steps, 0, torch.zeros(steps))
    batch.update({"pixels": stacks[:-1], ("next", "pixels"): stacks[1:]})
    replay = TensorDictReplayBuffer(storage=rq.FrameStorage(steps))
    replay.extend(batch)
    state = replay.storage.state_dict()
    held = state["frames"].nbytes + sum(entry.nbytes for entry in state["_storage"].values())
    assert 0.95 < held / rq.FrameStorage.bytes_needed(steps, (84, 84)) <= 1
