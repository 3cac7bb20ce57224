"""Where results made elsewhere are, and how to read them."""

import codecs
import math
import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import ConfigDict, Field, ValidationInfo, field_validator, model_validator

from rlverdict.common.errors import SettingError, did_you_mean
from rlverdict.common.files import typed_path
from rlverdict.common.model import FrozenModel

MAPPABLE = ("agent", "env", "run", "score", "step", "episode", "length", "status")
_BARE = re.compile(r"(agent|env|run|\*\*/|\*)")
_IN_BRACES = re.compile(r"\{(agent|env|run|name|tag)\}|(\*\*/|[*?#])")


def pattern_pieces(pattern: str) -> list[str]:
    """The text and the placeholders of a `layout` or `wide` pattern, in turn."""
    if "{" not in pattern:
        return _BARE.split(pattern)
    return [piece for piece in _IN_BRACES.split(pattern) if piece is not None]


class LogSettings(FrozenModel):
    """Where the returns are among one run's logs, and how they make its score."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    files: str | None = None
    """In a folder, read only files whose path below it matches this pattern, such as `*.json`."""
    tag: str | None = None
    """What holds the returns: a TensorBoard scalar, a log's column, an rlberry series or a value
    in a `tag` column."""
    columns: dict[str, str] = Field(default_factory=dict)
    """The file's name for our agent, env, run, score, step, episode, length or status column:
    `columns.OURS=THEIRS`."""
    returns: Literal["training", "evaluation"] | None = None
    """Whether logged returns are of training episodes or of evaluations; they make the score."""
    last_episodes: int | None = Field(None, ge=1)
    """How many final training episodes make a score; by default a tenth, and at most 100."""
    frame_skip: int | None = Field(None, ge=1)
    """The frames in a step, where monitor files, or else the other logs, count frames."""
    decimal: Literal["point", "comma"] | None = None
    """The decimal mark, where the numbers themselves leave it open."""
    encoding: str | None = None
    """The encoding of text that is neither Unicode nor Windows-1252, such as `gbk`."""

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

    def episodes_scored(self, n_episodes: int) -> int:
        return self.last_episodes or min(math.ceil(n_episodes / 10), 100)


class Source(LogSettings):
    """The parameters of `analyse`, or one entry of an experiment's `published:`."""

    other_spellings: ClassVar[Mapping[str, str]] = {"normalized": "normalised"}

    source: Path
    """A table, a log file, or a folder of either. Under `published`, also the name of a
    [shipped baseline](published.md)."""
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
    """Our name for an agent or environment of the file: `rename.THEIRS=OURS`. `*` is anything."""
    wide: str | None = None
    """What the headers of a wide table, or the outer keys of a JSON object, name: `agent`, `env`,
    `run`, `step` for an array, or a pattern such as `eval/return/run`."""
    sheet: str | None = None
    """The worksheet's name, or its position from 1; needed if several hold numbers."""
    layout: str | None = None
    """What the path of a run below the folder spells, such as `env/agent_run`; `*` is anything."""
    run_config: str | None = None
    """A JSON or YAML file in each run's folder, with keys for `columns.agent` and `.env`."""
    runs_in_sequence: bool = False
    """With no column of runs, a run begins where the step starts again."""
    keep_short_runs: bool = False
    """Score a run that ends well before its fellows, instead of counting it as failed."""

    def renamed(self, name: str) -> str:
        patterns = (ours for theirs, ours in self.rename.items() if fnmatchcase(name, theirs))
        return self.rename.get(name) or next(patterns, name)

    @field_validator("source", "references", mode="before")
    @classmethod
    def _as_path(cls, path: Any) -> Any:
        return typed_path(str(path)) if isinstance(path, str | int | float) else path

    @field_validator("agents", "envs", mode="before")
    @classmethod
    def _as_list(cls, names: Any) -> Any:
        return [names] if isinstance(names, str | int | float) else names

    @field_validator("rename", mode="before")
    @classmethod
    def _with_dots(cls, names: Any) -> Any:
        """Kedro splits `rename.lr0.1=slow` at every dot."""
        if not isinstance(names, Mapping):
            return names
        inner = {k: cls._with_dots(v) for k, v in names.items() if isinstance(v, Mapping)}
        dotted = {f"{k}.{rest}": ours for k in inner for rest, ours in inner[k].items()}
        return {k: ours for k, ours in names.items() if k not in inner} | dotted

    @field_validator("layout", "wide")
    @classmethod
    def _each_word_once(cls, pattern: str | None, info: ValidationInfo) -> str | None:
        if pattern is None or (info.field_name, pattern) == ("wide", "step"):
            return pattern
        words = [word for word in pattern_pieces(pattern)[1::2] if word.isalpha()]
        allowed = {"agent", "env", "run", *(("name", "tag") if info.field_name == "wide" else ())}
        if not words or len(allowed & {*words}) < len(words):
            raise ValueError(
                "use the words agent, env and run once at most, as in env/agent_run. If other "
                "text holds these words, write {agent}, {env} and {run}."
            )
        return pattern

    @model_validator(mode="after")
    def _normalised_once(self) -> Self:
        if self.normalised and self.references is not None:
            problem = "scores that are already normalised take no references; give one of the two."
            raise SettingError(("references",), problem)
        return self
