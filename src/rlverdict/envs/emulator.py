"""Saving and restoring the Atari emulator.

Its own saved state lacks the screen and the action that may stick, and neither can be set. So the
episode's actions are kept, and a restored emulator plays them again.
"""

from array import array
from typing import Any, NamedTuple

_SETTINGS = {
    "Float": ("repeat_action_probability",),
    "Bool": ("color_averaging", "truncate_on_loss_of_life", "restricted_action_set"),
    "Int": (
        *("max_num_frames", "max_num_frames_per_episode", "frame_skip", "system_random_seed"),
        *("paddle_min", "paddle_max", "reward_min", "reward_max"),
    ),
}


class RecordedEmulator:
    """An `ALEInterface` that remembers its state before the last reset, and the actions since."""

    def __init__(self, ale: Any) -> None:
        self.inner = ale
        self.start: Any = None
        self.moves = array("f")  # action, strength, action, strength, …

    def __getattr__(self, name: str) -> Any:
        if name == "inner" or name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.inner, name)

    def reset_game(self) -> None:
        self.start, self.moves = self.inner.cloneState(include_rng=True), array("f")
        self.inner.reset_game()

    def act(self, action: Any, paddle_strength: float = 1.0) -> int:
        self.moves.extend((getattr(action, "value", action), paddle_strength))
        return self.inner.act(action, paddle_strength)


class SavedEmulator(NamedTuple):
    settings: dict[tuple[str, str], Any]
    state: Any
    start: Any
    moves: bytes

    @classmethod
    def of(cls, ale: Any) -> "SavedEmulator":
        start, moves = getattr(ale, "start", None), bytes(getattr(ale, "moves", b""))
        return cls(settings_of(ale), ale.cloneState(include_rng=True), start, moves)

    def restored(self, ale: Any) -> RecordedEmulator:
        """`ale` is a new emulator with the same game loaded."""
        ale = ale if isinstance(ale, RecordedEmulator) else RecordedEmulator(ale)
        if changed := self.settings.items() - settings_of(ale).items():
            for (kind, name), value in changed:
                getattr(ale, f"set{kind}")(name, value)
            ale.loadROM(ale.getString("rom_file"))  # when settings take effect
        if self.start is not None:
            ale.restoreState(self.start)
            ale.reset_game()
            moves = array("f", self.moves)
            for action, strength in zip(moves[::2], moves[1::2], strict=True):
                ale.act(int(action), strength)
        ale.restoreState(self.state)
        return ale


def settings_of(ale: Any) -> dict[tuple[str, str], Any]:
    return {
        (kind, name): getattr(ale, f"get{kind}")(name)
        for kind, names in _SETTINGS.items()
        for name in names
    }
