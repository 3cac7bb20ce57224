"""Tables that leave their meaning open are refused, with settings that then read them rightly."""

import json

import pytest

from rlverdict.common.errors import UserError
from rlverdict.config.source import Source
from rlverdict.importers import read_results
from rlverdict.importers.vocabulary import is_evaluation
from tests.importers.reading import notes, outcomes, pasted, refusal, write
from tests.importers.test_tools import FINALS, RUNS, curve, expected, lines


def long(header, first_seed=lambda agent: 0):
    rows = [(a, first_seed(a) + seed, *point) for a, seed, final in RUNS for point in curve(final)]
    return lines([header, "seed", "env_step", "value"], rows)


def test_an_experiments_name_is_the_agents_where_it_varies(tmp_path):
    assert outcomes(write(tmp_path / "x.csv", long("exp_name", len))) == expected("x")
    path = write(tmp_path / "ppo.csv", "exp_name,seed,score\npaper,0,1\npaper,1,2\n")
    assert outcomes(path, env="x") == {("ppo", "x"): [1, 2]}


@pytest.mark.parametrize(
    "content",
    [
        long("arm"),
        long("arm", lambda agent: 10 * len(agent)),
        lines(["arm", "seed", "score"], RUNS),
        lines(["arm", "score"], [(agent, final) for agent, _, final in RUNS]),
    ],
    ids=range(4),
)
def test_an_unknown_column_of_agents_is_named(tmp_path, content):
    said = refusal(path := write(tmp_path / "x.csv", content))
    assert "duplicate" not in said
    assert outcomes(path, **pasted(said, "columns.agent")) == expected("x")


def test_a_hyperparameter_parts_an_agents_runs(tmp_path):
    path = write(tmp_path / "x.csv", "algo,lr,seed,score\nA,1,0,1\nA,1,1,2\nA,5,0,3\nA,5,1,4\n")
    cure = pasted(refusal(path), "columns.agent")
    assert outcomes(path, **cure) == {("A[lr=1]", "x"): [1, 2], ("A[lr=5]", "x"): [3, 4]}
    write(path, "algo,lr,host,seed,score\nA,1,a,0,1\nA,1,a,1,2\nA,5,b,2,3\nA,5,b,3,4\n")
    assert "Runs differ in 'lr'" in notes(path)


def test_a_missing_column_is_not_called_a_duplicate(tmp_path):
    said = refusal(write(tmp_path / "x.csv", "seed,score\n0,1\n1,2\n0,3\n1,4\n"))
    assert "a column is missing, for the agent" in said
    assert "duplicate" not in said


def test_runs_that_follow_one_another(tmp_path):
    records = [{"Iteration": s, "Value": v, "Agent": a} for a, _, x in RUNS for s, v in curve(x)]
    path = write(tmp_path / "x.json", json.dumps(records))
    assert outcomes(path, **pasted(refusal(path), "runs_in_sequence")) == expected("x")


@pytest.mark.parametrize("others", [[], ["wallclock"], ["zeta"], ["actor_loss", "fps"]])
@pytest.mark.parametrize("name", ["success", "winRate", "frob"])
def test_measurements_are_not_agents(tmp_path, name, others):
    for agent, finals in FINALS.items():
        rows = [(*p, k, *[7] * len(others)) for k, x in enumerate(finals) for p in curve(x)]
        write(tmp_path / agent / "door.csv", lines(["step", name, "seed", *others], rows))
    assert outcomes(tmp_path, **pasted(refusal(tmp_path), "columns.score")) == expected("door")


@pytest.mark.parametrize(
    "header",
    [
        "seed,success,length",
        "task,seed,PPO,SAC,gpu_hours",
        "seed,ppo_return,ppo_loss",
        "env,seed,frob",
        "seed,PPO,SAC,n_params",
        "seed,precision,recall",
    ],
)
def test_measurements_in_a_table_of_final_scores(tmp_path, header):
    path = write(tmp_path / "x.csv", lines(header.split(","), [range(header.count(",") + 1)]))
    assert "columns.score=" in refusal(path)


