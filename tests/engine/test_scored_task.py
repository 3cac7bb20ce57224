"""The score is the task's own reward over the task's own episodes. Returns come from `tasks`."""

import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from rlverdict import AgentStats, compare_policies
from rlverdict.common.errors import UserError
from rlverdict.config.environment import EnvSpec
from rlverdict.config.loading import load_experiment
from rlverdict.config.options import RunOptions
from rlverdict.engine.fitted import FittedAgents
from rlverdict.engine.jobs import rollouts
from rlverdict.engine.metadata import metadata_of_runs
from rlverdict.engine.scheduler import Scheduler
from rlverdict.engine.tabulate import tables_of
from rlverdict.pipelines.training.planner import RunPlanner
from rlverdict.store.inputs.versions import InputsRecord
from rlverdict.store.records import read_record, write_record
from tests.engine import tasks
from tests.engine.study import Remarks

NORMALISE_REWARD = "gymnasium.wrappers.NormalizeReward"
NORMALISE = "gymnasium.wrappers.NormalizeObservation"
CLIP = {"gymnasium.wrappers.ClipReward": {"max_reward": 1}}
LIVES = "stable_baselines3.common.atari_wrappers.EpisodicLifeEnv"
STACK = {"gymnasium.wrappers.FrameStackObservation": {"stack_size": 2}}
PLAYS, GAUGED = {"agent_class": "tasks.Plays"}, {"agent_class": "tasks.Gauged"}


def env(name="Corridor", *wrappers, **params):
    wrappers = [f"tasks.{w}" if isinstance(w, str) and "." not in w else w for w in wrappers]
    return {"constructor": f"tasks.{name}", "params": params, "wrappers": wrappers}


def limit(steps):
    return {"gymnasium.wrappers.TimeLimit": {"max_episode_steps": steps}}


@pytest.fixture
def run(tmp_path):
    shutil.copy(Path(tasks.__file__), tmp_path)

    def run(train_env=None, launcher="sequential", **keys):
        keys = {"n_fit": 1, "n_sim": 2, "budget": {"steps": 56}, "agents": {"a": PLAYS}} | keys
        keys |= {"eval_every": keys.get("eval_every", 0), "train_env": train_env}
        (file := tmp_path / "study.yml").write_text(yaml.safe_dump(keys, sort_keys=False))
        options, said = RunOptions(output_dir=tmp_path / "out", launcher=launcher), Remarks()
        with Scheduler(options, [said]) as scheduler:
            planner = RunPlanner(load_experiment(file), scheduler)
            finished = planner.finish(planner.runs)
        tables = tables_of(finished, scheduler.store)
        return SimpleNamespace(
            **metadata_of_runs(finished),
            tables=tables,
            scores=tables.scores["score"].tolist(),
            curve=tables.episodes["return"].tolist(),
            said=" ".join(said),
            counts=scheduler.counts(finished),
            fitted=FittedAgents([o.stored.path for _, o in finished if o.stored], [tmp_path]),
        )

    return run


@pytest.mark.parametrize(
    ("wrappers", "factor"),
    [
        ([NORMALISE_REWARD], 1),
        ([CLIP], 1),
        (["Novelty"], 1),
        (["DeclaredTriple"], 1),
        ([{"constructor": "tasks.Triple", "role": "training"}], 1),
        ([NORMALISE_REWARD, "Triple"], 1),
        ([NORMALISE_REWARD, "CapReward"], 1),
        (["SharedPeak"], 1),
        (["Triple"], 3),
        (["SwitchingCost"], 3),
        (["Triple", NORMALISE_REWARD], 3),
        ([CLIP, "Triple"], 3),
        ([NORMALISE_REWARD, {"constructor": "tasks.Triple", "role": "task"}], 3),
        (
            [
                {
                    "constructor": "gymnasium.wrappers.ClipReward",
                    "params": {"max_reward": 1},
                    "role": "task",
                }
            ],
            0.5,
        ),
    ],
)
def test_only_wrappers_of_the_task_reach_scores_and_curves(run, wrappers, factor):
    done = run(env("Corridor", *wrappers, pay=2))
    assert done.scores == [16 * factor]
    assert done.curve == [16 * factor] * 7
    assert not done.withheld


@pytest.mark.parametrize("name", ["StartsLate", "MovesAhead", "Enriches", "EnrichesByName"])
def test_a_curriculum_shapes_training_and_not_the_score(run, name):
    done = run(
        env("Ramp"), agents={"plain": PLAYS, "eased": PLAYS | {"wrappers": [f"tasks.{name}"]}}
    )
    assert (done.scores, done.withheld) == ([8, 8], [])
    assert done.curve[-1] == (400 if "Enriches" in name else 2)


