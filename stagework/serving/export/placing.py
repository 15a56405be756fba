"""Move a finished export into the user's folder, which may hold an earlier one."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from stagework.core.errors import StageworkError, listing
from stagework.core.files import copy_tree, files_under, read_json, write_json
from stagework.core.hashing import file_digest
from stagework.core.log import say
from stagework.serving.export.runtime import DESCRIPTION
from stagework.serving.outputs import backup_path


def check_output(output: Path, model: Path) -> None:
    is_usable = output.is_dir() and (_earlier_export(output) or not any(output.iterdir()))
    if os.path.lexists(output) and not is_usable:
        raise StageworkError(f"{output} exists, and is no earlier export. Choose a new folder.")
    if output.resolve().is_relative_to(model.resolve()):
        raise StageworkError(f"{output} is inside the model's folder. Choose one beside it.")


def put_in_place(export: Path, output: Path, scratch: Path) -> None:
    """Replace an earlier export's files, backing up any that the user edited. Other files stay."""
    digests = {
        path.relative_to(export).as_posix(): file_digest(path)
        for path in sorted(files_under(export))
        if path != export / DESCRIPTION
    }
    write_json(export / DESCRIPTION, read_json(export / DESCRIPTION) | {"files_sha256": digests})
    if not output.exists():
        export.rename(output)
        return
    earlier = _earlier_export(output).get("files_sha256", {})
    names = {Path(name).parts[0] for name in (*earlier, *digests, DESCRIPTION)}
    replaced = [path for path in sorted(output.iterdir()) if path.name in names]
    edited = [
        name
        for path in (file for entry in replaced for file in files_under(entry))
        if "__pycache__" not in path.parts and path != output / DESCRIPTION
        if earlier.get(name := path.relative_to(output).as_posix()) != file_digest(path)
    ]
    if edited:
        for name in edited:
            (copy := scratch / "edited" / name).parent.mkdir(parents=True, exist_ok=True)
            copy_tree(output / name, copy)
        kept = (scratch / "edited").rename(backup_path(output / "replaced"))
        say(f"You may have edited these, so {kept} has copies: {listing(edited, 5)}")
    for path in replaced:
        path.rename(scratch / f"earlier-{path.name}")
    for path in list(export.iterdir()):
        path.rename(output / path.name)


def _earlier_export(folder: Path) -> dict[str, Any]:
    """Read the description of the export in the folder. It is empty if there is none."""
    with suppress(OSError, StageworkError):
        described = read_json(folder / DESCRIPTION)
        if isinstance(described, dict) and {"format_version", "task", "plan"} <= described.keys():
            return described
    return {}
