"""Reading a file in one line."""

import re
import shlex

import pytest
from omegaconf import OmegaConf

from rlverdict.common.errors import UserError
from rlverdict.config.source import Source
from rlverdict.importers import read_results


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def read(path, **settings):
    return read_results(Source.parse({"source": path, **settings}))


def outcomes(path, **settings):
    """{(agent, env): each run's score, or its status if it has none}."""
    cells = {}
    for row in read(path, **settings).tables.scores.itertuples():
        runs = cells.setdefault((row.agent, row.env), [])
        assert row.run == len(runs)
        runs.append(row.score if row.status == "ok" else row.status)
    return cells


def notes(path, **settings):
    return " ".join(read(path, **settings).notes)


def refusal(path, **settings):
    with pytest.raises(UserError) as caught:
        read(path, **settings)
    return str(caught.value)


def pasted(message, key):
    """The settings that result from pasting the first offer of `key` into `kedro run --params`."""
    offer = re.search(rf"(?<!\S)(?='?{re.escape(key)})(?:'[^']*'|[^\s'])+", message)[0]
    (argument,) = shlex.split(offer.rstrip(",."))
    return OmegaConf.to_container(OmegaConf.from_dotlist(argument.split(",")))
