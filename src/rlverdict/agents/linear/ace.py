"""Actor-critic with emphatic weightings: a learner from recorded steps, and an agent around it."""

from typing import Annotated, Any, Literal, Self

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from rlverdict.agents.base import Agent, AgentSettings, Arrays, Trial, UnsupportedEnvironment
from rlverdict.agents.budget import Budget
from rlverdict.agents.history import Diverged
from rlverdict.agents.linear import ace_update as kernel
from rlverdict.agents.linear.critics import Critic
from rlverdict.agents.linear.softmax import Actor, draw, softmax
from rlverdict.agents.linear.tile_coder import Floats, encode, one_hot_coder, tile_coder
from rlverdict.agents.training_env import Transition
from rlverdict.common.errors import SettingError
from rlverdict.envs.tables import TransitionTable, read_table

Share = Annotated[float, Field(ge=0, le=1)]

_FIELDS = ("s_t", "a_t", "mu_t", "r_tp1", "s_tp1", "terminal", "truncated")
_STEPS_AT_ONCE = 2048


class ACESettings(AgentSettings):
    """Each step size is divided by the number of active features."""

    other_spellings = {"normalise": "normalize", "lambda": "lambda_c"}

    alpha_a: float = Field(..., ge=0)
    """The actor's step size."""
    alpha_w: float | None = Field(None, ge=0)
    """The critic's step size."""
    alpha_v: float | None = Field(None, ge=0)
    """The step size of the second weights of TDC and GQ, and of `direct_f`."""
    lambda_c: Share | None = None
    """The decay of the critic's trace."""
    eta: Share
    """The share of the follow-on trace in the emphasis: 1 is the true gradient, 0 is Off-PAC."""
    gamma: Share = 0.99
    """Discount per step."""
    critic: Literal["tdrc", "tdc", "etd", "exact"] = "tdrc"
    """`exact` takes the policy's true values from the table of a small finite MDP."""
    interest: Literal["uniform", "episodic"] = "uniform"
    """In every state, or only in an episode's first."""
    direct_f: bool = False
    """Learn the follow-on trace as a function of the state, which lowers its variance."""
    all_actions: bool = False
    """Update every action from action values, which GQ(λ) learns in place of `critic`."""
    normalize: bool = False
    """Scale the interest in the follow-on trace by 1 − γ."""
    num_tiles_per_dim: PositiveInt | tuple[PositiveInt, ...] = 4
    """Tiles along each dimension of a tiling: one number, or one for each."""
    num_tilings: PositiveInt = 8
    """Tilings, each shifted against the others."""
    bias_unit: bool = True
    """Add a feature that is always 1."""
    observation_bounds: tuple[tuple[float, float], ...] | None = None
    """The range to tile in each dimension; by default the observation space's."""
    actor_groups: tuple[Annotated[int, Field(ge=0)], ...] | None = None
    """A number for each discrete state. The actor cannot tell those with one number apart."""
    initial_policy: tuple[PositiveFloat, ...] | None = None
    """The probability of each action before any learning; uniform by default."""

    @model_validator(mode="after")
    def _has_what_its_variant_uses(self) -> Self:
        learnt = self.critic != "exact"
        if self.all_actions and not learnt:
            raise SettingError(("critic",), "all_actions learns its own critic; remove `exact`.")
        second = self.critic == "tdc" or self.all_actions or self.direct_f
        for key, is_used in (("alpha_w", learnt), ("lambda_c", learnt), ("alpha_v", second)):
            if is_used and getattr(self, key) is None:
                raise SettingError((key,), "this variant of ACE needs it; add it.")
        return self


