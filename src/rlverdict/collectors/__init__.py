"""Watching a run while it trains: collectors write its metrics, callbacks may act on them."""

from rlverdict.agents.history import StepRecord
from rlverdict.collectors.base import Collector, EpisodeRecord
from rlverdict.collectors.callbacks import Callback, CallbackRecord

__all__ = ["Callback", "CallbackRecord", "Collector", "EpisodeRecord", "StepRecord"]
