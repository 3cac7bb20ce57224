"""What users may rely on for ever. Add to it with care, and take nothing away."""

import importlib
import inspect
import re
from operator import attrgetter

import pytest
from pydantic import BaseModel

from rlverdict.agents import Agent
from rlverdict.agents.registry import BUILT_IN_AGENTS
from rlverdict.common.dotted import import_dotted

OPTIMISTIC = "horizon gamma bonus_scale_factor reward_range"
COVER = f"{OPTIMISTIC} bonus_type lp_metric scaling min_dist max_repr"
DEEP = """horizon gamma learning_rate learning_rate_schedule n_steps normalize frame_stack device
    encoder use_bonus uncertainty_estimator_kwargs fused compile"""
ON_POLICY = f"""{DEEP} compiled_env n_envs gae_lambda optimizer entr_coef ent_coef vf_coef
    max_grad_norm normalize_advantage log_std_init policy_net_fn policy_net_kwargs value_net_fn
    value_net_kwargs ortho_init use_action_mask use_sde sde_sample_freq"""
OFF_POLICY = f"""{DEEP} buffer_size learning_starts batch_size train_freq gradient_steps tau
    target_update_interval q_net_fn q_net_kwargs"""

# Each export, and the methods that users call or override, as name(its parameters).
PROMISED = {
    "rlverdict": """
        AgentStats(agent_class train_env eval_env eval_horizon init_kwargs fit_kwargs policy_kwargs
            agent_name n_fit n_jobs output_dir joblib_backend thread_logging_level seed budget
            scheduler n_actors tracking depends_on ignore_inputs)
        AgentStats.fit() AgentStats.partial_fit(fraction)
        AgentStats.set_writer(idx writer_fn writer_kwargs)
        AgentStats.optimize_hyperparams(n_trials timeout n_sim n_fit n_jobs sampler_method
            pruner_method continue_previous partial_fit_fraction sampler_kwargs evaluation_function
            evaluation_function_kwargs disable_evaluation_writers search)
        AgentStats.save(filename) AgentStats.load(filename) AgentStats.save_results(output_dir)
        MultipleStats(allstats) MultipleStats.append(agent_stats) MultipleStats.run(n_threads save)
        MultipleStats.save()
        compare_policies(agent_stats_list eval_env eval_horizon stationary_policy n_sim fignum show
            plot)
        load_experiment_results(output_dir experiment_name)
        parse_experiment_config(path n_fit n_jobs output_base_dir joblib_backend scheduler)
        plot_episode_rewards(agent_stats cumulative fignum show max_value plot_regret grid)
        set_global_seed(seed)
    """,
    "rlverdict.agents": f"""
        Agent(env seed budget n_episodes env_factory settings)
        Agent.act(observation h) Agent.learn(transition) Agent.end_episode() Agent.advance(limit)
        Agent.policy(observation h) Agent.action_probabilities(h) Agent.cautions()
        Agent.export_policy() Agent.import_policy(arrays) Agent.sample_parameters(trial)
        Agent.fit() Agent.partial_fit(fraction) Agent.fit_statistics()
        Agent.add_env() Agent.log(name value) Agent.close()
        AgentSettings(horizon) Budget(steps episodes) Limit(steps episodes)
        Transition(observation action reward next_observation terminated truncated h)

        RandomAgent(horizon use_action_mask) RandomAgent.policy(observation h action_mask)
        ValueIterationAgent(horizon gamma epsilon terminal)
        MBQVIAgent(horizon gamma epsilon terminal n_samples)
        QLearningAgent(horizon gamma learning_rate epsilon initial_value)
        UCBVIAgent({OPTIMISTIC} bonus_type reward_free stage_dependent real_time_dp)
        OptQLAgent({OPTIMISTIC} bonus_type add_bonus_after_update)
        LSVIUCBAgent({OPTIMISTIC} feature_map_fn feature_map_kwargs reg_factor)
        RSUCBVIAgent({COVER} reward_free)
        RSKernelUCBVIAgent({COVER} kernel_type bandwidth beta)
        AdaptiveQLAgent({OPTIMISTIC} bonus_type) AdaptiveQLAgent.plot_partition(h action ax)
        ACEAgent(horizon alpha_a alpha_w alpha_v lambda_c lambda eta gamma critic interest direct_f
            all_actions normalize normalise num_tiles_per_dim num_tilings bias_unit
            observation_bounds actor_groups initial_policy)
        OnPolicyAgent({ON_POLICY}) OnPolicyAgent.update(batch)
        OnPolicyAgent.descend(policy_loss entropy batch)
        OnPolicyAgent.log_prob_and_entropy(features choices)
        OnPolicyAgent.policy_loss(log_probs batch) OnPolicyAgent.value_loss(values batch)
        OnPolicyAgent.reward_to_learn(transition)
        OffPolicyAgent({DEEP} buffer_size learning_starts batch_size train_freq gradient_steps tau)
        OffPolicyAgent.explore(row) OffPolicyAgent.to_action(choice) OffPolicyAgent.update(batch)
        A2CAgent({ON_POLICY}) A2CAgent.update(batch)
        PPOAgent({ON_POLICY} batch_size k_epochs n_epochs eps_clip clip_range eps_clip_schedule
            clip_range_schedule)
        PPOAgent.update(batch) PPOAgent.to_torch()
        PPOAgent.policy(observation h deterministic action_mask)
        DQNAgent({OFF_POLICY} fused compiled_env exploration_fraction exploration_initial_eps
            exploration_final_eps max_grad_norm double dueling use_action_mask)
        DQNAgent.loss(batch) DQNAgent.policy(observation h action_mask)
        PQNAgent({DEEP} n_envs batch_size k_epochs n_epochs q_lambda max_grad_norm ortho_init
            exploration_fraction exploration_initial_eps exploration_final_eps use_action_mask
            q_net_fn q_net_kwargs)
        PQNAgent.loss(batch) PQNAgent.update(batch) PQNAgent.policy(observation h action_mask)
        SACAgent({OFF_POLICY} ent_coef entr_coef target_entropy n_critics policy_net_fn
            policy_net_kwargs compiled_env use_sde sde_sample_freq log_std_init)
        SACAgent.critic_loss(batch) SACAgent.actor_loss(actions log_probs batch)
        SACAgent.update(batch) SACAgent.policy(observation h deterministic)
        TD3Agent({DEEP} buffer_size learning_starts batch_size train_freq gradient_steps tau
            n_critics policy_net_fn policy_net_kwargs q_net_fn q_net_kwargs policy_delay
            target_policy_noise target_noise_clip action_noise action_noise_std compiled_env)
        TD3Agent.critic_loss(batch) TD3Agent.actor_loss(batch) TD3Agent.update(batch)
        TD3Agent.policy(observation h deterministic)
    """,
    "rlverdict.envs": """
        FiniteMDP(R P initial_state_distribution terminal_states render_mode)
        FiniteMDP.sample(state action)
        GridWorld(nrows ncols start_coord terminal_states success_probability reward_at walls
            default_reward layout array_observation render_mode)
        FourRoom(reward_free difficulty array_observation render_mode)
        NRoom(nrooms reward_free array_observation room_size success_probability remove_walls
            initial_state_distribution include_traps render_mode)
        Chain(L fail_prob render_mode) Counterexample(render_mode)
        PBall2D(p action_list reward_amplitudes reward_smoothness reward_centers A B sigma
            sigma_init mu_init render_mode)
        PBall2D.sample(state action)
        BallBenchmark(level render_mode) get_benchmark_env(level render_mode)
        TwinRooms(noise_room1 noise_room2 render_mode) PuddleWorld(render_mode)
        MountainCar(goal_velocity render_mode) ClassicMountainCar(goal_velocity render_mode)
        DiscretizeStateWrapper(env n_bins) DiscretizeStateWrapper.continuous_state(state randomize)
        gym_make(id params)
    """,
    "rlverdict.stats": """
        analyse(scores settings references normalised sequential extended describe_only withheld
            evaluations looks_taken)
        Analysis(summary pairs profiles verdicts notes methods settings scores suite_envs
            sequential metric_scores metric_summary metric_pairs effects sensitivity reproduction
            scored_at)
        StatisticsSettings(alpha test baseline score interval n_resamples curve_resamples seed
            margin min_gap floor bounds lower_is_better optimality_target tolerance_share
            shared_runs paired batch_size looks metrics tail_share reported)
        runs_needed(gap sd comparisons alpha)
        sample_efficiency(table settings x y references normalised points smooth end)
    """,
    "rlverdict.collectors": """
        Collector(directory n_actions first_episode)
        Collector.pre_training() Collector.begin_episode() Collector.step(record)
        Collector.end_episode(record) Collector.scalar(name value step) Collector.flush()
        Collector.end_training()
        StepRecord(step action reward terminal) EpisodeRecord(episode step reward total_steps)
        Callback() Callback.begin(record) Callback.episode_begin(record)
        Callback.episode_end(record) Callback.end(record)
        CallbackRecord(agent evaluate episode reward steps loss wants_stop wants_checkpoint)
        CallbackRecord.stop() CallbackRecord.checkpoint() CallbackRecord.is_due(rate)
    """,
    "rlverdict.testing": "check_agent(agent_class env init_kwargs steps)",
}

