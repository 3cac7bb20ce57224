import numpy as np
import pytest

from rlverdict import AgentStats, compare_policies, plot_episode_rewards
from rlverdict.agents import Agent, RandomAgent, ValueIterationAgent
from rlverdict.common.errors import UserError
from rlverdict.envs import Chain, GridWorld

# Exact 20-step returns on the default chain, computed independently.
CHAIN_OPTIMUM, CHAIN_RANDOM = 13.6738796, 2.7456431


def on_the_chain(agent_class, n_fit=6, **init_kwargs):
    init_kwargs = {"horizon": 20, "n_episodes": 30, **init_kwargs}
    return AgentStats(agent_class, Chain(), init_kwargs=init_kwargs, n_fit=n_fit, n_jobs=1, seed=3)


class StageTeller(Agent):
    def act(self, observation, h):
        return 0

    def policy(self, observation, h=0):
        return int(h > 0)


def test_returns_match_theory_and_the_verdict_counts_runs():
    planner, random = on_the_chain(ValueIterationAgent, gamma=1.0), on_the_chain(RandomAgent)
    returns = compare_policies([planner, random], n_sim=100, show=False)
    assert returns.shape == (100, 2)
    assert returns.mean().to_dict() == pytest.approx(
        {"ValueIteration": CHAIN_OPTIMUM, "Random": CHAIN_RANDOM}, abs=0.4
    )
    assert returns.analysis.summary["n"].tolist() == [6, 6]
    assert returns.analysis.summary["mean"].tolist() == pytest.approx(returns.mean().tolist())
    assert returns.verdict.startswith("ValueIteration is better than Random.")
    assert "is better than" in returns._repr_html_()
    assert len(planner.fitted_agents) == 6


def test_a_repeated_name_gains_a_star_and_a_partial_fit_is_left_partial():
    first, second = on_the_chain(RandomAgent), on_the_chain(RandomAgent)
    first.partial_fit(0.2)
    assert list(compare_policies([first, second], plot=False)) == ["Random", "Random*"]
    assert (first.fit_statistics["n_episodes"][0], second.fit_statistics["n_episodes"][0]) == (
        6,
        30,
    )


def test_the_stage_is_passed_unless_the_policy_is_stationary():
    stats = on_the_chain(StageTeller, n_fit=1)
    options = {"eval_env": Chain(L=2, fail_prob=0), "eval_horizon": 10, "plot": False}
    stats.train_env = Chain(L=2)
    assert compare_policies([stats], **options).iloc[0, 0] == pytest.approx(2 * 0.05 + 8)
    staying = compare_policies([stats], stationary_policy=True, **options)
    assert staying.iloc[0, 0] == pytest.approx(10 * 0.05)


def test_an_endless_evaluation_is_refused():
    with pytest.raises(UserError, match="eval_horizon"):
        compare_policies([AgentStats(ValueIterationAgent, GridWorld(), n_jobs=1)], plot=False)


def drawn(figure):
    return max((line.get_ydata() for line in figure.axes[0].lines), key=len)


def test_plots_show_returns_their_sum_and_regret():
    stats = on_the_chain(RandomAgent)
    plain = drawn(plot_episode_rewards(stats, show=False))
    means = np.mean(stats.fit_statistics["episode_rewards"], axis=0)
    assert plain[-1] == pytest.approx(means[-1])
    assert drawn(plot_episode_rewards([stats], cumulative=True))[-1] == pytest.approx(means.sum())
    for max_value, optimum in ((None, CHAIN_OPTIMUM), (20, 20)):
        regret = drawn(plot_episode_rewards([stats], plot_regret=True, max_value=max_value))
        assert regret[-1] == pytest.approx(30 * optimum - means.sum())


def test_a_planner_is_left_out_of_the_plot_with_a_warning():
    with pytest.warns(UserWarning, match="ValueIteration reports no episode rewards"):
        figure = plot_episode_rewards(
            [on_the_chain(ValueIterationAgent), on_the_chain(RandomAgent)]
        )
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["Random", "optimal"]


def test_regret_needs_a_known_optimum():
    stats = AgentStats(RandomAgent, "CartPole-v1", budget={"episodes": 3}, n_fit=1, n_jobs=1)
    with pytest.raises(UserError, match="max_value"):
        plot_episode_rewards(stats, plot_regret=True)


def test_agents_scored_on_different_environments_draw_a_warning():
    options = {"budget": {"steps": 3}, "n_fit": 1, "n_jobs": 1}
    both = [AgentStats("random", env, **options) for env in ("CartPole-v1", "FrozenLake-v1")]
    with pytest.warns(UserWarning, match="CartPole-v1 and FrozenLake-v1"):
        compare_policies(both, plot=False)
