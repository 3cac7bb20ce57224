"""Files as people type them give the clean file's experiment, or a message with file and line."""

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from rlverdict.common.errors import UserError
from rlverdict.config.loading import load_experiment
from rlverdict.config.yaml_file import MOST_BYTES, parse_yaml
from rlverdict.engine.groups import groups_of
from tests.config.files import TASK, cells, load, refusal
from tests.project import ROOT

CLEAN = """\
description: Café
n_fit: 4
budget:
  steps: 100000
train_env: CartPole-v1
agents:
  a:
    agent_class: q_learning
    init_kwargs:
      gamma: 0.0003
"""


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        f"\n```yaml\n{CLEAN}```\n".encode(),
        *(
            CLEAN.replace(clean, typed).encode()
            for clean, typed in [
                ("\n", "\r\n"),
                ("  ", "\t"),
                (" ", "\N{NO-BREAK SPACE}"),
                ("100000", "100_000"),
                ("100000", "100k"),
                ("100000", "1e5"),
                ("100000", "'100000'"),
                ("0.0003", "3e-4"),
                ("n_fit: 4", 'n_fit: "4"'),
                ("q_learning", "Q-Learning"),
                ("q_learning", "rlverdict.agents.QLearningAgent"),
                ("CartPole-v1", "cartpole-V1"),
                ("description", "---\ndescription"),
                ("    init_kwargs", "    fit_kwargs:\n    init_kwargs"),
                ("agents:\n  a:", "_shared: &s {agent_class: ppo}\nagents:\n  a:\n    <<: *s"),
            ]
        ),
    ],
)
def test_another_way_to_type_the_same_file(tmp_path, saved):
    clean = load(tmp_path, CLEAN)
    assert (clean.budget.steps, clean.agents["a"].init_kwargs) == (100_000, {"gamma": 0.0003})
    (tmp_path / "study.yml").write_bytes(saved)
    assert load_experiment(tmp_path / "study.yml").model_dump() == clean.model_dump()


words = st.text("abc", min_size=1, max_size=3)
leaves = st.none() | st.booleans() | st.integers() | st.floats(-1e9, 1e9) | words
values = st.recursive(
    leaves,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(words, inner, max_size=2),
    max_leaves=4,
)


@given(st.dictionaries(words, values, max_size=3), st.booleans())
def test_what_pyyaml_writes_is_read_back(document, flow):
    assert parse_yaml(yaml.safe_dump(document, default_flow_style=flow), None) == document


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("agents: [random]\nn_seeds: 5", "line 5: n_seeds: unknown key. The number of seeds is n_"),
        ("agents: [random]\nsteps: 5", "line 5: steps: unknown key. Write budget: {steps:"),
        ("agents: [random]\nenv: x", "line 5: env: unknown key. Did you mean 'train_env'?"),
        ("agents: {ppo: {params: {gamma: 1}}}", "params: unknown key. Did you mean 'init_kwargs'?"),
        ("agents: {ppo: {init_kwargs: {gamma:1}}}", "a colon and a space, as in {gamma: 1}"),
        ("agents: {ppo: {init_kwargs: {gamma = 1}}}", "a colon and a space, as in {gamma: 1}"),
        ("agents: {a: mine.py}", "agents.a.agent_class: 'mine.py' names a file"),
        ("agents: {a: 'code/mine.py:Mine'}", "write my_agent.MyAgent"),
        ("agents: [random]\neval_env: {id: CartPole-v1, size: 3}", "goes in params: {size: …}"),
    ],
)
def test_a_usual_slip_gets_its_own_cure(tmp_path, text, message):
    assert message in refusal(tmp_path, TASK + text)


def test_a_dotted_name_in_place_of_an_id_is_a_constructor(tmp_path):
    text = "train_env: rlverdict.envs.Chain\nagents: [random]"
    experiment = load(tmp_path, text, params={"train_env": {"params": {"L": 7}}})
    assert experiment.tasks["Chain"].make().observation_space.n == 7


def test_names_are_text(tmp_path):
    text = (
        "description: 1e5\nstatistics: {baseline: no}\nagents: {no: random, 1: random, random: ~}"
    )
    experiment = load(tmp_path, TASK + text)
    assert list(experiment.agents) == ["no", "1", "random"]
    assert (experiment.description, experiment.statistics.baseline) == ("1e5", "no")
    unset = load(tmp_path, TASK + "statistics: {baseline: null}\nagents: [random]")
    assert unset.statistics.baseline is None


