"""Where results made elsewhere are, and how to read them."""

import codecs
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from rlverdict.common.errors import SettingError, did_you_mean
from rlverdict.common.files import typed_path
from rlverdict.common.model import FrozenModel

MAPPABLE = ("agent", "env", "run", "score", "step", "episode", "length", "status")
LAYOUT_WORDS = re.compile(r"(agent|env|run|\*)")


class Source(FrozenModel):
    """The parameters of `analyse`, or one entry of an experiment's `published:`."""

    model_config = ConfigDict(coerce_numbers_to_str=True)
    other_spellings: ClassVar[Mapping[str, str]] = {"normalized": "normalised"}

    source: Path
    """A table, a log file, or a folder of either."""
    columns: dict[str, str] = Field(default_factory=dict)
    """The file's name for our agent, env, run, score, step, episode, length or status column:
    `columns.OURS=THEIRS`."""
    normalised: bool = False
    """The scores are already comparable across environments."""
    references: Path | None = None
    """A table of task, low and high (or random and human), with which to normalise scores."""
    agent: str | None = Field(None, min_length=1)
    """The agent's name, for data that has none."""
    env: str | None = Field(None, min_length=1)
    """The environment's name, for data that has none."""
    agents: list[str] | None = Field(None, min_length=1)
    """Keep only these agents, in this order. On the command line: `agents=PPO+DQN`."""
    envs: list[str] | None = Field(None, min_length=1)
    """Keep only these environments."""
    rename: dict[str, str] = Field(default_factory=dict)
    """Our name for an agent or environment of the file: `rename.THEIRS=OURS`."""
    wide: Literal["agent", "env", "run"] | None = None
    """What the headers of a wide table, or the outer keys of a JSON object, name."""
    sheet: str | None = None
    """The worksheet's name, or its position from 1; needed if several hold numbers."""
    decimal: Literal["point", "comma"] | None = None
    """The decimal mark, where the numbers themselves leave it open."""
    encoding: str | None = None
    """The encoding of text that is neither Unicode nor Windows-1252, such as `gbk`."""
    files: str | None = None
    """In a folder, read only files whose path below it matches this pattern, such as `*.json`."""
    layout: str | None = None
    """What the path of a run below the folder spells, such as `env/agent_run`; `*` is anything."""
    tag: str | None = None
    """What holds the returns: a TensorBoard scalar, progress.csv column, rlberry series or `tag`
    value."""
    returns: Literal["training", "evaluation"] | None = None
    """Whether logged returns are of training episodes or of evaluations; they make the score."""
    last_episodes: int | None = Field(None, ge=1)
    """How many final training episodes make a score; by default a tenth, and at most 100."""
    keep_short_runs: bool = False
    """Score a run that ends well before its fellows, instead of counting it as failed."""

    @field_validator("source", "references", mode="before")
    @classmethod
    def _as_path(cls, path: Any) -> Any:
        return typed_path(str(path)) if isinstance(path, str | int | float) else path

    @field_validator("agents", "envs", mode="before")
    @classmethod
    def _as_list(cls, names: Any) -> Any:
        return [names] if isinstance(names, str | int | float) else names

    @field_validator("decimal", mode="before")
    @classmethod
    def _mark_as_word(cls, mark: Any) -> Any:
        return {".": "point", "dot": "point", ",": "comma"}.get(str(mark), mark)

    @field_validator("columns")
    @classmethod
    def _our_columns_only(cls, columns: dict[str, str]) -> dict[str, str]:
        for ours in columns:
            if ours not in MAPPABLE:
                hint = did_you_mean(ours, MAPPABLE)
                raise SettingError((ours,), f"write columns.OURS=THEIRS. {hint}")
        return columns

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            "a".encode(name or "utf-8")
        except LookupError:
            raise ValueError(f"'{name}' is not a text encoding such as cp1251 or gbk.") from None
        return name and codecs.lookup(name).name

    @field_validator("layout")
    @classmethod
    def _each_word_once(cls, layout: str | None) -> str | None:
        words = [word for word in LAYOUT_WORDS.findall(layout or "") if word != "*"]
        if layout is not None and (not words or len(set(words)) < len(words)):
            raise ValueError("use the words agent, env and run once at most, as in env/agent_run.")
        return layout

    @model_validator(mode="after")
    def _normalised_once(self) -> Self:
        if self.normalised and self.references is not None:
            problem = "scores that are already normalised take no references; give one of the two."
            raise SettingError(("references",), problem)
        return self
