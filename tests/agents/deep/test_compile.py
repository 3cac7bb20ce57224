"""`compile: true` and the loss methods, against the same agent in plain torch."""

import copy
import functools
import gc
import inspect
import math
import random
import weakref

import cloudpickle
import numpy as np
import pytest
import torch
from torch import nn

from rlverdict.agents import A2CAgent, DQNAgent, PPOAgent, PQNAgent, SACAgent, TD3Agent
from rlverdict.agents.budget import Limit
from rlverdict.agents.history import Diverged
from rlverdict.common.errors import SettingError
from rlverdict.jit.tensors import machine_code
from tests.agents.deep.small_agents import make, state_of

GLOBAL = {"weight": 1.0}


class Residual(nn.Module):
    def __init__(self, n_inputs, n_outputs, hidden_sizes, dropout=0.0):
        super().__init__()
        self.first, self.last = nn.Linear(n_inputs, 8), nn.Linear(8, n_outputs)
        self.block = nn.Sequential(nn.LayerNorm(8), nn.Dropout(dropout), nn.Linear(8, 8))

    def forward(self, x):
        x = self.first(x).tanh()
        return self.last(x + self.block(x).relu())


class Penalised(PPOAgent):
    def policy_loss(self, log_probs, batch):
        log_ratio = log_probs - batch.log_probs
        divergence = (log_ratio.exp() - 1 - log_ratio).mean()
        self.log("kl", divergence)
        return (
            self.scheduled(3.0, "linear") * divergence - (log_ratio.exp() * batch.advantages).mean()
        )

    def value_loss(self, values, batch):
        return (values - batch.returns).abs().mean()


class Squared(A2CAgent):
    def policy_loss(self, log_probs, batch):
        return -(log_probs * batch.advantages.square()).mean()


class Conservative(DQNAgent):
    def loss(self, batch):
        weight = min(1.0, self.history.steps / 30)
        return super().loss(batch) + weight * self.q_net(batch.features).logsumexp(1).mean()


class Shrunk(PQNAgent):
    def loss(self, batch):
        return super().loss(batch) + self.q_net(batch.features).square().mean()


class Cloning(SACAgent):
    def actor_loss(self, actions, log_probs, batch):
        return (
            super().actor_loss(actions, log_probs, batch)
            + (actions - batch.choices).square().mean()
        )

    def critic_loss(self, batch):
        return super().critic_loss(batch).sqrt()


class Noisy(TD3Agent):
    def actor_loss(self, batch):
        noise = torch.as_tensor(self.training_rng.normal(size=batch.features.shape)).float()
        return super().actor_loss(batch._replace(features=batch.features + noise))


VARIANTS = [
    (Penalised, "CartPole-v1", {"batch_size": 5, "k_epochs": 2, "entr_coef": 0.01}),
    (Penalised, "Pendulum-v1", {"policy_net_fn": Residual, "value_net_fn": Residual}),
    (Squared, "CartPole-v1", {"n_envs": 2, "policy_net_fn": Residual}),
    (Conservative, "CartPole-v1", {"double": True, "learning_rate_schedule": "linear"}),
    (Shrunk, "CartPole-v1", {"k_epochs": 2}),
    (Cloning, "Pendulum-v1", {"target_update_interval": 2, "n_steps": 2, "normalize": True}),
    (Noisy, "Pendulum-v1", {"policy_delay": 2, "q_net_fn": Residual}),
    (
        Conservative,
        "CartPole-v1",
        {"q_net_fn": Residual, "q_net_kwargs": {"hidden_sizes": [], "dropout": 0.3}},
    ),
]
each_variant = pytest.mark.parametrize(("agent_class", "env", "options"), VARIANTS)


def assert_learnt_alike(compiled, plain):
    torch.testing.assert_close(state_of(compiled)[0], state_of(plain)[0], rtol=0, atol=2e-5)
    assert state_of(compiled)[3] == state_of(plain)[3]
    assert compiled.history.scalars.keys() == plain.history.scalars.keys()
    for name, logged in plain.history.scalars.items():
        np.testing.assert_allclose(compiled.history.scalars[name], logged, rtol=1e-3, atol=1e-5)


def twins(agent_class, env="CartPole-v1", **options):
    options = {"learning_rate": 3e-3, **options}
    return [make(agent_class, env, compile=flag, **options) for flag in (True, False)]