class ACELearner:
    """A linear softmax policy, learnt in one pass over another policy's experience."""

    def __init__(self, env: gym.Env, **settings: Any) -> None:
        self.settings = s = ACESettings.parse(settings)
        states, actions = env.observation_space, env.action_space
        if not (isinstance(states, Box | Discrete) and isinstance(actions, Discrete)):
            raise UnsupportedEnvironment("ACE needs Box or Discrete states and Discrete actions.")
        self.coder = coder = (
            tile_coder(
                states, s.num_tiles_per_dim, s.num_tilings, s.bias_unit, s.observation_bounds
            )
            if isinstance(states, Box)
            else one_hot_coder(states)
        )
        n_actions, n_active, n_features = int(actions.n), coder.n_active, coder.n_features
        self.actor = self._new_actor(states, n_actions)
        alpha_w, alpha_v = (s.alpha_w or 0) / n_active, (s.alpha_v or 0) / n_active
        kinds = {"etd": kernel.ETD, "exact": kernel.EXACT}
        kind = kernel.GQ if s.all_actions else kinds.get(s.critic, kernel.GRADIENT_TD)
        self._rule = kernel.Rule(kind, s.gamma, s.alpha_a / n_active)
        is_tdrc = s.critic == "tdrc" and not s.all_actions
        w, v, trace = np.zeros((3, n_actions if s.all_actions else 1, n_features))
        self.critic = Critic(
            w, v, trace, alpha_w, alpha_w if is_tdrc else alpha_v, s.lambda_c or 0.0, float(is_tdrc)
        )
        f, carried = np.zeros(n_features), np.zeros(len(kernel.CARRIED))
        carried[kernel.IS_START] = 1
        self.emphasis = kernel.Emphasis(
            s.eta, s.interest == "episodic", s.normalize, s.direct_f, alpha_v, f, carried
        )
        table = read_table(env) if kind == kernel.EXACT else TransitionTable.empty()
        if table is None or (kind == kernel.EXACT and isinstance(states, Box)):
            raise SettingError(("critic",), "`exact` needs a finite MDP with a known table.")
        self._table = table
        x, x_next = np.zeros((2, n_active), np.int64)
        self._scratch = kernel.Scratch(x, x_next, np.zeros(n_actions), np.zeros(n_actions))

    @property
    def weights(self) -> Floats:
        return self.actor.weights

    def learn(self, experience: NDArray[np.void]) -> None:
        """Go on through the next rows of a recorded stream, a few at a time."""
        for start in range(0, len(experience), _STEPS_AT_ONCE):
            rows = experience[start : start + _STEPS_AT_ONCE]
            self.update(*(rows[field] for field in _FIELDS))

    def update(self, *columns: Any) -> None:
        """Learn from the columns of `Steps`. They are copied, so one compilation serves all."""
        types = (float, np.int64, float, float, float, bool, bool)
        state, action, mu, reward, following, ended, cut = map(np.array, columns, types)
        shape = (len(action), len(self.coder.low))
        steps = kernel.Steps(
            state.reshape(shape), action, mu, reward, following.reshape(shape), ended, cut
        )
        parts = self._rule, self.coder, self.actor, self.critic, self.emphasis
        if not kernel.update(steps, *parts, self._table, self._scratch):
            raise Diverged("an update overflowed; lower the step sizes")

    def probabilities(self, weights: Floats, observation: Any) -> Floats:
        """The policy that has these weights, in one state."""
        x, pi = np.empty_like(self._scratch.x), np.empty_like(self._scratch.pi)
        encode(self.coder, np.array(observation, np.float64).reshape(len(self.coder.low)), x)
        softmax(Actor(weights, self.actor.groups), x, pi)
        return pi

    def _new_actor(self, states: gym.Space, n_actions: int) -> Actor:
        given, start = self.settings.actor_groups, self.settings.initial_policy
        if given is not None and (not isinstance(states, Discrete) or len(given) != states.n):
            raise SettingError(("actor_groups",), "needs one number for each discrete state.")
        if start is not None and (len(start) != n_actions or abs(sum(start) - 1) > 1e-6):
            raise SettingError(("initial_policy",), f"needs {n_actions} numbers that sum to 1.")
        groups = np.arange(self.coder.n_features)
        if given is not None:
            groups = np.unique(given, return_inverse=True)[1]
        weights = np.zeros((n_actions, groups.max() + 1))
        if start is not None:
            weights += np.log(start)[:, None] / self.coder.n_active
        return Actor(weights, groups.astype(np.int64))


class ACEAgent(Agent):
    """ACE (Imani, Graves and White 2018), learning from its own uniformly random actions.

    Training returns are therefore those of the random policy. `policy` samples the learnt one.

    With `all_actions`, the critic's trace departs from the code of ACE's authors. It is that of
    GQ(λ) (Maei and Sutton 2010), z ← x(s, a) + γλρ·z, where ρ weighs only the old trace. Their
    code multiplies x(s, a) by ρ as well.
    """

    Settings = ACESettings
    Learner = ACELearner
    """What the offpolicy pipeline sweeps in this agent's name."""
    observation_spaces = (Box, Discrete)
    action_spaces = (Discrete,)
    default_budget = Budget(steps=100_000)

    def __init__(self, env: Any, **kwargs: Any) -> None:
        super().__init__(env, **kwargs)
        self.learner = self.Learner(self.env.env, **dict(self.settings))
        actions: Any = self.env.action_space
        self._first_action, self._n_actions = int(actions.start), int(actions.n)

    def act(self, observation: Any, h: int) -> int:
        return self._first_action + int(self.rng.integers(self._n_actions))

    def learn(self, transition: Transition) -> None:
        state, action, reward, following, terminated, truncated, h = transition
        if h == 0:  # also when a resumed run had to drop the episode in progress
            self.learner.emphasis.carried[[kernel.GAMMA, kernel.IS_START]] = 0, 1
        step = state, action - self._first_action, 1 / self._n_actions, reward, following
        self.learner.update(*([value] for value in (*step, terminated, truncated)))

    def policy(self, observation: Any, h: int = 0) -> int:
        pi = self.learner.probabilities(self.learner.weights, observation)
        return self._first_action + draw(pi, self.rng.random())

    def action_probabilities(self, h: int = 0) -> Floats | None:
        space, learner = self.env.observation_space, self.learner
        if not isinstance(space, Discrete):
            return None
        states = range(space.start, space.start + space.n)
        return np.array([learner.probabilities(learner.weights, state) for state in states])

    def export_policy(self) -> Arrays:
        return {"weights": self.learner.weights.copy()}

    def import_policy(self, arrays: Arrays) -> None:
        self.learner.weights[:] = arrays["weights"]

    @classmethod
    def sample_parameters(cls, trial: Trial) -> dict[str, Any]:
        sizes = ("alpha_a", "alpha_w", "alpha_v")
        return {
            **{name: trial.suggest_float(name, 2**-14, 1, log=True) for name in sizes},
            "lambda_c": 1 - 2.0 ** -trial.suggest_int("lambda_halvings", 0, 5),
            "eta": trial.suggest_float("eta", 0, 1),
        }
