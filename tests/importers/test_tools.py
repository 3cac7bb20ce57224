"""Folders as known tools write them, and the general settings that describe any other."""

import json

import numpy as np
import pytest

from tests.importers.reading import notes, outcomes, pasted, read, refusal, write

FINALS = {"kestrel": [410, 430], "osprey": [210, 230]}
RUNS = [(agent, seed, x) for agent, xs in FINALS.items() for seed, x in enumerate(xs, start=1)]


def curve(final):
    """Its best point is not its last."""
    return [(1000, final / 10), (2000, final + 50), (3000, final)]


def lines(header, rows, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in [header, *rows])


def expected(env):
    return {(agent, env): finals for agent, finals in FINALS.items()}


def spinning_up(root, agent, seed, final):
    folder = root / f"2024-01-0{seed}_x" / f"{agent}_s{seed}"
    rows = [(k, value, 4.5, step) for k, (step, value) in enumerate(curve(final))]
    header = ["Epoch", "AverageEpRet", "StdEpRet", "TotalEnvInteracts"]
    write(folder / "progress.txt", lines(header, rows, "\t"))
    write(
        folder / "config.json", json.dumps({"exp_name": agent, "seed": seed, "env_name": "Ant-v4"})
    )


def rllib(root, agent, seed, final, lr=0.1):
    folder = root / f"{agent}_Ant-v4_3f1ac_0000{seed}_{seed}_seed={seed}_2024-03-02_10-15-00"
    header = ["num_env_steps_sampled_lifetime", "env_runners/episode_return_mean", "hist"]
    rows = [(*point, '"[1, 2]"') for point in curve(final)]
    write(folder / "progress.csv", lines(header, rows) + '4000,999,"[1, ')
    write(folder / "params.json", json.dumps({"env": "Ant-v4", "seed": seed, "lr": lr}))


def sacred(root, agent, seed, final):
    steps, values = zip(*curve(final), strict=True)
    series = {"steps": steps, "timestamps": ["t"] * 3, "values": values}
    metrics = {"loss": series | {"values": [1, 2, 3]}, "test_return_mean": series}
    write(root / f"{final}/metrics.json", json.dumps(metrics, indent=2))
    write(root / f"{final}/config.json", json.dumps({"name": agent, "env": "Ant-v4", "seed": seed}))
    write(root / f"{final}/run.json", '{"status": "COMPLETED"}')


def downloads(root, agent, seed, final):
    for tag, scale in (("rollout_ep_rew_mean", 1), ("train_loss", -1)):
        rows = [(1.7e9, step, scale * value) for step, value in curve(final)]
        name = f"run-Ant-v4__{agent}__{seed}__1700000000-tag-{tag}"
        if seed == 1:
            write(root / f"{name}.csv", lines(["Wall time", "Step", "Value"], rows))
        else:
            write(root / f"{name}.json", json.dumps(rows))


def arrays(root, agent, seed, final):
    (root / "Ant").mkdir(exist_ok=True)
    np.save(root / f"Ant/{agent}_Ant-v4_{seed}.npy", [value for _, value in curve(final)])


def dated(root, agent, seed, final):
    text = lines(["_step", "loss", "rollout/ep_rew_mean"], [(s, 1, v) for s, v in curve(final)])
    write(root / f"{agent}/Ant-v4/2024-03-0{seed}_10-15-00/history.csv", text)


@pytest.mark.parametrize("tool", [spinning_up, rllib, sacred, downloads, arrays, dated])
def test_known_tools_need_no_settings(tmp_path, tool):
    for run in RUNS:
        tool(tmp_path, *run)
    assert outcomes(tmp_path) == expected("Ant-v4")
    assert ("torn last line" in notes(tmp_path)) == (tool is rllib)


def test_trials_with_other_hyperparameters_are_not_runs_of_one_agent(tmp_path):
    rllib(tmp_path, "PPO", 1, 10)
    rllib(tmp_path, "PPO", 2, 20, lr=0.5)
    cure = pasted(refusal(tmp_path), "columns.agent")
    assert outcomes(tmp_path, **cure) == {
        ("PPO[lr=0.1]", "Ant-v4"): [10],
        ("PPO[lr=0.5]", "Ant-v4"): [20],
    }
    assert outcomes(tmp_path, columns={"agent": "agent"}) == {("PPO", "Ant-v4"): [10, 20]}