@each_variant
def test_a_variant_learns_as_in_torch_and_not_as_its_parent(agent_class, env, options):
    compiled, plain = twins(agent_class, env, **options)
    _, parent = twins(agent_class.__base__, env, fused=False, **options)
    assert compiled.fit()["implementation"]["update"] == "compiled"
    assert plain.fit()["implementation"]["update"] == "torch"
    assert_learnt_alike(compiled, plain)
    parent.fit()
    with pytest.raises(AssertionError):
        torch.testing.assert_close(state_of(parent)[0], state_of(plain)[0], rtol=0, atol=2e-4)


@each_variant
@pytest.mark.slow
def test_the_first_gradient_is_that_of_torch(agent_class, env, options):
    """After one step, the optimiser's mean square is a fixed share of the gradient's square."""
    squares = []
    for agent in twins(agent_class, env, **options):
        optimizer = getattr(agent, "optimizer", None) or agent.critic_optimizer
        while not optimizer.n_steps:
            agent.advance(Limit(steps=agent.history.steps + 4))
        squares.append(optimizer.mean_square.sqrt())
    assert squares[1].max() > 1e-4
    torch.testing.assert_close(*squares, rtol=1e-4, atol=1e-7)


@each_variant
@pytest.mark.slow
def test_a_paused_run_is_an_unbroken_one_bit_for_bit(agent_class, env, options):
    whole, paused = (make(agent_class, env, compile=True, **options) for _ in range(2))
    whole.fit()
    for steps in (3, 13, 30):
        paused.advance(Limit(steps=steps))
        paused.policy(paused.env.observation_space.sample())
        paused = cloudpickle.loads(cloudpickle.dumps(paused))
    paused.fit()
    np.testing.assert_equal(state_of(paused), state_of(whole))


@pytest.mark.parametrize(
    ("agent_class", "env"),
    [(SACAgent, "Pendulum-v1"), (TD3Agent, "Pendulum-v1"), (PQNAgent, "CartPole-v1")],
)
def test_ours_are_compiled_unasked_and_a_variant_is_not(agent_class, env):
    ours, plain = (make(agent_class, env, 96, fused=flag) for flag in (True, False))
    assert ours.fit()["implementation"]["update"] == "compiled"
    assert plain.fit()["implementation"]["update"] == "torch"
    assert_learnt_alike(ours, plain)
    assert make(type("Mine", (agent_class,), {}), env).implementation["update"] == "torch"


@pytest.mark.parametrize("agent_class", [Penalised, Squared, Conservative])
def test_a_variant_keeps_the_compiled_environment(agent_class):
    on, off = (
        make(agent_class, "CartPole-v1", compile=True, compiled_env=f) for f in (True, False)
    )
    assert on.fit()["implementation"] == {"update": "compiled", "environment": "compiled"}
    assert off.fit()["implementation"] == {"update": "compiled", "environment": "python"}
    np.testing.assert_equal(state_of(on), state_of(off))


class Peeking(Conservative):
    @torch.no_grad()
    def stage(self):
        return self.env.h


class PeekingInALambda(Conservative):
    def stages(self):
        return map(lambda i: self.envs[i].h, range(1))  # noqa: C417


def without_wraps(method):
    return lambda *arguments: method(*arguments)


class PeekingInDisguise(Conservative):
    stage = without_wraps(lambda self: self.env.h)


@pytest.mark.parametrize("agent_class", [Peeking, PeekingInALambda, PeekingInDisguise])
def test_a_variant_that_can_look_at_the_environment_steps_it_in_python(agent_class):
    assert make(agent_class, "CartPole-v1", compile=True).implementation["environment"] == "python"


def test_other_numbers_and_seeds_compile_nothing(monkeypatch):
    make(Cloning, "Pendulum-v1", compile=True).fit()
    monkeypatch.setattr(machine_code, "_compiled", None)
    machine_code.machine_code.cache_clear()
    numbers = {"learning_rate": 0.02, "gamma": 0.5, "tau": 0.3, "target_entropy": -7, "seed": 5}
    compiled, plain = twins(Cloning, "Pendulum-v1", **numbers)
    compiled.fit(), plain.fit()
    assert_learnt_alike(compiled, plain)


# Values that change during a run


class Helper:
    weight = 1.0

    def running(self, x):
        self.mean = 0.9 * getattr(self, "mean", 1.0) + 0.1 * x.detach()
        return x / self.mean


