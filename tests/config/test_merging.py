"""Parents, global values, --params and grids: which value reaches an agent."""

import pytest

from rlverdict.agents.registry import BUILT_IN_AGENTS
from rlverdict.common.dotted import import_dotted
from rlverdict.config.built_ins import OTHER_SPELLINGS
from rlverdict.engine.groups import groups_of
from tests.config.files import TASK, cells, load, refusal


def test_parents_merge_deeply_to_any_depth(tmp_path):
    files = {
        "agents/child.yml": "base_config: more/parent.yml\ninit_kwargs: {a: 3, net: {y: 3}}",
        "agents/more/parent.yml": """
            base_config: root.yml
            agent_class: q_learning
            init_kwargs: {a: 2, b: 2}
            fit_kwargs:
            budget: {episodes: 7}
        """,
        "agents/more/root.yml": """
            agent_class: random
            init_kwargs: {a: 1, b: 1, c: 1, net: {x: 1, y: 1}}
            fit_kwargs: {d: 1}
            budget: {steps: 9}
        """,
    }
    cell = cells(tmp_path, TASK + r"agents: ['agents\child.yml']", files)["child"]
    assert cell.recipe.agent_class.endswith(".QLearningAgent")
    assert cell.recipe.init_kwargs == {
        "horizon": 5,
        "a": 3,
        "b": 2,
        "c": 1,
        "net": {"x": 1, "y": 3},
    }
    assert (cell.recipe.fit_kwargs, str(cell.budget)) == ({"d": 1}, "7 episodes")


def test_an_experiment_inherits_everything_but_its_name(tmp_path):
    files = {"base.yml": TASK + "name: first\nseed: 3\nagents: [random]"}
    experiment = load(tmp_path, "base_config: base.yml\nn_fit: 2", files)
    assert (experiment.name, experiment.seed, experiment.n_fit) == ("study", 3, 2)


def test_a_path_is_relative_to_its_file_and_then_to_the_current_folder(tmp_path, monkeypatch):
    files = {
        "a.yml": "agent_class: ucbvi",
        "cwd/a.yml": "seed: 1",
        "cwd/b.yml": "agent_class: optql",
    }
    (tmp_path / "cwd").mkdir()
    monkeypatch.chdir(tmp_path / "cwd")
    agents = load(tmp_path, TASK + "agents: [a.yml, b.yml]", files).agents
    assert [a.agent_class.rpartition(".")[2] for a in agents.values()] == [
        "UCBVIAgent",
        "OptQLAgent",
    ]


def test_each_global_group_overrides_its_own_group(tmp_path):
    text = (
        "global_init_kwargs: {a: 1, horizon: 9}\n"
        "global_fit_kwargs: {b: 1}\n"
        "global_policy_kwargs: {c: 1}\n"
        "agents: {random: {init_kwargs: {a: 0}, fit_kwargs: {b: 0, k: 0}, policy_kwargs: {c: 0}}}"
    )
    cell = cells(tmp_path, TASK + text)["random"]
    assert cell.recipe.init_kwargs == {"a": 1, "horizon": 9}
    assert (cell.recipe.fit_kwargs, cell.evaluation.policy_kwargs) == ({"b": 1, "k": 0}, {"c": 1})


@pytest.mark.parametrize(
    ("text", "budget"),
    [
        ("agents: [random]", "20 steps"),
        ("agents: {random: {budget: {episodes: 3}}}", "3 episodes"),
        ("agents: {random: {init_kwargs: {n_episodes: 4}}}", "4 episodes"),
        ("agents: {random: {fit_kwargs: {total_timesteps: 1e3}}}", "1,000 steps"),
        (
            "agents: {random: {init_kwargs: {n_episodes: 4}}}\nglobal_fit_kwargs: {n_episodes: 6}",
            "6 episodes",
        ),
        (
            "agents: {random: {grid: {n_episodes: [8]}}}\nglobal_init_kwargs: {n_episodes: 6}",
            "8 episodes",
        ),
    ],
)
def test_the_strongest_budget_holds(tmp_path, text, budget):
    [cell] = cells(tmp_path, TASK + text).values()
    assert str(cell.budget) == budget
    assert (cell.recipe.init_kwargs, cell.recipe.fit_kwargs) == ({"horizon": 5}, {})


def test_two_budgets_of_one_agent_are_refused(tmp_path):
    text = "agents: {random: {budget: {steps: 3}, init_kwargs: {n_episodes: 4}}}"
    assert "line 4: agents.random: has two budgets" in refusal(tmp_path, TASK + text)


def test_params_reach_any_key(tmp_path):
    files = {"v1.2.yml": "agent_class: q_learning\ninit_kwargs: {gamma: 0.5, epsilon: 0.2}"}
    params = {
        "description": 2024,
        "budget": {"episodes": "1e2"},
        "train_env": {"params": {"L": 3}},
        "agents": {"v1": {"2": {"init_kwargs": {"gamma": "3e-4", "sizes": ["64;8"], "x": "None"}}}},
    }
    experiment = load(tmp_path, TASK + "agents: [v1.2.yml]", files, params)
    assert (experiment.description, str(experiment.budget)) == ("2024", "100 episodes")
    assert experiment.train_env.describe() == "rlverdict/Chain-v0(L=3)"
    wanted = {"gamma": 0.0003, "epsilon": 0.2, "sizes": [64, 8], "x": None}
    assert experiment.agents["v1.2"].init_kwargs == wanted
    shorter = load(tmp_path, TASK + "agents: [random]", params={"n_episodes": 4})
    assert str(shorter.budget) == "4 episodes"