def test_marl_eval(tmp_path):
    content = {}
    for agent, seed, final in RUNS:
        points = {
            f"step_{k}": {"step_count": step, "return": [value - 1, value + 1], "win_rate": [0.5]}
            for k, (step, value) in enumerate(curve(final))
        }
        content.setdefault(agent, {})[f"run_{seed}"] = points | {
            "absolute_metrics": {"return": [9e9]}
        }
    path = write(tmp_path / "metrics.json", json.dumps({"smac": {"3m": content}}, indent=4))
    assert outcomes(path) == outcomes(tmp_path) == expected("3m")
    for choice in ({"columns": {"score": "win_rate"}}, {"tag": "win_rate"}):
        assert outcomes(path, **choice)["osprey", "3m"] == [0.5, 0.5]


def chart(path, names, spread=0, tags=("eval/mean_reward",)):
    """Each run has rows of its own, as when runs log at different steps."""
    columns = [(name, tag) for name in names for tag in ("_step", *tags)]
    header = [f'"{name} - {tag}{end}"' for name, tag in columns for end in ("", "__MIN", "__MAX")]
    rows = []
    for k, (own, (_, _, final)) in enumerate(zip(names, RUNS, strict=True)):
        for step, x in curve(final):
            cells = ([x, x - spread, x + spread] if n == own else [""] * 3 for n, _ in columns)
            rows.append([step + k, *(cell for three in cells for cell in three)])
    return write(path / "x.csv", lines(["global_step", *header], sorted(rows)))


@pytest.mark.parametrize("name", ["{}_seed{}", "{}_{}", "x__{}__{}__1700000000", "{}-run-{}"])
def test_a_chart_from_weights_and_biases(tmp_path, name):
    assert outcomes(chart(tmp_path, [name.format(*run) for run in RUNS])) == expected("x")


def test_charts_that_leave_something_open(tmp_path):
    path = chart(tmp_path, ["red-dawn-1", "red-sea-2", "old-oak-3", "old-elm-4"])
    assert "rename.red-dawn-1=AGENT" in refusal(path)
    assert (
        outcomes(path, rename={"red-*": "kestrel", "old-[eo]*": "osprey"}).keys()
        == expected("x").keys()
    )
    path = chart(tmp_path, [f"{agent}-{seed}" for agent, seed, _ in RUNS])
    assert outcomes(path, **pasted(refusal(path), "wide")) == expected("x")
    path = chart(tmp_path, [f"{agent}_s{seed}" for agent, seed, _ in RUNS], tags=("gain", "loss"))
    assert outcomes(path, **pasted(refusal(path), "tag=")) == expected("x")
    assert "cannot give a verdict" in refusal(chart(tmp_path, list("abcd"), spread=2))
    assert "cannot give a verdict" in refusal(chart(tmp_path, [f"Group: a_{k}" for k in range(4)]))


@pytest.mark.parametrize("config", ["args.json", ".hydra/config.yaml"])
@pytest.mark.parametrize("log", ["progress.csv", "curve.csv", "curve.txt"])
def test_a_config_beside_the_log_names_the_run(tmp_path, config, log):
    for agent, seed, final in RUNS:
        write(tmp_path / f"x{final}" / log, lines(["t", "gain"], curve(final)))
        content = {"learner": {"kind": agent}, "world": "maze", "seed": seed}
        write(tmp_path / f"x{final}" / config, json.dumps(content))
    columns = {"agent": "learner.kind", "env": "world", "step": "t", "score": "gain"}
    settings = {"run_config": config, "columns": columns, "files": f"*{log}"}
    assert outcomes(tmp_path, **settings) == expected("maze")
    assert "Did you mean 'world'" in refusal(
        tmp_path, **settings | {"columns": columns | {"env": "word"}}
    )
    assert "there is no" in refusal(tmp_path, **settings | {"run_config": "other.json"})


def test_a_pattern_names_the_run(tmp_path):
    for agent, seed, final in RUNS:
        folder = tmp_path / ("a/b" if seed == 1 else "c") / f"runner-{agent}.env=maze"
        write(folder / f"v{seed}.csv", lines(["step", "score"], curve(final)))
    assert outcomes(tmp_path, layout="**/runner-{agent}.env={env}/v{run}") == expected("maze")


def test_an_array_is_read_as_its_axes_are_named(tmp_path):
    path, matrix = tmp_path / "a.npy", np.array([[0, 5, 1], [7, 9, 2]])
    np.save(path, matrix)
    assert "wide=step or wide=run" in refusal(path)
    assert outcomes(path, wide="step", env="x") == {("a", "x"): [1, 2]}
    assert outcomes(path, wide="run", env="x") == {("a", "x"): [7, 9, 2]}
    assert outcomes(path, columns={"step": 0, "score": 1}, env="x") == {("a", "x"): [9]}
    np.save(path, matrix[0])
    assert "wide=step or wide=run" in refusal(path)
    assert outcomes(path, wide="run", env="x") == {("a", "x"): [0, 5, 1]}
    np.save(path, np.array([{}], dtype=object))
    assert "pickle is never opened" in refusal(path)


