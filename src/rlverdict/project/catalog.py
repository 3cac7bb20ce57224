"""The catalog of a run, for which a stale output counts as missing."""

from typing import TYPE_CHECKING, Any

from kedro.io import DataCatalog

if TYPE_CHECKING:
    from rlverdict.project.stamps import Stamps


class StampedCatalog(DataCatalog):
    """This works for every type of dataset. The hooks supply `stamps` as the run begins."""

    stamps: "Stamps | None" = None

    def save(self, ds_name: str, data: Any) -> None:
        if self.stamps is None:
            return super().save(ds_name, data)
        with self.stamps.saving(ds_name):
            return super().save(ds_name, data)

    def exists(self, ds_name: str) -> bool:
        is_there = super().exists(ds_name)
        return is_there and (self.stamps is None or self.stamps.is_complete(ds_name))