def test_agents_beside_a_measurement(tmp_path):
    path = write(tmp_path / "x.csv", "seed,PPO,Mine,gpu_hours\n0,1,2,3\n")
    assert outcomes(path, **pasted(refusal(path), "wide")) == {
        ("PPO", "x"): [1],
        ("Mine", "x"): [2],
    }


@pytest.mark.parametrize(
    "agents",
    [
        ("kestrel", "osprey"),
        ("PPO_lr3", "PPO_lr4"),
        ("ppo_return", "sac_return"),
        ("DQN", "max-ent"),
    ],
)
def test_wide_tables_of_agents_need_no_settings(tmp_path, agents):
    path = write(tmp_path / "x.csv", lines(["seed", *agents], [(0, 1, 3), (1, 2, 4)]))
    assert outcomes(path) == {(agents[0], "x"): [1, 2], (agents[1], "x"): [3, 4]}


@pytest.mark.parametrize("start", ["eval/return/", "env_runners/reward_"])
def test_headers_that_name_a_measurement_and_a_run(tmp_path, start):
    for agent, (a, b) in FINALS.items():
        rows = [(x, y, step, 0.5) for (step, x), (_, y) in zip(curve(a), curve(b), strict=True)]
        text = lines([f"{start}k2x9", f"{start}m4c7", "step", "wallclock"], rows)
        write(tmp_path / f"{agent}_Hopper-v4_return.csv", text)
    assert outcomes(tmp_path, **pasted(refusal(tmp_path), "wide")) == expected("Hopper-v4")


@pytest.mark.parametrize("shape", ["column", "header", "folder"])
def test_names_of_runs_are_not_agents(tmp_path, shape):
    names, finals = [f"{agent}-{seed}f" for agent, seed, _ in RUNS], [run[2] for run in RUNS]
    if shape == "column":
        write(tmp_path / "a.csv", lines(["Name", "score"], zip(names, finals, strict=True)))
    elif shape == "header":
        write(tmp_path / "a.csv", lines(["step", *names], [(1, 0, 0, 0, 0), (2, *finals)]))
    for name, final in zip(names, finals, strict=True) if shape == "folder" else ():
        write(tmp_path / name / "progress.csv", lines(["step", "eprewmean"], curve(final)))
    path = tmp_path if shape == "folder" else tmp_path / "a.csv"
    assert outcomes(path, env="x", **pasted(refusal(path, env="x"), "rename")) == expected("x")


@pytest.mark.parametrize(
    "header", ["step,mean,std", "step,return_mean,return_std", "step,PPO,PPO_std", "step,reward,ci"]
)
def test_a_mean_and_its_spread_are_never_one_run(tmp_path, header):
    path = write(tmp_path / "x.csv", f"{header}\n1,5,1\n2,6,1\n")
    assert "cannot give a verdict" in refusal(path)
    assert "cannot give a verdict" in refusal(path, columns={"score": header.split(",")[1]})
    found = outcomes(
        path, columns={"score": header.split(",")[1]}, layout="run", agent="a", env="x"
    )
    assert found == {("a", "x"): [6]}


def test_further_scores_are_kept_when_asked_for(tmp_path):
    def scores(text):
        source = Source(source=write(tmp_path / "x.csv", text))
        return read_results(source, ["success", "absent"]).tables.scores

    stated = scores("seed,score,success,lr\n0,1,True,3\n1,2,0.5,3\n")
    assert (stated["success"].tolist(), list(stated)[6:]) == ([1, 0.5], ["success"])
    rows = "0,9,0,4,1\n0,9,1,4,0\n0,5,0,1,1\n0,5,1,1,1\n"
    assert scores("seed,step,episode,return,success\n" + rows)["success"].tolist() == [0.5]


@pytest.mark.parametrize(
    "content", ["agent,k,score\nA,5,1\nA,10,9\nA,15,2\n", "t,A\n5,1\n10,9\n15,2\n"]
)
def test_checkpoints_under_an_unknown_header_are_not_runs(tmp_path, content):
    path = write(tmp_path / "A.csv", content)
    assert outcomes(path, env="x", **pasted(refusal(path), "columns.step")) == {("A", "x"): [2]}


