"""The part of a key that stands for some settings and the code that they name."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from rlverdict.common.libraries import WELL_KNOWN
from rlverdict.config.environment import EnvSpec
from rlverdict.envs.making import registered_spec
from rlverdict.store.code_digest import Sources, is_ours
from rlverdict.store.fingerprint import KeyFingerprint, digest
from rlverdict.store.inputs.declared import declared_digests
from rlverdict.store.revisions import changes_to_built_ins
from rlverdict.store.user_code import forget_replaced_modules


@dataclass(frozen=True)
class Identity:
    """It is known before any training. What a run then turns out to use is in `inputs/`."""

    key: str
    dotted_names: frozenset[str]
    modules: dict[str, str]
    """The digest of every module behind the names, which a worker must have too."""
    sources: dict[str, str]
    """The digests in the key, by what a message would call them."""
    is_as_in_release_1: bool = True
    """False if it rests on a later revision, a local edit of ours, `depends_on` or overrides."""
    possible_paths: tuple[str, ...] = ()
    """The files that its settings name."""

    @classmethod
    def of(
        cls,
        *settings: Any,
        folders: Sequence[Path] = (),
        overrides: Mapping[str, Any] = {},
        sources_of: Callable[[frozenset[str]], Sources] = Sources,
    ) -> "Identity":
        fingerprint = KeyFingerprint()
        reduced = fingerprint.of(settings)
        in_memory = {k.replace(":", "."): digest(fingerprint.of(v)) for k, v in overrides.items()}
        code = sources_of(frozenset(fingerprint.dotted_names))
        forget_replaced_modules(code)
        others = {
            name: value
            for name, value in code.digests.items()
            if not is_ours(name) and name.partition(".")[0] not in WELL_KNOWN
        }
        ours, declared = changes_to_built_ins(code), declared_digests(fingerprint.declared, folders)
        sources = {f"the code of {name}": value[:32] for name, value in (others | ours).items()}
        paths = (str(folder / text) for text in fingerprint.paths for folder in (Path(), *folders))
        return cls(
            digest(reduced, others, ours, declared, in_memory),
            frozenset(fingerprint.dotted_names),
            code.digests,
            sources | declared | in_memory,
            not (ours or declared or overrides),
            tuple(sorted(filter(_is_file, paths))),
        )

    @cached_property
    def stated_modules(self) -> list[str]:
        named = (name.replace(":", ".").rpartition(".")[0] for name in self.dotted_names)
        return [name for name in {*self.modules, *named} if not is_ours(name)]


def _is_file(name: str) -> bool:
    try:
        return Path(name).is_file()
    except OSError:  # too long
        return False


def registration(env: EnvSpec) -> Any:
    """What an id stands for, which its owner can change without touching the class."""
    entry_point = env.entry_point()
    if env.id is None:
        return entry_point
    spec, (module, _, _) = registered_spec(env.id), env.id.rpartition(":")
    wrappers = [(wrapper.entry_point, wrapper.kwargs) for wrapper in spec.additional_wrappers]
    registrar = module and f"{module}.__name__"
    return entry_point, spec.kwargs, spec.max_episode_steps, wrappers, registrar
