"""What PPO and A2C share: two networks, and how a rollout becomes a batch."""

from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from numpy.typing import NDArray
from torch import Tensor, nn

from rlverdict.agents.action_parts import DISCRETE_SPACES, masked
from rlverdict.agents.backend import is_as_shipped
from rlverdict.agents.base import AgentSettings, Arrays, Trial, UnsupportedEnvironment
from rlverdict.agents.deep.distributions import (
    Categoricals,
    DiagonalGaussian,
    Softmax,
    StateDependentGaussian,
)
from rlverdict.agents.deep.optimizer import Optimizer
from rlverdict.agents.deep.rollout import (
    BAD_OUTPUTS,
    Batch,
    Estimates,
    Floats,
    generalised_advantages,
    standardised,
)
from rlverdict.agents.deep.rollout_agent import RolloutAgent
from rlverdict.agents.deep.settings import OnPolicySettings
from rlverdict.agents.deep.state_dependent import StateDependentActor, is_redrawn
from rlverdict.agents.training_env import TrainingEnv, Transition, finite
from rlverdict.common.hooks import loss_by
from rlverdict.common.methods import names_in, own_methods
from rlverdict.common.wording import listed

_LEARNING = ("update", "descend", "log_prob_and_entropy", "optimizer", "_batch", "_minibatches")