def test_a_crashed_run_in_a_table_from_weights_and_biases(tmp_path):
    text = "Name,State,algo,seed,eval/mean_reward\nred-1,finished,A,0,1\nold-2,crashed,A,1,2\n"
    assert outcomes(write(tmp_path / "x.csv", text)) == {("A", "x"): [1, "failed"]}


def test_one_misspelt_row_of_a_curve_is_not_another_agent(tmp_path):
    path = write(tmp_path / "x.csv", long("agent").replace("kestrel", "KESTREL", 1))
    assert "only in spelling" in refusal(path)


def test_a_total_under_a_log_is_not_its_last_point(tmp_path):
    path = write(tmp_path / "progress.csv", "time,step,eprewmean\n1,5,2\n2,9,3\nTotal,14,5\n")
    assert outcomes(path, agent="a", env="x") == {("a", "x"): [3]}


def test_ids_of_runs_are_not_environments(tmp_path):
    for agent, _, final in RUNS:
        write(tmp_path / agent / f"{final}abc.csv", lines(["step", "reward"], curve(final)))
    assert outcomes(tmp_path, env="x", **pasted(refusal(tmp_path), "layout")) == expected("x")


def test_configs_that_differ_in_their_task_are_not_pooled(tmp_path):
    for agent, seed, final in RUNS:
        write(tmp_path / f"{final}/progress.csv", lines(["step", "eprewmean"], curve(final)))
        write(
            tmp_path / f"{final}/c.json",
            json.dumps({"algo": agent, "map": f"m{seed}", "out": f"o{final}"}),
        )
    cure = pasted(refusal(tmp_path, run_config="c.json"), "columns.env")
    found = outcomes(tmp_path, run_config="c.json", **cure)
    assert found == {(agent, f"m{seed}"): [final] for agent, seed, final in RUNS}