def test_arguments_are_plain_python_values(tmp_path):
    text = "agents:\n  random:\n    init_kwargs:\n      at:\n        (0, 1): None\n        2: 1:30"
    value = cells(tmp_path, TASK + text)["random"].recipe.init_kwargs["at"]
    assert (value, type(value)) == ({(0, 1): None, 2: "1:30"}, dict)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("horizon: 6", "line 4: 'horizon' is already given on line 3"),
        ("agents:\n  é: random\n  e\u0301: random", "line 6: 'é' is already given on line 5"),
        ("agents:\n  a: random\n\tb: random", "line 6: indented with a tab"),
        ("agents: [random", "line 4: not valid YAML"),
        ("agents: [random]\n---\nseed: 1", "line 6: a second YAML document"),
        ("seed: \x07", "line 4: remove the control character"),
        ("seed: !!python/object/apply:os.getcwd []", "line 4: remove the tag"),
        ("agents: [random]\ncheckpoint: {every_steps: 50,000}", "line 5: checkpoint.000: unknown"),
        ("agents: [random]\nseed: " + "9" * 5000, "line 5: seed:"),
        ("agents: [random]\nnfit: 3", "line 5: nfit: unknown key. Did you mean 'n_fit'?"),
        ("agents: [random]\nn_fit: 0", "line 5: n_fit: should be a whole number from 1, or auto"),
        ("agents: []", "line 4: agents: needs at least one entry."),
        ("agents: {a: ppo.}", "line 4: agents.a.agent_class: unknown agent 'ppo.'. Did you mean"),
        ("agents: [random, random]", "line 4: agents: two entries are named 'random'"),
        ("agents: [pppo]", "line 4: agents.pppo.agent_class: unknown agent 'pppo'. Did you mean"),
        (
            "agents:\n  ppo:\n    gamma: 1",
            "line 6: agents.ppo.gamma: unknown key. A hyperparameter",
        ),
        ("agents: [random]\nenvs: [Taxi-v4]", "line 5: envs: give either `train_env` or `envs`"),
        ("agents: [random]\neval_env: Taxi-v3", "line 5: eval_env: Gymnasium knows no"),
        ("agents: [random]\nn_episodes: 3", "line 5: n_episodes: give either this or `budget`"),
        ("agents: [studi.yml]", "line 4: there is no file 'studi.yml'. Did you mean 'study.yml'?"),
        ("agents: [~nobody_here/a.yml]", "line 4: there is no file"),
        (f"agents: [{'a' * 400}.yml]", "line 4: there is no file"),
        ("base_config: [a.yml]", "line 4: expected the path of one file"),
        ("base_config: study.yml", "line 4: base_config leads back to"),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, text, message):
    assert refusal(tmp_path, TASK + text).startswith(f"study.yml, {message}")


def doubling_aliases():
    return "_0: &a0 [1]\n" + "".join(f"_{k + 1}: &a{k + 1} [*a{k}, *a{k}]\n" for k in range(30))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#" * MOST_BYTES, "larger than 1,000,000 bytes"),
        ("seed: " + "[" * 5000, "nested more than 40 levels"),
        ("seed: &a [*a]", "Does an alias contain itself?"),
        (doubling_aliases(), "more than 200,000 values"),
        ("agents: [random]\nn_fit: 1e9", "n_fit: plans 1,000,000,000 runs"),
        ("agents: [q_learning]\ntuning: {n_trials: 1e9}", "tuning: plans 2,000,000,000 runs"),
        (
            "_v: &v [1, 2, 3, 4, 5, 6, 7, 8]\n"
            "agents: {ppo: {grid: {a: *v, b: *v, c: *v, d: *v, e: *v}}}",
            "32,768 pairs",
        ),
        ("agents: {random: {budget: {steps: 1M}}}\neval_every: 1", "over 10,000 policies"),
    ],
    ids=["size", "nesting", "cycle", "aliases", "runs", "trials", "cells", "policies"],
)
def test_limits(tmp_path, text, message):
    assert message in refusal(tmp_path, TASK + text)


@pytest.mark.parametrize(("data", "message"), [(b"", "is empty"), (b"\x81\xff", "not a text file")])
def test_a_file_that_is_no_experiment(tmp_path, data, message):
    (tmp_path / "study.yml").write_bytes(data)
    with pytest.raises(UserError, match=f"study.yml: .*{message}"):
        load_experiment(tmp_path / "study.yml")


@pytest.mark.parametrize("name", ["cartpole", "gridworld", "ball", "linear"])
def test_shipped_experiments_mean_what_pyyaml_reads(name):
    path = ROOT / "conf" / "base" / "experiments" / f"{name}.yml"
    written, found = yaml.safe_load(path.read_text("utf-8")), groups_of(load_experiment(path))
    assert [cell.agent for cell in found] == list(written["agents"])
    assert found[0].budget.model_dump(exclude_none=True) == written["budget"]
