"""The repository's `stages`, under the name that `stagework init` gives to projects."""

from stagework.core.paths import shipped

__path__ = [str(shipped("stages"))]
