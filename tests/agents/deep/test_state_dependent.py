"""gSDE, against Stable-Baselines3's distribution and against its definition."""

import cloudpickle
import numpy as np
import pytest
import torch

from rlverdict.agents import A2CAgent, PPOAgent, SACAgent
from rlverdict.agents.budget import Limit
from rlverdict.common.errors import SettingError
from tests.agents.deep.small_agents import make, state_of


def theirs_for(actor, features, **options):
    distributions = pytest.importorskip("stable_baselines3.common.distributions")
    theirs = distributions.StateDependentNoiseDistribution(1, **options)
    theirs.latent_sde_dim, z = 8, actor.hidden(features)
    return theirs.proba_distribution(actor.mean(z), actor.log_std, z)


def assert_same_with_gradients(ours, theirs, actor):
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4)
    gradients = [
        torch.autograd.grad(x.sum(), list(actor.parameters()), retain_graph=True)
        for x in (ours, theirs)
    ]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-3)


def test_ppos_density_and_entropy_are_those_of_stable_baselines3():
    agent = make(PPOAgent, "Pendulum-v1", use_sde=True, log_std_init=-1)
    features, choices = torch.linspace(-2, 3, 20).view(5, 4).split([3, 1], dim=1)
    log_probs, entropy = agent.log_prob_and_entropy(features, choices)
    theirs = theirs_for(agent.policy_net, features)
    expected = theirs.log_prob(choices) + theirs.entropy().mean()
    assert_same_with_gradients(log_probs + entropy, expected, agent.policy_net)


def test_sacs_density_is_that_of_stable_baselines3():
    agent = make(SACAgent, "Pendulum-v1", use_sde=True, log_std_init=-1)
    features = torch.linspace(-2, 3, 15).view(5, 3)
    actions, log_probs = agent.sample_actions(features)
    theirs = theirs_for(agent.policy_net, features, squash_output=True, learn_features=True)
    assert_same_with_gradients(log_probs, theirs.log_prob(actions), agent.policy_net)


@pytest.mark.parametrize(("every", "n_matrices"), [(-1, 1), (10, 3)])
def test_each_copy_keeps_its_matrix_for_as_long_as_asked(every, n_matrices):
    options = {"n_envs": 2, "n_steps": 31, "policy_net_kwargs": {"hidden_sizes": [2]}}
    agent = make(A2CAgent, "Pendulum-v1", 100, use_sde=True, sde_sample_freq=every, **options)
    agent.advance(Limit(steps=60))
    rows, choices = agent.rollout.features[:60], agent.rollout.choices[:60]
    means, _, z = agent.policy_net.parts(agent.policy_net(torch.tensor(rows)).detach().numpy())
    found = set()
    for copy in range(2):
        for part in np.split(np.arange(copy, 60, 2), 3):
            matrix = np.linalg.lstsq(z[part], (choices - means)[part])[0]
            np.testing.assert_allclose(z[part] @ matrix, (choices - means)[part], atol=1e-5)
            found.add(round(float(matrix[0, 0]), 2))
    assert len(found) == 2 * n_matrices


@pytest.mark.parametrize("agent_class", [PPOAgent, SACAgent])
def test_it_resumes_exactly_and_its_policy_is_stored(agent_class):
    whole, paused, blank = (make(agent_class, "Pendulum-v1", use_sde=True) for _ in range(3))
    assert whole.fit()["implementation"]["update"] == "compiled"
    paused.advance(Limit(steps=13))
    paused = cloudpickle.loads(cloudpickle.dumps(paused))
    paused.fit()
    np.testing.assert_equal(state_of(paused), state_of(whole))
    blank.import_policy(whole.export_policy())
    observation = np.array([0.6, 0.8, 2], np.float32)
    action = whole.policy(observation)
    assert blank.policy(observation) == action != whole.policy(observation, deterministic=False)
    np.testing.assert_allclose(
        whole.to_torch()(torch.tensor(observation)[None])[0], action, atol=1e-6
    )


def test_discrete_actions_are_refused():
    with pytest.raises(SettingError, match="use_sde: needs continuous actions"):
        make(PPOAgent, "CartPole-v1", use_sde=True)
