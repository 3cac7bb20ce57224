"""`--config FILE` together with `--params`."""

import pytest
import yaml

from tests.config.files import TASK, refusal


def config(project, params):
    return "--config", str(project.write(yaml.safe_dump({"run": {"params": params}}), "run.yml"))


@pytest.mark.slow
@pytest.mark.parametrize("as_text", [False, True])
def test_params_win_key_by_key(project, monkeypatch, as_text):
    file = project.write(TASK + "agents: [q_learning]")
    params = {"experiment": str(file), "n_fit": 3, "agents.q_learning.init_kwargs.gamma": 0.5}
    text = ",".join(f"{key}={value}" for key, value in params.items())
    given = f"output_dir={project.output_dir},launcher=sequential,tracking=false,n_fit=1"
    given += ",agents.q_learning.init_kwargs.epsilon=0.25"
    monkeypatch.setattr(project, "arguments", lambda *_: ["--params", given])
    project.run("compare", *config(project, text if as_text else params))
    assert list(project.table("scores")["agent"]) == ["q_learning"]
    settings = project.record()["experiment"]["agents"]["q_learning"]["init_kwargs"]
    assert settings == {"gamma": 0.5, "epsilon": 0.25}


@pytest.mark.slow
def test_a_part_never_replaces_the_whole(project):
    options = config(project, {"train_env": "Acrobot-v1"})
    output = project.run("compare", *options, exit_code=2, **{"train_env.params.x": 1})
    assert "--config sets train_env to Acrobot-v1, and --params sets a part" in output


@pytest.mark.parametrize(
    "agents",
    [
        "{ppo: {n_timesteps: 9}}",
        "{ppo: {init_kwargs: {n_timesteps: 9}}}",
        "{ppo: {fit_kwargs: {n_timesteps: 9}}}",
        "{ppo: {grid: {n_timesteps: [9]}}}",
        "{a: {agent_class: stable_baselines3.PPO, init_kwargs: {n_timesteps: 9}}}",
        "[ppo]\nglobal_init_kwargs: {n_timesteps: 9}",
        "[ppo]\nn_timesteps: 9",
    ],
)
def test_n_timesteps_is_said_to_be_the_budget(tmp_path, agents):
    message = refusal(tmp_path, f"{TASK}agents: {agents}")
    assert "n_timesteps" in message and "budget: {steps: 50_000}" in message
    assert "n_steps" not in message