class OnPolicyAgent(RolloutAgent):
    """An actor and a critic that learn from each rollout once.

    A subclass writes `policy_loss`, or the whole of `update`.
    """

    Settings: ClassVar[type[AgentSettings]] = OnPolicySettings
    action_spaces = (*DISCRETE_SPACES, Box)
    _Batch = Batch
    _optimizer: Optimizer | None = None

    def __init__(self, env: Any, **kwargs: Any) -> None:
        super().__init__(env, **kwargs)
        self._choose_backend()

    def update(self, batch: Batch) -> dict[str, float]:
        """Learn from one rollout, and return the scalars to log."""
        return self._backend.gradient_step(self, self._gradient_step, batch)

    def policy_loss(self, log_probs: Tensor, batch: Batch) -> Tensor:
        """`log_probs` are the current policy's for `batch.choices`. With `normalize_advantage`,
        `batch.advantages` are standardised already."""
        raise NotImplementedError(f"{type(self).__name__} needs policy_loss or update.")

    def value_loss(self, values: Tensor, batch: Batch) -> Tensor:
        """The mean squared error of the critic's `values`. Those that it gave during the rollout
        are `batch.returns - batch.advantages`."""
        return nn.functional.mse_loss(values, batch.returns)

    def descend(self, policy_loss: Tensor, entropy: Tensor, batch: Batch) -> dict[str, float]:
        """One step on policy_loss + vf_coef·value_loss − entr_coef·entropy."""
        settings = self.settings
        values = self.value_net(batch.features).squeeze(1)
        value_loss = loss_by(self, "value_loss", values, batch)
        loss = policy_loss.add(value_loss, alpha=settings.vf_coef)
        if settings.entr_coef:
            loss = loss - settings.entr_coef * entropy
        learning_rate = self.scheduled(settings.learning_rate, settings.learning_rate_schedule)
        self.optimizer.step(loss, learning_rate)
        return {
            "policy_loss": policy_loss.item(),
            "value_loss": value_loss.item(),
            "entropy": entropy.item(),
        }

    def log_prob_and_entropy(self, features: Tensor, choices: Tensor) -> tuple[Tensor, Tensor]:
        return self.distribution.log_prob_and_entropy(self.policy_net(features), choices)

    @property
    def optimizer(self) -> Optimizer:
        if self._optimizer is None:
            rule, max_grad_norm = self.settings.optimizer, self.settings.max_grad_norm
            self._optimizer = Optimizer(self._modules().parameters(), rule, max_grad_norm)
        return self._optimizer

    @classmethod
    def sample_parameters(cls, trial: Trial) -> dict[str, Any]:
        return {
            "gamma": trial.suggest_categorical("gamma", [0.9, 0.95, 0.99]),
            "learning_rate": trial.suggest_float("learning_rate", 1e-5, 1e-2, log=True),
            "entr_coef": trial.suggest_float("entr_coef", 1e-8, 0.1, log=True),
        }

    # Training

    def _play(self, env: TrainingEnv, choice: Floats) -> Transition:
        return env.play(self.distribution.to_action(choice))

    def _plan(self, turn: int) -> None:
        rows = self.features([env.observe() for env in self.envs[turn:]], learn=True)
        outputs, masks = self._outputs(rows), self._masks(turn)
        if masks is not None:
            outputs = masked(outputs, masks)
        if self.settings.use_sde:
            self.rollout.plan(rows, self._explored(outputs, turn))
        else:
            self.rollout.plan(rows, self.distribution.sample(outputs, self.training_rng), masks)

    def _explored(self, outputs: Floats, turn: int) -> Floats:
        actor: Any = self.policy_net
        step = self.rollout.played // len(self.envs)
        if turn == 0 and is_redrawn(step, self.settings.sde_sample_freq):
            self._noise_matrices = actor.matrices(len(self.envs), self.training_rng)
        return actor.explored(outputs, self._noise_matrices[turn:])

    def _gradient_step(self, batch: Batch) -> dict[str, float]:
        log_probs, entropy = self.log_prob_and_entropy(batch.features, batch.choices)
        shown = batch
        if self.settings.normalize_advantage:
            shown = batch._replace(advantages=standardised(batch.advantages))
        policy_loss = loss_by(self, "policy_loss", log_probs, shown)
        return self.descend(policy_loss, entropy, batch)

    def _train(self) -> dict[str, float]:
        batch = self._batch(self._estimates())
        with self._training_mode():
            scalars = self.update(batch) or {}
        self.optimizer.require_finite_weights()
        return scalars

    def _why_not_masks(self) -> str | None:
        # With masks, each of `batch.choices` is a row that ends with its mask.
        methods = list(own_methods(type(self)))
        names = {name for _, method in methods for name in names_in(method)}
        if "update" in dict(methods) and not names & {"log_prob_and_entropy", "update"}:
            return "its update does not call log_prob_and_entropy, which applies them. Call that"
        return super()._why_not_masks()

    def _estimates(self) -> Estimates:
        estimates = self.rollout.estimates(self.features, self._values)
        return estimates._replace(rewards=self._rewards()) if self.settings.normalize else estimates

    def _batch(self, estimates: Estimates) -> Batch:
        settings, rollout = self.settings, self.rollout
        advantages = generalised_advantages(*estimates, settings.gamma, settings.gae_lambda)
        features = self.features.tensor(rollout.features, self.device)
        choices = self.distribution.from_stored(self._tensor(rollout.choices))
        # The policy has not changed since it chose, so one pass now saves work at every step.
        with torch.no_grad():
            log_probs, _ = self.log_prob_and_entropy(features, choices)
        returns = self._tensor((advantages + estimates.values).ravel())
        return Batch(features, choices, log_probs, self._tensor(advantages.ravel()), returns)

    # What is reported

    @property
    def copies_for_actors(self) -> int:
        """How many copies of the environment could step at once in other processes."""
        return 0 if self.implementation["environment"] == "compiled" else self.settings.n_envs

    def cautions(self) -> list[str]:
        return self._uncalled_methods() + super().cautions()

    def _uncalled_methods(self) -> list[str]:
        uncalled = self._uncalled()
        if is_as_shipped(
            self, ["advance", *_LEARNING]
        ):  # so no method of the subclass calls `train`
            uncalled += ["train"] * hasattr(type(self), "train")  # as Stable-Baselines3 has it
        if not uncalled:
            return []
        return [
            f"{type(self).__name__} defines {listed(uncalled)}, which PPO and A2C never call: they "
            "collect whole rollouts. Override policy_loss or update to change what is learnt, or "
            "reward_to_learn(transition) to shape rewards."
        ]

    # The policy

    def policy(
        self, observation: Any, h: int = 0, deterministic: bool = True, action_mask: Any = None
    ) -> Any:
        """The most likely action, or a draw from the policy. The stage plays no part."""
        outputs, distribution = self._outputs(self._policy_row(observation, h)), self.distribution
        if (mask := self._usable(action_mask)) is not None:
            outputs = masked(outputs, mask)
        choices = (
            distribution.mode(outputs) if deterministic else distribution.sample(outputs, self.rng)
        )
        return distribution.to_action(choices[0])

    def action_probabilities(
        self, h: int = 0, deterministic: bool = True
    ) -> NDArray[np.float64] | None:
        if self._logits_by_state is None:  # Exact evaluation asks again at every stage.
            self._logits_by_state = self._scores_by_state()
        if (logits := self._logits_by_state) is None:
            return None
        if deterministic:
            return np.eye(logits.shape[1])[self.distribution.mode(logits)]
        weights = np.exp(logits - logits.max(axis=1, keepdims=True))
        return weights / weights.sum(axis=1, keepdims=True)

    def import_policy(self, arrays: Arrays) -> None:
        super().import_policy(arrays)
        self._logits_by_state = None
        self._choose_backend()

    # The networks

    def _build_networks(self) -> None:
        settings, actions = self.settings, self.env.action_space
        self.distribution: Softmax | Categoricals | DiagonalGaussian
        if isinstance(actions, Discrete):
            self.distribution = Softmax(actions)
        elif isinstance(actions, DISCRETE_SPACES):
            self.distribution = Categoricals(self._action_parts)
        elif isinstance(actions, Box) and np.issubdtype(actions.low.dtype, np.floating):
            self.distribution = DiagonalGaussian(actions, settings.log_std_init)
        else:
            raise UnsupportedEnvironment(
                f"{type(self).__name__} needs a Box of actions to hold floats, not {actions.dtype}."
            )
        # A small last layer starts the policy near uniform.
        policy_gain, value_gain = (0.01, 1.0) if settings.ortho_init else (None, None)
        self.policy_net = self._network("policy_net", self.distribution.n_outputs, policy_gain)
        self.value_net = self._network("value_net", 1, value_gain)
        if settings.use_sde:
            self.policy_net = StateDependentActor(self, self.policy_net, trains_hidden=False)
            self.distribution = StateDependentGaussian(actions)  # type: ignore[arg-type]

    def _choice_size(self) -> int:
        return self.distribution.choice_size

    def _decider(self) -> nn.Module:
        if self.settings.use_sde:
            return nn.Sequential(self.policy_net, self.distribution)
        return self.policy_net

    def _actor(self) -> nn.Module:
        return nn.ModuleDict({"policy_net": self.policy_net, "distribution": self.distribution})

    def _modules(self) -> nn.Module:
        return nn.ModuleList([self.policy_net, self.distribution, self.value_net])

    def _outputs(self, rows: NDArray[Any]) -> Floats:
        return finite(self._backend.outputs(self, self.policy_net, rows), BAD_OUTPUTS)

    def _values(self, rows: NDArray[Any]) -> Floats:
        return self._backend.outputs(self, self.value_net, rows)[:, 0]
