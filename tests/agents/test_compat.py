"""The names that release 1's pickles and copies of its algorithms use."""

import importlib

import pytest

from rlverdict import compat


@pytest.mark.parametrize("old", sorted({*compat.MODULES, *compat.NAMES}))
def test_every_old_module_and_name_loads(old):
    module = importlib.import_module(f"rlverdict.{old}")
    new = importlib.import_module(f"rlverdict.{compat.new_module(old)}")
    for was, now in compat.NAMES.get(old, {}).items():
        assert getattr(module, was) is getattr(new, now)


@pytest.mark.parametrize(
    ("module", "names"),
    [
        ("off_policy", "OffPolicyAgent ReplayBatch adam follow"),
        ("rollout", "Batch Passes standardised"),
        ("fused.choice", "is_as_shipped"),
        ("fused.dqn", "FusedDQN are_equal_mlps"),
        ("twins.standing_in", "can_stand_in"),
    ],
)
def test_what_release_1s_algorithms_import_is_still_there(module, names):
    found = importlib.import_module(f"rlverdict.agents.deep.{module}")
    assert all(callable(getattr(found, name)) for name in names.split())