def test_a_learning_rate_is_a_setting_and_a_success_rate_is_not(tmp_path):
    rows = [("A", seed, seed // 2, seed % 2, seed) for seed in range(4)]
    header = ["algo", "seed", "learning_rate", "success_rate", "score"]
    said = notes(write(tmp_path / "x.csv", lines(header, rows)))
    assert "Runs differ in 'learning_rate'" in said
    assert "differ in 'success_rate'" not in said


def test_several_settings_name_an_agent_as_a_grid_does(tmp_path):
    path = write(tmp_path / "x.csv", "algo,lr,k,seed,score\nA,1,2,0,3\n")
    assert outcomes(path, columns={"agent": "algo+lr+k"}) == {("A[lr=1, k=2]", "x"): [3]}


def test_a_tag_that_a_table_lacks_is_not_passed_over(tmp_path):
    path = write(tmp_path / "x.csv", "seed,return,success\n0,9,1\n")
    assert "Did you mean 'success'" in refusal(path, tag="sucess")


def test_rows_of_training_and_of_evaluation_are_not_one_curve(tmp_path):
    text = "algo,seed,step,mode,return\nA,0,1,eval,8\nA,0,2,eval,9\nA,0,3,train,5\nA,0,4,train,5\n"
    path = write(tmp_path / "x.csv", text)
    assert outcomes(path, **pasted(refusal(path), "columns.env"))["A", "eval"] == [9]


def test_cleanrls_runs_with_one_seed_are_not_pooled(tmp_path):
    for agent, seed, final in RUNS:
        text = lines(["step", "charts/episodic_return"], curve(final))
        write(tmp_path / agent / f"Ant-v4__ppo__{seed}__1700000{final}/progress.csv", text)
    assert "is a duplicate" in refusal(tmp_path)
    assert outcomes(tmp_path, layout="agent/env__*__run__*") == expected("Ant-v4")


@pytest.mark.parametrize("mark", ".,")
def test_a_steps_three_decimals_are_not_thousands(tmp_path, mark):
    rows = "".join(f"a;0;{500 * k}{mark}000;{50 * k}\n" for k in (1, 2, 3, 4))
    path = write(tmp_path / "x.csv", f"agent;seed;step;eval_return\n{rows}")
    assert outcomes(path) == {("a", "x"): [200]}


def test_uneven_evaluations_are_still_a_curve(tmp_path):
    rows = "".join(f"a,0,{episode},{episode}\n" for episode in (0, 1, 10, 50, 100))
    path = write(tmp_path / "x.csv", f"agent,seed,episode,eval_return\n{rows}")
    assert outcomes(path) == {("a", "x"): [100]}


@pytest.mark.parametrize("status", "✗?❌")
def test_a_symbol_is_not_taken_for_success(tmp_path, status):
    path = write(tmp_path / "x.csv", f"agent,seed,status,score\na,0,ok,5\na,1,{status},0\n")
    assert "is not a status" in refusal(path)


def test_latest_is_no_test():
    assert is_evaluation("AverageTestEpRet") and not is_evaluation("latest_return")


def test_renumbering_never_pairs_one_seed_with_another(tmp_path):
    def paired(first):
        rows = [(a, k + start, k) for a, start in (("a", 0), ("b", first)) for k in range(4)]
        path = write(tmp_path / "x.csv", lines(["agent", "seed", "score"], rows))
        return read_results(Source.parse({"source": path}), matched_within=["env"]).tables.scores

    assert len(paired(0)) == len(paired(10)) == 8
    with pytest.raises(UserError, match="those of b differ"):
        paired(1)


def test_a_result_in_a_later_format_is_not_called_damaged(tmp_path):
    write(tmp_path / "scores.csv", "agent,env,run,score\na,x,0,1\n")
    write(tmp_path / "result.json", '{"format_version": 2, "name": {"short": "x"}}')
    with pytest.raises(UserError, match=r"result\.json is in format 2.*Upgrade"):
        read_results(Source.parse({"source": tmp_path}))


def test_our_own_result_keeps_what_limits_its_verdicts(tmp_path):
    facts = {
        "name": "x",
        "experiment": {"n_fit": "auto"},
        "agents": [{"name": "a", "labelled": False}],
        "envs": [{"name": "Ant-v5", "normalise": [0, 9]}],
    }
    write(tmp_path / "scores.csv", "agent,env,run,score\na,Ant-v5,0,1\na,Ant-v5,1,2\n")
    path = write(tmp_path / "result.json", json.dumps(facts))
    found = read_results(Source.parse({"source": path, "rename": {"Ant*": "ant"}}))
    assert not found.labelled and found.references == {"ant": (0, 9)}
    assert "until a verdict" in " ".join(found.notes)


def test_a_further_score_is_of_the_episodes_that_make_the_score(tmp_path):
    rows = [("a", 0, k, 1, int(k < 100)) for k in range(1, 101)]
    path = write(tmp_path / "x.csv", lines(["agent", "seed", "episode", "return", "won"], rows))
    scores = read_results(Source.parse({"source": path}), ["won"]).tables.scores
    assert scores["won"].tolist() == [0.9]


def test_episodes_without_a_return_at_the_end_are_pointed_out(tmp_path):
    rows = [("a", seed, k, "" if seed and k > 15 else k) for seed in (0, 7) for k in range(1, 21)]
    path = write(tmp_path / "x.csv", lines(["agent", "seed", "episode", "return"], rows))
    assert "were scored on earlier ones: a 7." in notes(path)


def test_a_run_that_left_no_log_is_pointed_out_when_files_are_chosen(tmp_path):
    write(tmp_path / "ppo/seed_0/eval.csv", "step,eval_return\n10,1\n20,2\n")
    write(tmp_path / "ppo/seed_1/stderr.txt", "Traceback")
    assert "no results were skipped: ppo/seed_1" in notes(tmp_path, files="*eval.csv")


@pytest.mark.parametrize("first", [1, 2])
def test_pairing_runs_of_other_seeds_is_pointed_out(tmp_path, first):
    for agent, start in (("a2c", 1), ("td3", first)):
        for seed in range(start, start + 3):
            write(tmp_path / agent / f"seed_{seed}/progress.csv", "step,eval_return\n1,1\n2,2\n")
    found = read_results(Source.parse({"source": tmp_path}), matched_within=["env"])
    assert ("their seeds differ: td3" in " ".join(found.notes)) == (first == 2)
