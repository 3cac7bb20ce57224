"""ACE in straightforward NumPy, on dense vectors: the tests' reference and the speed baseline."""

import numpy as np


def features(state, low, high, tiles=(4, 4), tilings=8):
    tiles = np.array(tiles)
    width, cells = (high - low) / tiles, np.prod(tiles + 1)
    k = np.arange(tilings)
    shift = (np.outer(k, 2 * np.arange(len(tiles)) + 1) / tilings % 1) * width
    cell = np.floor((state - low + shift) / width).astype(int)
    x = np.zeros(tilings * cells + 1)
    x[k * cells + cell @ np.cumprod([1, *(tiles[:-1] + 1)])] = 1
    x[-1] = 1
    return x


def policy(theta, x):
    preferences = theta @ x
    exponentials = np.exp(preferences - preferences.max())
    return exponentials / exponentials.sum()


def ace(
    experience,
    env,
    *,
    alpha_a,
    alpha_w,
    lambda_c,
    eta,
    alpha_v=0.0,
    gamma=0.99,
    critic="tdrc",
    interest="uniform",
    direct_f=False,
    all_actions=False,
    normalize=False,
):
    """The actor's weights after one pass, with the default tile coder."""
    low, high, n_actions = env.observation_space.low, env.observation_space.high, env.action_space.n
    x = features(experience["s_t"][0], low, high)
    alpha_a, alpha_w, alpha_v = np.array([alpha_a, alpha_w, alpha_v]) / x.sum()
    theta, f = np.zeros((n_actions, len(x))), np.zeros(len(x))
    w, v, z = np.zeros((3, n_actions * len(x) if all_actions else len(x)))
    follow_on, last_rho, gamma_t, is_start = 0.0, 1.0, 0.0, True
    one_hot = np.eye(n_actions)
    for step in experience:
        action, reward, terminal = step["a_t"], step["r_tp1"], step["terminal"]
        x_next = features(step["s_tp1"], low, high)
        gamma_next = 0.0 if terminal else gamma
        pi = policy(theta, x)
        rho = pi[action] / step["mu_t"]
        i = float(interest == "uniform" or is_start)
        follow_on = i * (1 - gamma_t if normalize else 1) + gamma_t * last_rho * follow_on
        if direct_f:
            follow_on = f @ x
            i_next = float(interest == "uniform" or terminal) * (1 - gamma_next if normalize else 1)
            f += alpha_v * (i_next + gamma_next * rho * (f @ x) - f @ x_next) * x_next
        emphasis = (1 - eta) * i + eta * follow_on

        if all_actions:
            phi, phi_next = np.kron(one_hot[action], x), np.kron(policy(theta, x_next), x_next)
            q = w.reshape(n_actions, -1) @ x
            jacobian = np.diag(pi) - np.outer(pi, pi)
            theta += alpha_a * emphasis * np.outer(jacobian @ q, x)
            delta = reward + gamma_next * w @ phi_next - w @ phi
            z = phi + gamma_t * lambda_c * rho * z
            w += alpha_w * (delta * z - gamma_next * (1 - lambda_c) * (z @ v) * phi_next)
            v += alpha_v * (delta * z - (v @ phi) * phi)
        else:
            delta = reward + gamma_next * (w @ x_next) - w @ x
            theta += alpha_a * rho * emphasis * delta * np.outer(one_hot[action] - pi, x)
            if critic == "etd":
                z = rho * (gamma_t * lambda_c * z + (lambda_c * i + (1 - lambda_c) * follow_on) * x)
                w += alpha_w * delta * z
            else:
                z = rho * (gamma_t * lambda_c * z + x)
                w += alpha_w * (delta * z - gamma_next * (1 - lambda_c) * (z @ v) * x_next)
                change = delta * z - (v @ x) * x
                v += alpha_w * (change - v) if critic == "tdrc" else alpha_v * change
        x, last_rho, gamma_t, is_start = x_next, rho, gamma_next, terminal
    return theta