def test_our_output_folder_and_its_work_lead_to_the_result(tmp_path):
    for name in ("05_model_input/mine/plan.json", "06_models/runs/a/manifest.json"):
        write(tmp_path / name, '{"a": "b"}')
    assert "--pipeline=evaluate" in refusal(tmp_path)
    for folder in ("08_reporting/mine", "08_reporting/analysed", "mlartifacts/1"):
        write(tmp_path / folder / "scores.csv", "agent,env,run,status,score,steps\na,x,0,ok,3,\n")
        write(tmp_path / folder / "result.json", '{"name": "mine"}')
    for part in (".", "05_model_input/mine", "06_models", "06_models/runs/a", "08_reporting"):
        assert outcomes(tmp_path / part) == {("a", "x"): [3]}
    write(tmp_path / "05_model_input/analysed/plan.json", "{}")
    assert read(pasted(refusal(tmp_path), "source")["source"]).tags == ["score"]


def test_a_chart_against_an_unknown_axis_is_not_averaged_over_its_rows(tmp_path):
    path = chart(tmp_path, [f"{agent}_s{seed}" for agent, seed, _ in RUNS])
    write(path, path.read_text().replace("global_step", "trainer/samples"))
    assert outcomes(path, **pasted(refusal(path), "columns.step")) == expected("x")


@pytest.mark.parametrize("logged", [True, False])
def test_a_crash_that_sacred_recorded_is_a_failed_run(tmp_path, logged):
    for run in RUNS:
        sacred(tmp_path, *run)
    write(tmp_path / "210/run.json", '{"status": "FAILED"}')
    if not logged:
        write(tmp_path / "210/metrics.json", "{}")
    assert outcomes(tmp_path)["osprey", "Ant-v4"] == ["failed", 230]


def test_an_rllib_trial_that_crashed_before_logging_is_a_failed_run(tmp_path):
    for run in RUNS:
        rllib(tmp_path, *run)
    restarted, *_, crashed = sorted(tmp_path.glob("*/progress.csv"))
    for log in (restarted, crashed):
        write(log.with_name("error.txt"), "Failure # 1\nTraceback")
    crashed.unlink()
    assert outcomes(tmp_path) == expected("Ant-v4") | {("osprey", "Ant-v4"): [210, "failed"]}


def test_addresses_in_a_config_are_not_settings(tmp_path):
    for agent, seed, final in RUNS:
        spinning_up(tmp_path, agent, seed, final)
        config = {"exp_name": agent, "env_name": "x", "env_fn": f"<function f at 0x7f{seed}>"}
        write(next(tmp_path.glob(f"*/{agent}_s{seed}/config.json")), json.dumps(config))
    assert outcomes(tmp_path) == expected("x")


def test_downloads_from_a_runs_train_and_eval_folders_are_one_run(tmp_path):
    for agent, seed, final in RUNS:
        for part, scale in (("train", 2), ("eval", 1)):
            text = lines(["Step", "Value"], [(step, scale * x) for step, x in curve(final)])
            write(tmp_path / f"run-{agent}_{seed}_{part}-tag-return.csv", text)
    assert outcomes(tmp_path, env="x") == expected("x")


@pytest.mark.parametrize("agent", ["TD3", "TD3_BC"])
@pytest.mark.parametrize("env", ["hopper-medium-v0", "Ant-v3", "ALE_Pong-v5"])
def test_where_an_agents_name_ends_and_an_environments_begins(tmp_path, agent, env):
    np.save(tmp_path / f"{agent}_{env}_0.npy", [1, 2])
    assert outcomes(tmp_path) == {(agent, env): [2]}


@pytest.mark.parametrize("place", ["{}/Ant-v4/{}_{}.npy", "{}/{}_{}.npy"])
def test_arrays_of_other_measurements_are_not_agents_or_environments(tmp_path, place):
    for agent, seed, final in RUNS:
        for name, last in (("episode_rewards", final), ("losses", 1)):
            np.save(write(tmp_path / place.format(agent, name, seed), ""), [0, last])
    cure = pasted(refusal(tmp_path), "agents=" if "Ant" in place else "envs=")
    assert [*outcomes(tmp_path, **cure).values()] == [*FINALS.values()]