@functools.cache
def first_weight(agent):
    return agent.q_net[0].bias.detach().clone()


class Box:
    __slots__ = ("value",)


class Weighed(DQNAgent):
    def __init__(self, env, weigh, **options):
        super().__init__(env, **options)
        self.weigh, self.helper = weigh, Helper()
        self.prior = torch.distributions.Categorical(torch.tensor([0.8, 0.2]))

    def loss(self, batch):
        return super().loss(batch) + self.weigh(self) * self.q_net(batch.features).square().mean()


class Reads(Weighed):
    """Its loss is weighed by something that `change` changes."""

    shared = 1.0

    def __init__(self, env, weigh, change, **options):
        super().__init__(env, weigh, **options)
        self.change, self.box = change, Box()
        self.number, self.count, self.listed, self.box.value = 1.0, 1, [1.0], 1.0
        self.array, self.tensor = np.ones(1), torch.ones(())

    def learn(self, transition):
        super().learn(transition)
        if self.history.steps % 12 == 0:
            self.change(self, self.history.steps // 12 + 1)


def nothing(agent, k):
    pass


CHANGES = {
    "float": (lambda a: a.number, lambda a, k: setattr(a, "number", k / 2)),
    "float in Python": (lambda a: math.exp(-a.number), lambda a, k: setattr(a, "number", k / 2)),
    "float to None": (lambda a: a.number or 9, lambda a, k: setattr(a, "number", None)),
    "int": (lambda a: a.count, lambda a, k: setattr(a, "count", k)),
    "new": (lambda a: getattr(a, "late", 1), lambda a, k: setattr(a, "late", k)),
    "list": (lambda a: sum(a.listed), lambda a, k: a.listed.append(k)),
    "hiding a class's": (lambda a: a.helper.weight, lambda a, k: setattr(a.helper, "weight", k)),
    "slot": (lambda a: a.box.value, lambda a, k: setattr(a.box, "value", k)),
    "array": (lambda a: a.array[0], lambda a, k: a.array.fill(k)),
    "tensor": (lambda a: a.tensor, lambda a, k: a.tensor.fill_(k)),
    "other tensor": (lambda a: a.tensor, lambda a, k: setattr(a, "tensor", torch.tensor(k))),
    "tensor's data": (lambda a: a.tensor, lambda a, k: setattr(a.tensor, "data", k * a.tensor)),
    "class": (lambda a: a.shared, lambda a, k: setattr(Reads, "shared", k)),
    "global": (lambda a: GLOBAL["weight"], lambda a, k: GLOBAL.update(weight=k)),
    "branch on steps": (lambda a: 5 if a.history.steps > 25 else a.n_updates % 3, nothing),
    "episodes": (lambda a: a.history.episodes + sum(a.history.lengths), nothing),
    "environment": (lambda a: a.env.h, nothing),
    "replay": (lambda a: len(a.replay), nothing),
    "settings": (
        lambda a: 1,
        lambda a, k: setattr(a, "settings", a.settings.model_copy(update={"gamma": 1 / k})),
    ),
    "target": (lambda a: 1, lambda a, k: setattr(a, "target_net", copy.deepcopy(a.q_net))),
    "hook": (lambda a: 1, lambda a, k: a.q_net[0].bias.register_hook(torch.neg)),
    "moving mean": (lambda a: a.tensor.mul_(1.2).clone(), nothing),
}


@pytest.mark.parametrize("kind", CHANGES)
@pytest.mark.slow
def test_a_value_that_changes_is_never_frozen(kind):
    weigh, change = CHANGES[kind]
    agents = twins(
        Reads, weigh=weigh, change=change, q_net_kwargs={"hidden_sizes": [8], "activation": "elu"}
    )
    for agent in agents:
        Reads.shared = GLOBAL["weight"] = 1.0
        agent.fit()
    assert_learnt_alike(*agents)


def logs_then_changes(agent):
    weight = agent.q_net[0].bias.detach().sum()
    agent.log("weight", weight)
    return weight.add_(1)


@pytest.mark.parametrize(
    "weigh",
    [
        lambda a: len(a.replay) / 10,
        lambda a: 10 ** -(a.history.steps // 20),
        lambda a: 20 / a.history.steps,
        lambda a: a.prior.logits.sum().abs(),
        lambda a: 100 * (a.q_net[0].bias - first_weight(a)).abs().sum(),
        logs_then_changes,
    ],
    ids=["through our code", "int, then float", "fails at 0", "lazy", "cached", "logged"],
)
@pytest.mark.slow
def test_what_only_our_own_loop_changes_is_never_frozen(weigh):
    compiled, plain = twins(Weighed, weigh=weigh, gradient_steps=2)
    compiled.fit(), plain.fit()
    assert_learnt_alike(compiled, plain)
    assert torch.equal(compiled.prior.logits, plain.prior.logits)


@pytest.mark.slow
def test_tracing_at_every_step_draws_a_warning_that_names_the_value():
    agent = make(
        Reads,
        "CartPole-v1",
        44,
        weigh=lambda a: len(a.replay),
        change=nothing,
        compile=True,
        train_freq=1,
    )
    with pytest.warns(UserWarning, match="traced again and again.* since n_added keeps changing"):
        agent.fit()


# What cannot be compiled


def branches(self, loss):
    return loss * 2 if loss > 0.1 else loss


def branches_on_item(self, loss):
    return loss * min(1.0, loss.item())


def selects(self, loss):
    return loss + loss[None][loss[None] > 0].sum()


def goes_through_numpy(self, loss):
    return loss * np.tanh(loss.detach().numpy())


def goes_through_a_list(self, loss):
    return loss * torch.tensor([loss, loss]).sum()


def counts(self, loss):
    self.calls += 1
    return loss * self.calls


def remembers(self, loss):
    self.last_loss = loss.item()
    return loss


def draws(self, loss):
    return loss * (2 if self.rng.random() < 0.01 else 1)


def draws_globally(self, loss):
    return loss * (2 if random.random() < 0.01 else 1)


def draws_afresh(self, loss):
    return loss * np.random.default_rng().random()


def hides_it(self, loss):
    try:
        return loss * float(loss.detach())
    except Exception:
        return loss


@pytest.mark.parametrize(
    ("change", "cause", "offset"),
    [
        (branches, "turns a tensor into a Python value", 1),
        (branches_on_item, "turns a tensor into a Python value", 1),
        (selects, "shape depends on values", 1),
        (goes_through_numpy, "turns a tensor into a Python value", 1),
        (goes_through_a_list, "Use torch.stack", 1),
        (counts, "changes calls", 1),
        (remembers, "changes last_loss", 1),
        (Helper.running, "changes mean", 1),
        (draws, "changes rng", 1),
        (draws_globally, "global generator", 1),
        (draws_afresh, "other numbers from outside torch", 0),
        (hides_it, "turns a tensor into a Python value", 2),
    ],
)
@pytest.mark.filterwarnings("ignore:Converting a tensor")
def test_a_loss_that_cannot_be_traced_is_refused_before_training(change, cause, offset):
    class Mine(DQNAgent):
        calls, helper = 0, Helper()

        def loss(self, batch):
            return change(self.helper if change is Helper.running else self, super().loss(batch))

    agent = make(Mine, "CartPole-v1", compile=True)
    line = inspect.getsourcelines(change)[1] + offset
    where = rf"{change.__name__} \(test_compile.py, line {line}\)"
    with pytest.raises(SettingError, match=rf"{where} .*{cause}.* remove compile: true"):
        agent.fit()
    assert agent.history.steps == 0
    assert make(Mine, "CartPole-v1").fit()["implementation"]["update"] == "torch"


def test_a_fault_in_the_loss_itself_shows_as_it_does_in_torch():
    class Mine(A2CAgent):
        def policy_loss(self, log_probs, batch):
            return batch.advantage

    with pytest.raises(AttributeError, match="advantage"):
        make(Mine, "CartPole-v1", compile=True).fit()


def test_a_nan_ends_the_run():
    class Mine(A2CAgent):
        def policy_loss(self, log_probs, batch):
            return log_probs.log().sqrt().mean()

    with pytest.raises(Diverged, match="the loss is nan"):
        make(Mine, "CartPole-v1", compile=True).fit()


def test_an_update_of_ones_own_runs_and_says_that_it_is_not_compiled():
    class Mine(A2CAgent):
        def update(self, batch):
            log_probs, entropy = self.log_prob_and_entropy(batch.features, batch.choices)
            return self.descend(-(log_probs * batch.advantages).mean(), entropy, batch)

    mine, plain = make(Mine, "CartPole-v1", compile=True), make(A2CAgent, "CartPole-v1")
    with pytest.warns(UserWarning, match="does nothing for Mine: it overrides update"):
        assert mine.fit()["implementation"]["update"] == "torch"
    plain.fit()
    assert_learnt_alike(mine, plain)


def test_a_variant_may_still_use_the_names_of_the_loss_methods_for_other_things():
    class Logging(SACAgent):
        def update(self, batch):
            scalars = super().update(batch)
            self.critic_loss, self.note = scalars["critic_loss"], self.actor_loss()
            return scalars

        def actor_loss(self, *_):
            return "something else"

    mine, plain = (make(cls, "Pendulum-v1", fused=False) for cls in (Logging, SACAgent))
    with pytest.warns(UserWarning, match="leaves Logging.actor_loss out.*rename it"):
        mine.fit(), plain.fit()
    np.testing.assert_equal(state_of(mine), state_of(plain))


@pytest.mark.parametrize(
    ("agent_class", "name", "cure"),
    [
        (SACAgent, "policy_loss", "critic_loss or actor_loss"),
        (PPOAgent, "loss", "policy_loss or value_loss"),
        (DQNAgent, "critic_loss", "loss"),
    ],
)
def test_another_agents_loss_method_draws_a_caution(agent_class, name, cure):
    mine = type("Mine", (agent_class,), {name: lambda self, batch: 0})
    agent = make(mine, "Pendulum-v1" if agent_class is SACAgent else "CartPole-v1")
    [caution] = agent.cautions()
    assert f"defines {name}, which {agent_class.__name__} never calls. Override {cure} " in caution


@pytest.mark.parametrize(
    ("agent_class", "env"), [(DQNAgent, "CartPole-v1"), (Cloning, "Pendulum-v1")]
)
def test_neither_kernels_nor_traces_keep_replay_alive(agent_class, env):
    agent = make(agent_class, env, compile=agent_class is Cloning or None)
    agent.fit()
    replay = weakref.ref(agent.replay)
    gc.disable()
    try:
        del agent
        assert replay() is None
    finally:
        gc.enable()


# The loop of SAC and TD3, and actions that a kernel chooses

LOOPS = [
    (SACAgent, {"learning_rate_schedule": "linear", "target_update_interval": 3, "n_steps": 2}),
    (SACAgent, {"ent_coef": 0.2, "buffer_size": 20, "gradient_steps": -1, "horizon": 7}),
    (TD3Agent, {"action_noise": "normal", "policy_delay": 2, "train_freq": 1}),
]


@pytest.mark.parametrize(("agent_class", "options"), LOOPS)
def test_the_compiled_loop_does_what_the_agent_does(agent_class, options):
    paths = [{}, {"compiled_env": False}, {"fused": False}]
    compiled, python, plain = (make(agent_class, "Pendulum-v1", **options, **p) for p in paths)
    assert compiled.fit()["implementation"] == {"update": "compiled", "environment": "compiled"}
    assert python.fit()["implementation"] == {"update": "compiled", "environment": "python"}
    plain.fit()
    for agent in (compiled, python):
        assert agent._backend.has_loop
        assert_learnt_alike(agent, plain)
        assert (agent.n_updates, agent.replay.n_added) == (plain.n_updates, 48)
        assert agent._sums == pytest.approx(plain._sums, rel=1e-4)
        for ours, theirs in zip(agent.replay.columns, plain.replay.columns, strict=True):
            np.testing.assert_allclose(ours[:48], theirs[:48], atol=1e-4)


@pytest.mark.parametrize("n_envs", [1, 3])
@pytest.mark.parametrize("compiled_env", [True, False])
def test_a_kernel_normalises_observations_as_numpy_does(n_envs, compiled_env):
    class InPython(A2CAgent):
        def _plan(self, turn):
            super()._plan(turn)

    options = {"normalize": True, "n_envs": n_envs, "compiled_env": compiled_env}
    kernel, python = (make(cls, "CartPole-v1", **options) for cls in (A2CAgent, InPython))
    kernel.fit(), python.fit()
    assert kernel._backend.plans and not python._backend.plans
    np.testing.assert_equal(state_of(kernel), state_of(python))


def test_a_hook_on_a_layer_of_sac_runs():
    agent, calls = make(SACAgent, "Pendulum-v1"), []
    agent.critics[0][0].register_forward_hook(lambda *_: calls.append(1))
    assert agent.fit()["implementation"] == {"update": "torch", "environment": "python"}
    assert len(calls) == 2 * agent.n_updates > 0
