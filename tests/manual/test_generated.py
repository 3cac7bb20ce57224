import json
import re

import pytest
import yaml
from jsonschema import Draft7Validator

from docs.generate import generated_files
from rlverdict.common.errors import UserError
from tests.config.files import cautions, load
from tests.manual.pages import PAGES, blocks
from tests.project import ROOT

SHIPPED = [*ROOT.glob("conf/base/experiments/**/*.yml"), *ROOT.glob("benchmarks/experiments/*.yml")]
SHIPPED += ROOT.glob("src/**/experiments/*.yml")
FILES = {
    "env.yml": "id: CartPole-v1",
    "a.yml": "agent_class: dqn",
    "scores.csv": "",
    "b.yml": "seed: 1",
}
WHOLE = {"train_env": "CartPole-v1", "budget": {"steps": 10}, "agents": ["random"]}


class AsAnEditorReads(yaml.SafeLoader):
    """YAML 1.2, in which `50_000` and `yes` are text."""

    def resolve(self, kind, value, implicit):
        tag = super().resolve(kind, value, implicit)
        is_text = kind is yaml.ScalarNode and re.fullmatch(r"yes|no|on|off|.*\d_\d.*", value)
        return "tag:yaml.org,2002:str" if is_text else tag


@pytest.fixture(scope="module")
def faults():
    schema = json.loads((ROOT / "docs" / "experiment.schema.json").read_text(encoding="utf-8"))
    Draft7Validator.check_schema(schema)
    validator = Draft7Validator(schema)
    return lambda text: [e.message for e in validator.iter_errors(yaml.load(text, AsAnEditorReads))]


def completed(text):
    given = yaml.safe_load(text).keys()
    replaced = {"train_env"} if "envs" in given else {"budget"} if "n_episodes" in given else set()
    rest = {key: value for key, value in WHOLE.items() if key not in {*given, *replaced}}
    return f"{text}\n{yaml.safe_dump(rest)}"


def test_the_reference_and_the_schema_are_current():
    written = {path: path.read_text(encoding="utf-8") for path in generated_files()}
    assert written == generated_files(), "stale: run `python -m docs.generate`"


@pytest.mark.parametrize("path", sorted(SHIPPED), ids=lambda path: path.stem)
def test_the_schema_accepts_a_shipped_experiment(faults, path):
    assert faults(path.read_text(encoding="utf-8")) == []


def test_the_schema_accepts_the_experiments_of_the_manual(faults):
    shown = [b for page in PAGES for b in blocks(page) if b.language == "yaml" and not b.file]
    assert shown
    assert {
        b.place: faults(b.code) for b in shown if not b.cannot_run_here and faults(b.code)
    } == {}


@pytest.mark.parametrize(
    "text",
    [
        "budget: {steps: 100k}\nn_fit: AUTO\nseed: '7'\nexact_scores: no\ntime_limit: None",
        "n_episodes: 1e3\nname: 2024\ndescription:\nstatistics:",
        "base_config: b.yml\n_common: &a {gamma: 0.9}\nagents: {ppo: {init_kwargs: {<<: *a}}}",
        "train_env: env.yml\neval_env: {base_config: env.yml, params: }",
        "train_env: rlverdict.envs.Chain",
        "train_env: {id: CartPole-v1, wrappers: [a.B, {a.C: {n: 1}}, {constructor: a.D}]}",
        "envs: [CartPole-v1, env.yml, {x: {id: Acrobot-v1, normalize: {low: -500, high: 0}}}]",
        "agents: [random, a.yml, {b: {agent_class: ppo}}, {ppo: {init_kwargs: {n_envs: 2}}}]",
        "agents: {ppo: , a: a.yml, b: random, c: {base_config: a.yml}, dqn: {init_kwargs: }}",
        "agents: {ppo: {agent_class: my.Own, init_kwargs: {anything: 1}}}",
        "agents: {ppo: {base_config: a.yml, init_kwargs: {double: yes}}}",
        "agents: {ppo: {init_kwargs: {clip_range: 2e-1, n_episodes: 5, optimizer: Adam}}}",
        "agents: {ppo: {search: {gamma: [0.9], learning_rate: {low: 1e-5, high: 1, log: on}}}}",
        "agents:\n  ucbvi:\n    init_kwargs:\n      reward_range: (0, 1)\n      horizon: None",
        "agents: {dqn: {eval_kwargs: {eval_horizon: 5}}}\nglobal_eval_kwargs: {n_simulations: 2}",
        "tuning: {sampler_method: optuna_default, pruner_method: Median}",
        "statistics: {test: Welch, bounds: [0, null], floor: {CartPole-v1: 0}, baseline: no}",
        "collectors: console\ncallbacks: {loss: , early_stopping: {target: 5}}",
        "collectors: [console, {tensorboard: }]\ncallbacks: {constructor: a.B}",
        "published: scores.csv",
        "published: [scores.csv, {source: scores.csv, agents: PPO, normalized: yes}]",
        "offpolicy: {behavior: [0.5, 0.5], objective: episodic}",
        "offpolicy: {behaviour: uniform}",
    ],
)
def test_the_schema_accepts_the_short_forms_of_the_loader(faults, tmp_path, text):
    load(tmp_path, completed(text), FILES)
    assert faults(completed(text)) == []


@pytest.mark.parametrize(
    "text",
    [
        "n_fits: 3",
        "n_fit: many",
        "n_sim: 0",
        "budget: {step: 3}",
        "train_env: {id: CartPole-v1, param: {}}",
        "envs: {a: {id: CartPole-v1, normalise: {low: 0, hihg: 1}}}",
        "agents: {a: {agent_class: ppo, init_kwarg: {}}}",
        "agents: {a: {agent_class: q_learning, init_kwargs: {gama: 1}}}",
        "agents: {random: {init_kwargs: {horizn: 1}}}",
        "agents: [{random: {init_kwargs: {horizn: 1}}}]",
        "agents: {random: {grid: {horizn: [1]}}}",
        "agents: {random: {search: {horizon: {low: 1, high: 2, logs: true}}}}",
        "tuning: {n_trial: 3}",
        "statistics: {test: student}",
        "checkpoint: {every: 3}",
        "collectors: [{constructor: console, param: {}}]",
        "published: [{source: scores.csv, agnets: [a]}]",
        "offpolicy: {behaviours: uniform}",
    ],
)
def test_the_schema_flags_what_the_loader_refuses(faults, tmp_path, text):
    with pytest.raises(UserError):
        cautions(tmp_path, completed(text), FILES)
    assert faults(completed(text))