def test_a_wrapper_that_reads_the_task_for_its_observations_stays(run):
    own = {"wrappers": [{"constructor": "tasks.ShowsPay", "role": "training"}]}
    assert run(env(), agents={"a": GAUGED | own}).scores == [8]
    own = {"wrappers": [{"constructor": "tasks.Shield", "role": "training"}]}
    assert run(env("Hallway"), agents={"a": PLAYS | own}).scores == [39]


def test_a_random_wrapper_is_not_taken_for_one_that_learns(run):
    assert run(env("Corridor", "Jitter")).scores == pytest.approx([48], abs=0.01)


def test_the_agent_still_learns_from_the_wrapped_rewards():
    agent = tasks.Plays(gym.wrappers.ClipReward(tasks.Corridor(pay=5), max_reward=1), n_episodes=1)
    agent.learn = lambda transition: learnt.append(transition.reward)
    learnt = []
    assert agent.fit()["episode_rewards"].tolist() == [40]
    assert learnt == [1] * 8


@pytest.mark.parametrize(
    "own", [{"train_env": env("Corridor", "Triple")}, {"wrappers": ["tasks.Triple"]}]
)
def test_a_reward_wrapper_of_one_agent_only_helps_it_learn(run, own):
    done = run(env(), agents={"plain": PLAYS, "scaled": PLAYS | own})
    assert (done.scores, set(done.curve), done.withheld) == ([8, 8], {8}, [])
    assert [(cell.wrappers, cell.training_only) for cell in done.cells] == [
        ([], []),
        (["Triple"], ["Triple"]),
    ]


def test_an_agent_cannot_leave_out_a_wrapper_that_defines_the_task(run):
    done = run(env("Corridor", "Triple"), agents={"a": PLAYS, "b": PLAYS | {"train_env": env()}})
    assert (done.scores, done.withheld) == ([24, 24], [])


def test_a_wrapper_that_gives_up_early_is_scored_on_whole_episodes(run):
    done = run(env(), agents={"a": PLAYS | {"wrappers": ["tasks.Shaped"]}}, budget={"steps": 10})
    assert done.scores == [8]
    assert done.curve == [3, 3, 3]  # training really starts again


def test_a_horizon_counts_the_steps_of_the_task(run):
    agents = {"a": PLAYS, "b": PLAYS | {"wrappers": ["tasks.Twice"]}}
    assert run(env(), agents=agents, eval_horizon=3).scores == [3, 3]


@pytest.mark.parametrize(("horizon", "score"), [(None, 56), (2, 14), (3, 21)])
def test_lost_lives_end_no_scored_episode(run, horizon, score):
    done = run(env("Arcade", LIVES, CLIP), eval_horizon=horizon, n_sim=3)
    assert set(done.tables.evaluations["return"]) == {score}
    assert set(done.curve) == {56}


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.lists(
        st.sampled_from([NORMALISE_REWARD, CLIP, tasks.Novelty, tasks.Shaped, limit(2)]), max_size=4
    )
)
def test_no_order_of_training_wrappers_changes_a_score(wrappers):
    declared = [
        dict(EnvSpec.parse({"id": "Taxi-v4", "wrappers": [w]}).wrappers[0]) for w in wrappers
    ]
    marked = [each | {"role": "training"} for each in declared]
    spec = EnvSpec.parse({"constructor": tasks.Corridor, "params": {"pay": 4}, "wrappers": marked})
    played = rollouts.episodes(lambda *_: 1, spec.make(for_scoring=True), 100, 0, 2)
    assert list(played) == [(32, 8)] * 2


@pytest.mark.parametrize(
    "train_env",
    [
        env("Dial", NORMALISE),
        env("Dial", "Standardise"),
        env("Dial", NORMALISE, STACK),
        env("Dial", NORMALISE, "Bound"),
    ],
)
def test_statistics_of_observations_belong_to_the_policy(run, train_env):
    done = run(train_env, agents={"a": GAUGED}, budget={"steps": 700}, n_sim=20, eval_every=350)
    assert set(done.tables.evaluations["return"]) == {7}
    [agent] = done.fitted
    assert [agent.policy(np.array([x], np.float32)) for x in (50, 52, 54)] == [1, 0, 1]
    assert agent.env.reset()[0].tolist() == [50]


