"""List a blend's candidates side by side, and pass on which columns matter."""

import shutil
from collections.abc import Mapping

from stagework.core import paths
from stagework.core.files import write_csv
from stagework.core.log import figure
from stagework.evaluation.intervals import intervals, written_interval
from stagework.evaluation.measures import Measure
from stagework.evaluation.stored_results import StoredResults
from stagework.store.columns import Table


def write_candidates(
    candidates: Mapping[str, Table], record: StoredResults, measures: Mapping[str, Measure]
) -> dict[str, float]:
    """Write the tables, and return each candidate's headline measure on the test split."""
    if not candidates:
        return {}
    (headline, measure), *_ = measures.items()
    values, rows = {}, []
    for name, results in candidates.items():
        value = values[f"candidate.{name}.{headline}"] = measure.compute(results)
        interval = intervals(results, {headline: measure}, record.units())[headline]
        share = f"{results.meta['share']:.0%}"
        rows.append(
            [name, share, results.meta["held_out"], figure(value), written_interval(interval)]
        )
    header = ["candidate", "share", f"held-out {headline}", f"test {headline}", "95% interval"]
    write_csv(paths.DETAILS / "candidates.csv", header, rows)
    if paths.IMPORTANCE.exists():
        shutil.copyfile(paths.IMPORTANCE, paths.DETAILS / paths.IMPORTANCE.name)
    return values
