import ale_py
import gymnasium
import numpy as np
import pytest
import torch
from torchrl.envs import check_env_specs

from torchrl_rqiqn.envs.atari import AtariEnv, rom_name

gymnasium.register_envs(ale_py)


def act(env, actions):
    remaining = iter(actions)

    def policy(tensordict):
        return tensordict.set("action", next(remaining).expand(env.batch_size))

    return env.rollout(len(actions), policy, break_when_any_done=False)


@pytest.mark.parametrize("game", ["Breakout", "Qbert"])
def test_rewards_and_ends_equal_plain_ales(game):
    ours = AtariEnv(game, sticky_actions=0)
    plain = gymnasium.make(f"ALE/{game}-v5", repeat_action_probability=0)
    assert ours.action_spec.n == plain.action_space.n < 18
    actions = torch.randint(ours.action_spec.n, (900,))
    steps, lives_lost = act(ours, actions)[0]["next"], 0
    lives = plain.reset(seed=0)[1]["lives"]
    for action, step in zip(actions.tolist(), steps.unbind(0), strict=True):
        _, reward, terminated, truncated, info = plain.step(action)
        assert (reward, terminated, truncated) == (
            step["reward"],
            step["terminated"],
            step["truncated"],
        )
        lives_lost += info["lives"] < lives and not terminated
        lives = plain.reset()[1]["lives"] if terminated else info["lives"]
    assert lives_lost > 1
    assert steps["terminated"].any()
    assert steps["reward"].max() >= (25 if game == "Qbert" else 1)  # not clipped


def test_a_truncation_keeps_its_final_stack_and_the_next_starts_clean():
    env = AtariEnv("Pong", 2, max_steps=20)
    check_env_specs(env)
    steps = act(env, torch.zeros(22).long())
    assert steps["next", "truncated"][0, :, 0].nonzero().flatten().tolist() == [19]
    assert steps["pixels"].shape == (2, 22, 4, 84, 84)
    assert torch.equal(steps["next", "pixels"][:, :, :3], steps["pixels"][:, :, 1:])
    assert not steps["pixels"][:, 20, :3].any()


def test_there_are_no_noop_starts_and_no_fire():
    steps = act(AtariEnv("Pong", 4, sticky_actions=0), torch.zeros(30).long())
    assert (steps["pixels"] == steps["pixels"][:1]).all()
    # Without FIRE, Breakout never serves, so its picture stays as it is.
    still = act(AtariEnv("Breakout"), torch.zeros(40).long())["pixels"][0, 5:]
    assert (still == still[:1]).all()


def test_actions_stick_and_follow_the_seed():
    actions = torch.randint(6, (60,))
    first, again = (act(AtariEnv("Pong", 2, seed=1), actions)["pixels"] for _ in range(2))
    assert torch.equal(first, again)
    assert not torch.equal(first[0], first[1])


def test_a_frame_is_the_grey_maximum_of_the_last_two_of_four():
    actions = torch.randint(6, (50,))
    ours = act(AtariEnv("Pong", sticky_actions=0), actions)["next", "pixels"][0, -1, -1]
    plain = gymnasium.make(
        "ALE/Pong-v5", repeat_action_probability=0, frameskip=1, obs_type="grayscale"
    )
    plain.reset(seed=0)
    screens = [plain.step(action)[0] for action in actions.repeat_interleave(4).tolist()]

    def error(*chosen):
        # 210 x 160 becomes 84 x 84 by area: enlarge to a common multiple, then average.
        large = np.maximum.reduce(chosen).repeat(2, 0).repeat(21, 1)
        return np.abs(large.reshape(84, 5, 84, 40).mean((1, 3)) - ours.numpy()).max()

    assert error(*screens[-2:]) <= 1 < error(screens[-1])


def test_groups_play_the_same_games_and_one_that_is_not_stepped_stands_still():
    actions = torch.randint(6, (30,))
    whole = act(AtariEnv("Pong", 3, seed=1, max_steps=20), actions)
    assert (act(AtariEnv("Pong", 3, seed=1, max_steps=20, group=2), actions) == whole).all()
    env = AtariEnv("Pong", 3, seed=1, group=2)
    state = env.reset()
    for moving in ([True, True, False], [False, False, True]):
        for action in actions[:15]:
            state.update({"action": action.expand(3), "_step": torch.tensor(moving)})
            state = env.step_mdp(env.step(state))
    assert torch.equal(state["pixels"], whole["next", "pixels"][:, 14])


def test_game_names():
    assert rom_name("NameThisGame") == rom_name("name_this_game") == "name_this_game"
    with pytest.raises(ValueError, match="qbert"):
        rom_name("Qbret")