def test_an_evaluation_environment_need_not_repeat_those_wrappers(run):
    done = run(env("Dial", NORMALISE), eval_env=env("Dial", pay=2), agents={"a": GAUGED})
    assert done.scores == [14]


@pytest.mark.parametrize(
    ("shared", "scored", "own"),
    [
        ([NORMALISE], [], ["Shift", "Unshift", "Bound"]),
        ([NORMALISE, "Shift"], [], ["Unshift"]),
        (["Shift", NORMALISE], ["Shift"], ["Shift", "Unshift"]),
    ],
)
def test_a_policys_wrappers_are_applied_once(run, shared, scored, own):
    agent = GAUGED | {"wrappers": [f"tasks.{name}" for name in own]}
    done = run(env("Dial", *shared), eval_env=env("Dial", *scored, pay=2), agents={"a": agent})
    assert done.scores == [14]


@pytest.mark.parametrize(("name", "stored_as"), [("as_cleanrl_does", "npz"), ("filtered", "pkl")])
def test_wrappers_inside_a_constructor_are_sorted_out_too(run, name, stored_as):
    done = run(env(name), agents={"a": GAUGED}, budget={"steps": 700})
    assert (done.scores, set(done.curve)) == ([140], {80})
    assert (done.fitted.run_folders[0] / f"policies/700-wrappers.{stored_as}").exists()


def test_statistics_that_cannot_be_stored_are_refused(run):
    with pytest.raises(UserError, match=r"SharedMean learns .* not in its own attributes"):
        run(env("Dial", "SharedMean"))


@pytest.mark.parametrize(
    ("wrapper", "keys", "is_withheld"),
    [
        (limit(3), {}, True),
        ("tasks.Shaped", {}, True),
        ("tasks.Twice", {"horizon": 2}, True),
        ("tasks.Triple", {}, False),
    ],
)
def test_training_returns_are_compared_only_over_like_episodes(run, wrapper, keys, is_withheld):
    agents = {"a": PLAYS, "b": PLAYS | {"wrappers": [wrapper]}}
    done = run(env(), agents=agents, returns="training", **keys)
    assert (done.scores[0] != done.scores[1]) == bool(done.withheld) == is_withheld


@pytest.mark.parametrize(
    ("wrapper", "cure"), [("Peeks", "before NormalizeObservation"), ("Shaped", "Put it before")]
)
def test_a_wrapper_that_cannot_go_with_the_policy_is_refused(run, wrapper, cure):
    with pytest.raises(UserError, match=f"train_env: .*{wrapper}.*{cure}"):
        run(env("Dial", NORMALISE, wrapper))


@pytest.mark.slow
@pytest.mark.parametrize("wrapper", [NORMALISE, "Standardise"])
def test_to_torch_takes_the_tasks_own_observations(run, wrapper):
    import torch

    ppo = {"init_kwargs": {"n_steps": 28, "batch_size": 28, "fused": False}}
    [agent] = run(env("Dial", wrapper), agents={"ppo": ppo}).fitted
    raw = np.linspace(40, 64, 49, dtype=np.float32)[:, None]
    actions = agent.to_torch()(torch.tensor(raw)).tolist()
    assert actions == [agent.policy(row, deterministic=True) for row in raw]
    assert set(actions) == {0, 1}  # a network with small biases changes its mind near the mean


def test_statistics_survive_a_resume_without_the_environment(run, tmp_path):
    from rlverdict.envs.wrapper_state import learnt_by
    from rlverdict.store.checkpoints import checkpoints_in

    done = run(env("Connected", NORMALISE), agents={"a": GAUGED})
    [checkpoint] = checkpoints_in(done.fitted.run_folders[0])
    assert (done.scores, checkpoint.header.holds_environment) == ([7], False)
    state = checkpoint.load(EnvSpec.parse(env("Connected", NORMALISE)).make, 0)
    assert learnt_by(state.agent.env.env)[0]["mean"] == pytest.approx([52], abs=0.01)
    state.agent.close()


def test_an_agents_own_view_is_scored_on_eval_env(run):
    view = {"train_env": env("Corridor", "gymnasium.wrappers.FlattenObservation", pay=5)}
    done = run(env(pay=5), eval_env=env(pay=2), agents={"a": PLAYS, "b": PLAYS | view})
    assert (done.scores, done.withheld) == ([16, 16], [])


