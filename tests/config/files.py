"""Experiment files in a temporary folder."""

import textwrap

import pytest

from rlverdict.common.errors import UserError
from rlverdict.config.loading import load_experiment
from rlverdict.engine.groups import groups_of
from rlverdict.engine.preflight import preflight

TASK = "train_env: rlverdict/Chain-v0\nbudget: {steps: 20}\nhorizon: 5\n"
"""Three lines, so that what a test adds begins on line 4."""


def load(folder, text, files=None, params=None):
    for name, content in {"study.yml": text, **(files or {})}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(content), encoding="utf-8")
    return load_experiment(folder / "study.yml", params)


def cells(folder, text, files=None, params=None):
    return {cell.agent: cell for cell in groups_of(load(folder, text, files, params))}


def cautions(folder, text, files=None, params=None):
    """All that is checked before training."""
    experiment = load(folder, text, files, params)
    with experiment.naming_the_line():
        return [caution for cell in groups_of(experiment) for caution in preflight(cell)]


def refusal(folder, text, files=None, params=None):
    with pytest.raises(UserError) as raised:
        cautions(folder, text, files, params)
    return str(raised.value).replace(f"{folder}/", "")
