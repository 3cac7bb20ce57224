"""The files under docs/ that are made from the models: `python -m docs.generate` writes them."""

from pathlib import Path

from docs.generate.reference import reference_page
from docs.generate.schema import schema_text

DOCS = Path(__file__).parents[1]


def generated_files() -> dict[Path, str]:
    return {DOCS / "reference.md": reference_page(), DOCS / "experiment.schema.json": schema_text()}