@pytest.mark.parametrize("key", ["train_env", "eval_env"])
def test_no_winner_is_named_across_two_tasks(run, key):
    other = PLAYS | {key: env(pay=2)}
    [withheld] = run(env(), agents={"a": PLAYS, "b": other}).withheld
    assert withheld.agents == ["a", "b"]
    assert "Corridor(pay=2)" in withheld.reason
    assert not run(env(), agents={"a": PLAYS, "b": other | {"same_task": True}}).withheld


@pytest.mark.parametrize("key", ["eval_env", "eval_envs"])
def test_same_task_does_not_skip_another_task_for_scoring(run, key):
    agents = {"a": PLAYS, "b": PLAYS | {"train_env": env("Ramp"), "same_task": True}}
    with pytest.raises(UserError, match=r"agents\.b.*not on .*Corridor\(pay=2\)"):
        run(env(), agents=agents, **{key: env(pay=2) if key == "eval_env" else {"x": env(pay=2)}})
    assert run(env(), agents=agents, eval_env=env()).scores == [8, 8]


def test_compare_policies_names_no_winner_across_two_tasks(tmp_path):
    envs = {"plain": tasks.Corridor(), "tripled": tasks.Triple(tasks.Corridor())}
    keys = {"budget": {"steps": 8}, "n_fit": 1, "n_jobs": 1, "output_dir": tmp_path}
    both = [AgentStats(tasks.Plays, e, agent_name=name, **keys) for name, e in envs.items()]
    assert compare_policies(both, plot=False).analysis.verdicts[0].verdict == "withheld"
    same = compare_policies(both, tasks.Corridor(), plot=False)
    assert same.analysis.verdicts[0].verdict == "undecided"


@pytest.mark.parametrize(
    ("other", "steps"),
    [({}, 8), ({"init_kwargs": {"horizon": 5}}, 5), ({"wrappers": [limit(6)]}, 6)],
)
def test_agents_with_different_horizons_are_scored_over_the_longest(run, other, steps):
    agents = {"short": PLAYS | {"init_kwargs": {"horizon": 3}}, "other": PLAYS | other}
    assert run(env(), agents=agents).scores == [steps, steps]


@pytest.mark.parametrize("source", ["global", "python", "own"])
def test_what_is_drawn_at_building_is_shared_by_training_scoring_and_agents(run, source):
    keys = {"agents": {"a": PLAYS, "b": PLAYS}, "n_fit": 2, "budget": {"steps": 8}}
    done = run(env("Lottery", source=source), **keys)
    assert done.scores == done.curve
    assert done.scores[:2] == done.scores[2:]
    assert done.scores[0] != done.scores[1]
    assert run(env("Lottery", source=source), seed=1, **keys).scores[0] != done.scores[0]


def test_a_planner_meets_the_lake_that_it_planned_on(run):
    lake = {"id": "FrozenLake-v1", "params": {"map_name": None, "is_slippery": False}}
    assert run(lake, agents=["value_iteration"], n_fit=4).scores == [1] * 4


@pytest.mark.parametrize(
    "name",
    [
        "KeepsOwnStream",
        "ForgetsSuper",
        "SamplesASpace",
        "FixesGlobalAtReset",
        "FixesGlobalWhenBuilt",
    ],
)
def test_runs_are_made_independent_and_repeatable(run, name, tmp_path):
    done = run(env(name), n_fit=3)
    returns = [*done.curve, *done.tables.evaluations["return"]]
    assert len(set(returns)) == len(returns)
    assert not done.withheld
    shutil.rmtree(tmp_path / "out")
    assert run(env(name), n_fit=3).scores == done.scores


@pytest.mark.parametrize("name", ["RestartsOwnStream", "HidesItsStream"])
def test_runs_that_cannot_be_made_independent_name_no_winner(run, name):
    done = run(env(name))
    assert "not independent" in done.withheld[0].reason
    assert "not independent" in done.said
    again = run(env(name) | {"deterministic": True})
    assert (again.withheld, again.counts.reused) == ([], 1)


@pytest.mark.parametrize("name", ["Noise", "TwoStarts", "DrawsLate", "Corridor"])
def test_a_sound_environment_draws_no_caution(run, name):
    assert run(env(name)).said == ""