# A stored run names its agent by its module, so these cannot move.
AGENT_MODULES = """random_agent tabular.value_iteration tabular.q_learning tabular.mbqvi
    tabular.ucbvi tabular.optql linear.lsvi_ucb linear.ace metric.rs_ucbvi metric.rs_kernel_ucbvi
    metric.adaptive_ql deep.ppo deep.a2c deep.dqn deep.pqn deep.sac deep.td3"""


def parameters(value):
    """A list, or a set of settings, whose order means nothing. A built-in agent takes its own."""
    if isinstance(value, type) and issubclass(value, Agent) and value is not Agent:
        value = value.Settings
    if isinstance(value, type) and issubclass(value, BaseModel):
        return {*value.model_fields, *value.other_spellings}
    return [name for name in inspect.signature(value).parameters if name != "self"]


@pytest.mark.parametrize("module_name", PROMISED)
def test_the_exports_and_their_parameters_are_the_promised_ones(module_name):
    module = importlib.import_module(module_name)
    promised = dict(re.findall(r"([\w.]+)\(([^)]*)\)", PROMISED[module_name]))
    assert set(module.__all__) == {name.partition(".")[0] for name in promised}
    for name, listed in promised.items():
        found = parameters(attrgetter(name)(module))
        assert found == type(found)(listed.split()), name


def test_the_names_in_users_files_stay():
    modules = {f"rlverdict.agents.{module}" for module in AGENT_MODULES.split()}
    assert {import_dotted(name).__module__ for name in BUILT_IN_AGENTS.values()} == modules
    short_names = {module.rpartition(".")[2].removesuffix("_agent") for module in modules}
    assert BUILT_IN_AGENTS.keys() == short_names
    assert parameters(import_dotted("rlverdict.agents.linear.features.OneHotFeatures")) == ["env"]
