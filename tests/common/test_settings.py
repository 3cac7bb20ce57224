"""Models, arguments and dotted names: what is taken, and how the rest is refused."""

import pickle
from typing import Literal

import pytest
from pydantic import Field, ValidationError

from rlverdict.common.arguments import checked_arguments
from rlverdict.common.dotted import import_dotted
from rlverdict.common.errors import SettingError, UserError, did_you_mean, under_key
from rlverdict.common.lazy import lazy_exports
from rlverdict.common.model import FrozenModel


class Inner(FrozenModel):
    other_spellings = {"lr": "rate"}

    rate: float = Field(0.1, gt=0)


class Outer(FrozenModel):
    steps: int
    kind: Literal["adam", "sgd"] = "adam"
    sizes: tuple[int, ...] = ()
    inner: Inner = Inner()
    extra: dict[str, int] = Field(default_factory=dict)


def test_a_model_takes_settings_as_people_type_them():
    typed = {"steps": "100k", "kind": " SGD", "sizes": ["64", 8], "inner": {"lr": "3e-4"}}
    assert Outer.parse({**typed, "extra": None}).model_dump() == {
        "steps": 100_000,
        "kind": "sgd",
        "sizes": (64, 8),
        "inner": {"rate": 0.0003},
        "extra": {},
    }


def test_a_model_is_frozen():
    with pytest.raises(ValidationError):
        Inner().rate = 1


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"stepz": 1}, "stepz: unknown key. Did you mean 'steps'?"),
        ({"steps": True}, "steps: expected a number, not true."),
        ({"steps": "many"}, "steps: should be a valid integer, but found 'many'."),
        ({"sizes": 3}, "sizes: should be a list, such as [a, b], but found 3."),
        ({"sizes": [1, "x"]}, "sizes.1: should be a valid integer, but found 'x'."),
        ({"inner": 3}, "inner: should be a mapping, such as {key: value}, but found 3."),
        ({"inner": {"rate": 0}}, "inner.rate: should be greater than 0, but found 0."),
        ({"inner": {"lr": 0}}, "inner.lr: should be greater than 0, but found 0."),
        ({"inner": {"lr": 1, "rate": 1}}, "inner.rate: means the same as 'lr'; keep one."),
    ],
)
def test_a_fault_is_named_by_the_key_as_written(values, message):
    with pytest.raises(SettingError) as raised:
        Outer.parse({"steps": 1, **values})
    assert str(raised.value) == message


def test_a_missing_key_is_named():
    with pytest.raises(SettingError, match=r"^steps: this key is required"):
        Outer.parse({})


def function(size: int, rate: int | float = 1, shape=(1,), name: str = "", fast: bool = False):
    pass


def test_arguments_get_the_types_that_the_function_wants():
    given = {"size": "2.0", "rate": "1e-3", "shape": ["2", 3], "name": "10", "fast": "Yes"}
    typed = checked_arguments(function, given)
    assert typed == {"size": 2, "rate": 0.001, "shape": (2, 3), "name": "10", "fast": True}
    assert type(typed["size"]) is int
    assert checked_arguments(lambda **anything: None, given) == given


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({}, "size: this argument is required"),
        ({"size": 1, "rat": 1}, "rat: unknown key. Did you mean 'rate'"),
        ({"size": "0,5"}, "size: should be a number"),
        ({"size": 1, "fast": "maybe"}, "fast: should be true or false"),
    ],
)
def test_bad_arguments_are_refused(given, message):
    with pytest.raises(SettingError, match=message):
        checked_arguments(function, given)


def test_keys_nest_and_survive_the_way_back_from_a_worker():
    with pytest.raises(SettingError) as raised, under_key("a"), under_key("b", 0):
        raise UserError("bad.")
    assert str(pickle.loads(pickle.dumps(raised.value))) == "a.b.0: bad."


def test_suggestions():
    assert did_you_mean("PPo", ["a2c", "ppo"]) == "Did you mean 'ppo'?"
    assert did_you_mean("zzz", ["ppo", "a2c"]) == "Choose from: a2c, ppo."
    assert did_you_mean("zzz", map(str, range(100))) == ""


@pytest.mark.parametrize(
    ("source", "name", "message"),
    [
        ("", "common_probe.", "is not a dotted name"),
        ("", "pigmeat.Thing", "no module 'pigmeat'. Put it beside"),  # a little like pygments
        ("", "common_prob.Thing", "no module 'common_prob'. Did you mean 'common_probe'"),
        ("import not_installed_x", "common_probe.Thing", "needs 'not_installed_x'"),
        ("\n1 / 0", "common_probe.Thing", r"ZeroDivisionError.*common_probe.py, line 2"),
        ("raise SystemExit(2)", "common_probe.Thing", "raised SystemExit"),
        ("", "json.lodas", "Did you mean 'loads'"),
    ],
)
def test_a_dotted_name_that_cannot_be_imported(tmp_path, monkeypatch, source, name, message):
    (tmp_path / "common_probe.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(UserError, match=message):
        import_dotted(name)


def test_dotted_names_and_lazy_exports_give_the_object():
    find = lazy_exports("package", {"dumps": "pickle"})
    assert import_dotted("pickle.dumps") is import_dotted("pickle:dumps") is find("dumps")
    with pytest.raises(AttributeError, match="'package' has no attribute 'loads'"):
        find("loads")


def test_a_dotted_name_is_an_attribute_of_the_module_before_its_last_dot(tmp_path, monkeypatch):
    package = tmp_path / "dotted_probe"
    package.mkdir()
    (package / "__init__.py").write_text("from dotted_probe.make import make")
    (package / "make.py").write_text("def make(): return 1")
    (package / "other.py").write_text("VALUE = 2")
    (package / "needy.py").write_text("import absent_library")
    (package / "slip.py").write_text("None.VALUE")
    monkeypatch.syspath_prepend(tmp_path)
    assert import_dotted("dotted_probe.make")() == 1
    assert import_dotted("dotted_probe:other.VALUE") == 2
    with pytest.raises(UserError, match="needs 'absent_library', which is not installed"):
        import_dotted("dotted_probe.needy.VALUE")
    with pytest.raises(UserError, match=r"raised AttributeError.*slip\.py, line 1"):
        import_dotted("dotted_probe.slip.VALUE")
