import subprocess
import sys

from stagework.cli.main import build_parser
from tests.projects import REPOSITORY


def test_help_is_complete_and_imports_nothing_heavy():
    (commands,) = (action.choices for action in build_parser()._actions if action.dest == "command")
    assert all(action.help for parser in commands.values() for action in parser._actions)
    script = f"""
import contextlib, sys
from stagework.cli.main import main
for arguments in [["--version"], *([name, "--help"] for name in {list(commands)})]:
    with contextlib.suppress(SystemExit):
        main(arguments)
assert not {{"torch", "numpy", "dvc", "pydantic"}} & set(sys.modules)
"""
    assert subprocess.check_output(
        [sys.executable, "-c", script], cwd=REPOSITORY, text=True
    ).startswith("stagework 0.")
