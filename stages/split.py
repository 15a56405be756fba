"""Assign train, validation and test by group, or keep the given split."""

import numpy as np

from stagework.config.split import SPLITS, parse_split_settings
from stagework.core import paths
from stagework.core.errors import StageworkError
from stagework.core.files import write_csv
from stagework.core.log import say
from stagework.core.notes import Notes
from stagework.project.stage_inputs import StageInputs
from stagework.splitting.assign import assign, find_leaks, split_sizes
from stagework.store.columns import Table
from stagework.store.hdf5 import read_table, write_table
from stagework.store.splits import DROPPED


def run(inputs: StageInputs) -> None:
    settings = parse_split_settings(inputs.params)
    examples = read_table(paths.EXAMPLES)
    names = [*SPLITS, *settings.split.extra]
    notes = Notes()
    splits = assign(examples, settings.split, settings.fold, notes)
    notes.report(paths.SPLIT_NOTES)

    leaks = find_leaks(examples, splits)
    ids = examples["id"]
    leak_rows = (
        (kind, ids[row], names[splits[row]], ids[twin], names[splits[twin]])
        for kind, pairs in leaks.items()
        for row, twin in zip(*pairs, strict=True)
    )
    write_csv(paths.LEAKS, ["same", "id", "split", "other_id", "other_split"], leak_rows)
    if any(len(rows) for rows, _ in leaks.values()):
        counts = " and ".join(f"{len(rows):,} the same {kind}" for kind, (rows, _) in leaks.items())
        summary = f"across splits, examples have {counts}; {paths.LEAKS} lists them."
        if settings.split.leaks == "fail":
            raise StageworkError(f"{summary} Remove them, or set split.leaks to drop.")
        dropped = np.unique(np.concatenate([rows for rows, _ in leaks.values()]))
        splits[dropped] = DROPPED
        say(f"Left out {len(dropped):,} examples, so that none is trained on and tested: {summary}")
        say(f"That leaves {split_sizes(splits, settings.split)}.")

    for code, name in enumerate(names):
        if not (splits == code).any():
            fix = "Check the split settings."
            if (splits == DROPPED).any():
                fix = (
                    f"Its examples share their content or their group with a held-out split, as "
                    f"{paths.LEAKS} shows. Set split.by_name to false, or ingest.group to none."
                )
            raise StageworkError(f"no example is left for the {name} split. {fix}")
    write_table(paths.ASSIGNMENT, Table({"split": splits}, {"names": names}))
