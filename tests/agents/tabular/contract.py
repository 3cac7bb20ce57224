"""What every compiled learner promises, as checks that each family's tests apply."""

import cloudpickle
import numpy as np

from rlverdict.agents import Limit


def outcome(agent):
    """All that training leaves behind, in a form that compares exactly."""
    env, history = agent.env, agent.history
    return {
        "memory": _flat(agent._memory),
        "policy": {name: _flat(array) for name, array in agent.export_policy().items()},
        "history": vars(history) | {"step_records": None},
        "episode": (_flat(env.observation), env.h, env.episode_return, env.first_seed),
        "env": history.steps and (_flat(env.unwrapped.state), env.np_random.bit_generator.state),
        "elapsed": getattr(env.env, "_elapsed_steps", None),
        "rng": agent.rng.bit_generator.state,
    }


def _flat(value):
    if isinstance(value, np.ndarray):
        return value.shape, value.tobytes()
    if hasattr(value, "_fields"):
        scratch = ("future", "targets", *(("values",) if "gram" in value._fields else ()))
        return {name: _flat(part) for name, part in value._asdict().items() if name not in scratch}
    return value


def check_pauses_change_nothing(make, pauses, observation):
    whole, split = make(), make()
    whole.fit()
    for steps in sorted(pauses):
        split.advance(Limit(steps=steps).or_sooner(split._budget.limit(split._budget.amount)))
        at_once = make()
        at_once.advance(Limit(steps=split.history.steps))
        split.policy(observation, 0)
        split.action_probabilities(1)
        assert outcome(split) == outcome(at_once)
        if steps % 2:
            split = cloudpickle.loads(cloudpickle.dumps(split))
    split.partial_fit(0.1)
    split.fit()
    assert outcome(split) == outcome(whole)
    assert not split.has_read_budget


def check_policy_round_trip(make, observations):
    agent, blank = make(), make()
    untrained = [blank.policy(x, h) for x in observations for h in range(agent.horizon)]
    agent.partial_fit(0.5)
    actions = [agent.policy(x, h) for x in observations for h in range(agent.horizon)]
    exported = agent.export_policy()
    agent.fit()  # must not reach into what was exported
    blank = make()
    blank.import_policy(exported)
    assert [blank.policy(x, h) for x in observations for h in range(agent.horizon)] == actions
    assert actions != untrained
    assert "_memory" not in vars(blank)


class ExtremeTrial:
    """Suggests the first or the last value of every range."""

    def __init__(self, end):
        self.end = end

    def suggest_float(self, name, low, high, log=False):
        return (low, high)[self.end]

    def suggest_categorical(self, name, choices):
        return choices[self.end]


def check_search_space(agent_class, make):
    for end in (0, -1):
        parameters = agent_class.sample_parameters(ExtremeTrial(end))
        agent = make(**parameters)
        agent.fit()
        assert parameters
        assert {name: getattr(agent.settings, name) for name in parameters} == parameters
