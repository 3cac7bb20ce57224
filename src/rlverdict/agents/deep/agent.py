"""What every agent with neural networks shares: how it sees, and how its policy is stored."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Discrete
from numpy.typing import NDArray
from torch import nn

from rlverdict.agents.action_parts import DISCRETE_SPACES, ActionParts, MaskSettings
from rlverdict.agents.backend import Backend, choose_backend, warn_once
from rlverdict.agents.base import Agent, AgentSettings, Arrays, UnsupportedEnvironment
from rlverdict.agents.bonuses.bonus import make_bonus
from rlverdict.agents.budget import Budget
from rlverdict.agents.deep.features import ObservationFeatures
from rlverdict.agents.deep.frame_stack import Stack, StackingEnv, stacked
from rlverdict.agents.deep.networks import build_network, seeded_torch, usable_device
from rlverdict.agents.deep.settings import DeepSettings, Schedule
from rlverdict.agents.deep.torch_policy import torch_policy
from rlverdict.agents.training_env import TrainingEnv, Transition, checked_copy
from rlverdict.common.arguments import parameters_of
from rlverdict.common.errors import UserError
from rlverdict.common.hooks import loss_cautions
from rlverdict.envs.masks import Mask

_STATES_AT_ONCE = 512
_SWITCHES = {"uncertainty_estimator_kwargs": "use_bonus", "sde_sample_freq": "use_sde"}


class DeepAgent(Agent):
    """A subclass writes `_build_networks`, `_modules`, `_actor` and `_decider`."""

    Settings: ClassVar[type[AgentSettings]] = DeepSettings
    default_budget = Budget(steps=100_000)
    _last_backend: Backend | None = None
    _values_whole_actions = False
    """Whether the network scores each combination of an action's parts, or each part's choices."""
    _has_met_masks = _uses_masks = False

    def __init__(self, env: Any, **kwargs: Any) -> None:
        super().__init__(env, **kwargs)
        settings, space = self.settings, self.env.observation_space
        # A stream apart, so that sampling from the policy cannot change what is learnt.
        self.training_rng = self.rng.spawn(1)[0]
        self._frames_shown: Stack | None = None
        self._has_users_network = False
        if not space.is_np_flattenable:
            raise UnsupportedEnvironment(
                f"{type(self).__name__} needs observations of a fixed size, not {space}."
            )
        self.features = ObservationFeatures(
            space, settings.normalize, settings.frame_stack, has_grids=settings.encoder == "minatar"
        )
        # Never in training alone, or the policy would be scored on actions that it never tried.
        self._uses_masks = self._wants_masks and self._why_not_masks() is None
        with seeded_torch(self.rng, torch.device("cpu")):
            self._build_networks()
        self.device = usable_device(settings.device, self._modules())
        self.bonus = make_bonus(settings, self.env, self.training_rng)
        self._modules().to(self.device)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ |= state
        # Release 1 pickled its compiled code, with the optimiser's state inside.
        if type(state.get("_fused")).__module__.startswith("rlverdict.fast."):
            self.__dict__.pop("_fused").give_moments_to(self)

    # What a subclass writes

    def _build_networks(self) -> None:
        raise NotImplementedError

    def _modules(self) -> nn.Module:
        """Everything that is trained."""
        raise NotImplementedError

    def _actor(self) -> nn.Module:
        """Everything that `policy` needs."""
        raise NotImplementedError

    def _decider(self) -> nn.Module:
        """From features to a score for each discrete action, or to the continuous action."""
        raise NotImplementedError

    # Training

    @property
    def _backend(self) -> Backend:
        return self._last_backend or self._choose_backend()

    def _choose_backend(self) -> Backend:
        self._last_backend = choose_backend(self)
        return self._last_backend

    @property
    def implementation(self) -> dict[str, str]:
        """Which code computes the updates, and which plays the training environment."""
        return self._choose_backend().implementation(self)

    def fit_statistics(self) -> dict[str, Any]:
        return {**super().fit_statistics(), "implementation": self.implementation}

    def cautions(self) -> list[str]:
        self._backend.prepare(self)
        return [*loss_cautions(type(self)), *self._idle_settings(), *self._backend.cautions]

    def _idle_settings(self) -> Iterator[str]:
        settings = self.settings
        for name, switch in _SWITCHES.items():
            if name in settings.model_fields_set and switch not in settings.model_fields_set:
                yield f"{name} has no effect without {switch}. Add {switch}: true."
        if any(part.is_stack_of_images for part in self.features.others):
            yield "Stacked colour images get no CNN and no scaling. Stack them with frame_stack."

    def _why_torch(self) -> tuple[str, bool]:
        return self._backend.why_torch(self)

    def _through(self, network: nn.Module, rows: NDArray[Any]) -> NDArray[Any]:
        with torch.no_grad():
            return network(self.features.tensor(rows, self.device)).numpy(force=True)

    def scheduled(self, first_value: float, schedule: Schedule) -> float:
        if schedule == "constant":
            return first_value
        return first_value * max(0.0, 1 - self.history.spent(self.budget) / self.budget.amount)

    def reward_to_learn(self, transition: Transition) -> float:
        """The reward plus any exploration bonus. Call it once for each transition, in order."""
        if self.bonus is None:
            return transition.reward
        return transition.reward + self.bonus.bonus(self._unstacked(transition))

    def log_bonus(self) -> None:
        if self.bonus is not None:
            for name, value in self.bonus.statistics().items():
                self.log(name, value)

    def _unstacked(self, transition: Transition) -> Transition:
        """With only the newest frame of each observation."""
        if self.settings.frame_stack == 1:
            return transition
        return transition._replace(
            observation=transition.observation[-1], next_observation=transition.next_observation[-1]
        )

    def _network(
        self,
        name: str,
        n_outputs: int,
        output_gain: float | None,
        n_further_inputs: int = 0,
        usual: Mapping[str, Any] | None = None,
    ) -> nn.Module:
        """The network of the settings `<name>_fn` and `<name>_kwargs`."""
        make, kwargs = (getattr(self.settings, f"{name}_{end}") for end in ("fn", "kwargs"))
        self._has_users_network |= make is not None
        features = self.features
        if features.is_one_image:
            # The CNN's own last layer is wide enough to decide from.
            usual = {"hidden_sizes": (), **(usual or {})}
        sizes = (features.size + n_further_inputs, n_outputs)
        return build_network(name, make, kwargs, sizes, output_gain, features, usual)

    @contextmanager
    def _training_mode(self, rng: np.random.Generator | None = None) -> Iterator[None]:
        """A user's network may hold dropout or batch normalisation; the default ones do not."""
        if not self._has_users_network:
            yield
            return
        modules = self._modules()
        with seeded_torch(rng or self.training_rng, self.device):
            modules.train()
            try:
                yield
            finally:
                modules.eval()

    def _train_on(self, env: gym.Env) -> TrainingEnv:
        depth = self.settings.frame_stack
        if depth == 1:
            return super()._train_on(env)
        seed = self.next_env_seed()
        self.envs.append(StackingEnv(env, self.history, seed, self.horizon, depth=depth))
        return self.envs[-1]

    # Action masks

    @cached_property
    def _action_parts(self) -> ActionParts:
        return ActionParts(self.env.action_space)

    @cached_property
    def _wants_masks(self) -> bool:
        settings = self.settings
        is_wanted = isinstance(settings, MaskSettings) and settings.use_action_mask
        return is_wanted and isinstance(self.env.action_space, DISCRETE_SPACES)

    def _usable(self, mask: Any) -> Mask | None:
        """An environment's mask, for the network's scores. None if it is not to be followed."""
        if mask is None or not self._uses_masks:
            return None
        usable = self._action_parts.usable(mask)
        return self._action_parts.of_combinations(usable) if self._values_whole_actions else usable

    def _training_mask(self, env: TrainingEnv) -> Mask | None:
        """Of an `env` that has one."""
        if self._wants_masks and not self._has_met_masks:
            self._has_met_masks = True
            if why := self._why_not_masks():
                ignores = f"{type(self).__name__} ignores the environment's action masks"
                warn_once(self, [f"{ignores}, since {why}, or set use_action_mask: false."])
        return self._usable(env.action_mask)

    def _why_not_masks(self) -> str | None:
        """With the cure. A subclass that was not written for masks trains without them."""
        if "action_mask" not in parameters_of(self.policy)[0]:
            return "its policy has no parameter action_mask. Add one"
        return None

    # The policy

    def to_torch(self) -> nn.Module:
        """A frozen copy of the deterministic policy, on the CPU: from a batch of observations as
        the environment gives them, and optionally their action masks, to a batch of actions as it
        takes them."""
        actions, whole = self.env.action_space, self._values_whole_actions
        module = torch_policy(self.features, self._decider(), actions, whole, self._uses_masks)
        return self._with_wrappers(module)

    def export_policy(self) -> Arrays:
        weights = self._actor().state_dict()
        arrays = {name: tensor.numpy(force=True).copy() for name, tensor in weights.items()}
        if (moments := self.features.moments) is not None:
            arrays["observation_mean"] = moments.mean.copy()
            arrays["observation_variance"] = moments.variance.copy()
        return arrays

    def import_policy(self, arrays: Arrays) -> None:
        wanted = {name: array.shape for name, array in self.export_policy().items()}
        found = {name: np.shape(array) for name, array in arrays.items()}
        if misfits := sorted(n for n in {*wanted, *found} if wanted.get(n) != found.get(n)):
            raise UserError(
                f"The stored policy does not fit this {type(self).__name__} (see '{misfits[0]}'). "
                "Use the settings and the spaces that it was trained with."
            )
        actor = self._actor()
        actor.load_state_dict({name: torch.tensor(arrays[name]) for name in actor.state_dict()})
        if (moments := self.features.moments) is not None:
            moments.mean = np.array(arrays["observation_mean"])
            moments.variance = np.array(arrays["observation_variance"])

    def _policy_row(self, observation: Any, h: int) -> NDArray[Any]:
        """The row that `policy` acts on. Stacked frames are those shown to it since `h` was 0."""
        if (depth := self.settings.frame_stack) > 1:
            frame = checked_copy(observation, "observation")
            observation = stacked(self._frames_shown if h else None, frame, depth)
            self._frames_shown = observation
        return self.features([observation])

    @torch.no_grad()
    def _scores_by_state(self) -> NDArray[np.float64] | None:
        """`_decider` as a [state, action] table, if one numbered state is all that it sees."""
        features, space = self.features, self.features.space
        is_memoryless_choice = (
            isinstance(self.env.action_space, Discrete) and features.frame_stack == 1
        )
        if not (isinstance(space, Discrete) and is_memoryless_choice):
            return None
        states, decider = range(space.start, space.start + space.n), self._decider()
        blocks = (states[i : i + _STATES_AT_ONCE] for i in range(0, len(states), _STATES_AT_ONCE))
        scores = [decider(features.tensor(features(block), self.device)) for block in blocks]
        return torch.cat(scores).numpy(force=True).astype(np.float64)
