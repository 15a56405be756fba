"""Pick the tables among a source's files."""

from collections.abc import Iterator

from stagework.core.errors import StageworkError
from stagework.sources.files import Source, SourceFile, is_paperwork
from stagework.sources.skips import Skips
from stagework.sources.tables.read import ENDINGS, OTHER_ENDINGS


def table_files(source: Source, skips: Skips) -> Iterator[SourceFile]:
    for file in source.files:
        if len(source.files) > 1 and is_paperwork(file.name):
            skips.left_out(file.name, "it is documentation, not a table")
        elif file.ending in ENDINGS or len(source.files) == 1:
            yield file
        elif file.ending in OTHER_ENDINGS:
            raise StageworkError(
                f"{file.name}: its format is not supported. Save it as CSV, xlsx or Parquet, or "
                "take it out of the data."
            )
        else:
            skips.left_out(file.name, "not a table (CSV, TSV, JSON, JSON Lines, xlsx or Parquet)")
