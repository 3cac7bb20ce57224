"""Statistics on a plain data frame of scores: intervals, verdicts, curves and power."""

from typing import TYPE_CHECKING

from rlverdict.common.lazy import lazy_exports
from rlverdict.stats.settings import StatisticsSettings

if TYPE_CHECKING:
    from rlverdict.stats.analysis import Analysis, analyse
    from rlverdict.stats.curves import sample_efficiency
    from rlverdict.stats.power import runs_needed

__all__ = ["Analysis", "StatisticsSettings", "analyse", "runs_needed", "sample_efficiency"]

__getattr__ = lazy_exports(
    __name__,
    {
        "Analysis": "rlverdict.stats.analysis",
        "analyse": "rlverdict.stats.analysis",
        "runs_needed": "rlverdict.stats.power",
        "sample_efficiency": "rlverdict.stats.curves",
    },
)