@pytest.mark.parametrize(
    ("train_env", "agent", "score"),
    [
        (env("Emptying", options={"rates": [1, 4]}), "Plays", 32),
        (env("Pedal"), "Echo", 2),
        (env("Packed"), "Plays", 8),
        (env("Exclusive"), "Plays", 8),
    ],
)
def test_ordinary_habits_of_environments_change_no_score(run, train_env, agent, score):
    done = run(train_env, agents={"a": f"tasks.{agent}"}, n_fit=2, eval_every=16)
    assert {*done.scores, *done.curve} == {score}
    assert len(list(done.fitted)) == 2
    done.fitted.close()


def test_actions_are_clipped_to_the_evaluation_space_and_that_is_said(run):
    done = run(env("Pedal", limit=1000), eval_env=env("Pedal", limit=1), agents=["random"])
    assert 7.9 < done.scores[0] <= 8
    assert "clipped" in done.said
    assert "clipped" in done.notes[0]


@pytest.mark.parametrize("action", [2, -1, 0.5])
def test_a_discrete_action_outside_the_space_fails_the_run(run, action):
    [failure] = run(env(), agents={"a": PLAYS | {"init_kwargs": {"action": action}}}).failures
    assert f"chose {action}, which is outside Discrete(2)" in failure.message


@pytest.mark.slow
@pytest.mark.parametrize(("name", "cause"), [("Crashes", "died"), ("Hangs", "without a pause")])
def test_a_fault_at_the_first_step_spares_the_other_runs(run, name, cause):
    done = run(envs={"sound": env(), "faulty": env(name)}, launcher="joblib", time_limit=5)
    assert done.scores[0] == 8
    [failure] = done.failures
    assert name in failure.message
    assert cause in failure.message


def test_steps_that_were_not_seen_are_unknown_and_not_zero(run):
    done = run(env(), agents={"a": "tasks.Loner"})
    assert done.tables.scores["steps"].isna().all()
    assert done.agents[0].budget == {"steps": 56}


def test_values_of_info_are_recorded_without_training_again(run):
    run(env())
    done = run(env(), statistics={"metrics": {"m": {"info": "moved", "reduce": "sum"}}})
    assert done.counts.reused == 1
    assert done.tables.evaluations["info.moved.sum"].tolist() == [8, 8]
    with pytest.raises(UserError, match=r"no 'movd' in info.*'moved'"):
        run(env(), statistics={"metrics": {"m": {"info": "movd"}}})


@pytest.mark.parametrize(
    ("keys", "said", "n_trained"),
    [
        (
            {"train_env": env("Corridor", NORMALISE_REWARD)},
            "Redoing 1 run of a: .*NormalizeReward",
            1,
        ),
        ({"train_env": env("Dial", "Standardise")}, "Standardise had learnt", 1),
        ({"train_env": env("KeepsOwnStream")}, "did not follow the run's seed", 1),
        ({"train_env": env("Emptying", options={"rates": [1]})}, "params", 1),
        (
            {"train_env": env(), "eval_env": env("Corridor", CLIP)},
            "Scoring a again: .*ClipReward",
            0,
        ),
        ({"train_env": env("Corridor", "Triple")}, "^$", 0),
    ],
)
def test_stored_work_with_a_known_fault_is_done_again_once(run, tmp_path, keys, said, n_trained):
    run(**keys)
    for path in tmp_path.glob("out/**/inputs/*.json"):
        write_record(path, read_record(InputsRecord, path).model_copy(update={"is_sound": False}))
    done = run(**keys)
    assert re.search(said, done.said)
    assert done.counts.trained == n_trained
    assert (run(**keys).said, run(**keys).counts.reused) == ("", 1)


def test_compare_policies_names_a_view_that_eval_env_lacks(tmp_path):
    keys = {"budget": {"steps": 8}, "n_fit": 1, "n_jobs": 1, "output_dir": tmp_path}
    stats = AgentStats(tasks.Gauged, tasks.ShowsPay(tasks.Corridor()), **keys)
    with pytest.warns(match="trained through ShowsPay, which eval_env lacks"):
        compare_policies([stats], eval_env=tasks.Corridor(), n_sim=1, plot=False)


def test_a_loaded_policy_keeps_its_frames_by_the_step_of_the_episode(run):
    [agent] = run(env("Dial", NORMALISE, STACK), agents={"a": GAUGED}).fitted
    seen, agent.policy.__wrapped__ = [], lambda frames, *_: seen.append(frames.ravel())
    for h in np.arange(2):
        agent.policy(np.array([50 + 4 * h], np.float32), h)
    assert seen[1][0] == seen[0][1] < seen[1][1]
    with pytest.warns(match="FrameStackObservation may need earlier"):
        agent.policy(np.array([50], np.float32))