def test_params_change_one_use_of_an_anchor(tmp_path):
    text = "agents: {a: &a {agent_class: ppo, init_kwargs: {gamma: 0.5}}, b: *a}"
    params = {"agents": {"b": {"init_kwargs": {"gamma": 0.9}}}}
    agents = load(tmp_path, TASK + text, params=params).agents
    assert [agent.init_kwargs["gamma"] for agent in agents.values()] == [0.5, 0.9]


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"agents": {"qq": {"tune": False}}}, "agents.qq: the experiment has no such agent"),
        ({"agents": {"q": {"init_kwargs": {"gamma": 1}}}}, "global_init_kwargs.gamma overrides"),
        ({"agents": {"q": {"init_kwargs": {"epsilon": 1}}}}, "agents.q.grid.epsilon overrides"),
        ({"callbacks": {"0": {"print_rate": 1}}}, "callbacks: this is a list"),
        ({"n_sim": 0}, "n_sim: should be greater than or equal to 1"),
    ],
)
def test_params_that_would_do_nothing_or_harm(tmp_path, params, message):
    text = "agents: {q: {agent_class: q_learning, grid: {epsilon: [0.1]}}}\ncallbacks: [time]\n"
    found = refusal(tmp_path, TASK + text + "global_init_kwargs: {gamma: 0.5}", params=params)
    assert found.startswith("--params: ")
    assert message in found


@pytest.mark.parametrize(
    ("text", "params"),
    [
        ("agents: {a: {base_config: ppo.yml, init_kwargs: {clip_range: 0.3}}}", {}),
        ("agents: {a: {base_config: child.yml, init_kwargs: {eps_clip: 0.3}}}", {}),
        ("agents: {a: ppo.yml}\nglobal_init_kwargs: {clip_range: 0.3}", {}),
        ("agents: {a: {base_config: ppo.yml, grid: {clip_range: [0.3]}}}", {}),
        ("agents: {a: ppo.yml}", {"agents": {"a": {"init_kwargs": {"clip_range": 0.3}}}}),
    ],
)
def test_a_later_spelling_replaces_an_earlier_one(tmp_path, text, params):
    files = {
        "ppo.yml": "agent_class: ppo\ninit_kwargs: {eps_clip: 0.1}",
        "child.yml": "base_config: ppo.yml\ninit_kwargs: {clip_range: 0.2}",
    }
    [cell] = cells(tmp_path, TASK + text, files, params).values()
    assert [value for key, value in cell.recipe.init_kwargs.items() if "clip" in key] == [0.3]


@pytest.mark.parametrize(
    "text",
    [
        "agents: {a: {agent_class: ppo, init_kwargs: {eps_clip: 0.1, clip_range: 0.3}}}",
        "agents: {a: {agent_class: m.A, init_kwargs: {eps_clip: 0.1}, grid: {clip_range: [0.3]}}}",
    ],
)
def test_both_spellings_are_left_for_the_class_to_judge(tmp_path, text):
    [cell] = cells(tmp_path, TASK + text).values()
    assert cell.recipe.init_kwargs == {"horizon": 5, "eps_clip": 0.1, "clip_range": 0.3}


def test_the_listed_spellings_are_those_of_the_agents():
    own = {
        name: import_dotted(cls).Settings.other_spellings for name, cls in BUILT_IN_AGENTS.items()
    }
    assert {name: spellings for name, spellings in own.items() if spellings} == OTHER_SPELLINGS


def test_a_grid_makes_an_agent_of_every_combination_on_every_environment(tmp_path):
    text = """
        budget: {steps: 5}
        envs: [FrozenLake-v1, Taxi-v4]
        agents:
          q: {agent_class: q_learning, init_kwargs: {a: 0, c: 0}, grid: {a: [1, 2], b: [x, y]}}
    """
    found = groups_of(load(tmp_path, text))
    assert [(c.agent, c.env, c.recipe.init_kwargs) for c in found] == [
        (f"q[a={a}, b={b}]", env, {"a": a, "b": b, "c": 0})
        for a in (1, 2)
        for b in "xy"
        for env in ("FrozenLake-v1", "Taxi-v4")
    ]


@pytest.mark.parametrize("env", ["{id: rlverdict/Chain-v0, params: {L: 7}}", "rlverdict/Chain-v0"])
@pytest.mark.parametrize("in_suite", [False, True])
def test_params_adjust_the_copy_that_an_absent_eval_env_stands_for(tmp_path, env, in_suite):
    params = {"eval_env": {"params": {"fail_prob": 0.3}}}
    text = f"envs: {{chain: {env}}}" if in_suite else f"train_env: {env}"
    params = {"envs": {"chain": params}} if in_suite else params
    cell = cells(tmp_path, f"{text}\nbudget: {{steps: 1}}\nagents: [random]", None, params)[
        "random"
    ]
    trained = {"L": 7} if "L" in env else {}
    assert (cell.recipe.env.id, cell.recipe.env.params) == ("rlverdict/Chain-v0", trained)
    assert cell.evaluation.env.id == "rlverdict/Chain-v0"
    assert cell.evaluation.env.params == trained | {"fail_prob": 0.3}
