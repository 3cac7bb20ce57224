"""Catalog datasets of our own."""

from rlverdict.datasets.earlier_results import EarlierResultsDataset
from rlverdict.datasets.figures import FiguresDataset
from rlverdict.datasets.fitted_agents import FittedAgentsDataset
from rlverdict.datasets.previews import LongJSONDataset, LongParquetDataset
from rlverdict.datasets.structured_array import StructuredArrayDataset
from rlverdict.datasets.videos import VideosDataset

__all__ = [
    "EarlierResultsDataset",
    "FiguresDataset",
    "FittedAgentsDataset",
    "LongJSONDataset",
    "LongParquetDataset",
    "StructuredArrayDataset",
    "VideosDataset",
]
