"""A noisy nonlinear plant in odd units, under a hand-written controller with two inputs."""

import numpy as np

UNITS = np.array([1e5, 1e-9, 1.0])


def simulate(steps, seed, streams=None, gain=1.0, correlation=0.0, mode=3.0, onset=0):
    """Observations ``[..., steps, 3]``, the last of them constant, and actions ``[..., steps, 2]``.

    Without ``streams`` there is one, and no leading axis. The changes act from row ``onset`` on.
    """
    random, count = np.random.default_rng(seed), streams or 1
    draws, dither = random.standard_normal((2, steps, count, 2))
    state, noise, seen, actions = draws[-1], draws[-2], [], []
    for step in range(steps):
        weak, kept, level = (gain, correlation, mode) if step >= onset else (1.0, 0.0, 3.0)
        action = dither[step] - 0.3 * state
        seen.append(np.column_stack([state, np.full(count, level)]))
        actions.append(action)
        noise = kept * noise + (1 - kept**2) ** 0.5 * draws[step]
        state = 0.7 * state + 0.5 * np.sin(state[:, ::-1]) + action * [1, weak] + 0.1 * noise
    both = np.stack(seen, 1) * UNITS, np.stack(actions, 1)
    return both if streams else tuple(one[0] for one in both)


def write_log(path, observations, actions, header="pressure (Pa),=flow,mode,u,v"):
    np.savetxt(path, np.hstack([observations, actions]), "%.17g", ",", header=header, comments="")
    return path
