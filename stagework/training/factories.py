"""Find and call what `train.optimiser` or `train.schedule` names: a torch class, or an addition."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from types import ModuleType
from typing import Any, TypeVar

from stagework.config import registry
from stagework.config.custom_settings import supplied
from stagework.config.settings import Settings
from stagework.core import paths
from stagework.core.errors import StageworkError, choices, mistake_in_custom_code

Built = TypeVar("Built")
_FUNCTIONS = {"optimiser": "optimiser", "schedule": "scheduler"}  # in an addition, by the key


def subclasses_in(module: ModuleType, base: type) -> dict[str, Any]:
    """List the module's public subclasses of `base`, by their names in lower case."""
    return {
        name.lower(): kind
        for name, kind in inspect.getmembers(module, inspect.isclass)
        if issubclass(kind, base) and kind is not base and not name.startswith("_")
    }


def find_factory(
    key: str,
    name: str,
    settings: Settings[Any],
    classes: Mapping[str, Any],
    built_in: Iterable[str] = (),
) -> Callable[..., Any]:
    """Return the function of the addition of this name, or else the class."""
    function, path = _FUNCTIONS[key], registry.custom("additions").get(name)
    if path and (name.lower() not in classes or hasattr(registry.run_file(path), function)):
        own_settings = vars(settings.sections.custom).get(name)
        return supplied(registry.defined_in(path, function), settings=own_settings)
    if name.lower() not in classes:
        own = (
            stem
            for stem, file in registry.custom("additions").items()
            if f"def {function}(".encode() in file.read_bytes()
        )
        of_torch = (kind.__name__.lower() for kind in classes.values())
        known = dict.fromkeys([*own, *built_in, *of_torch])
        raise StageworkError(
            f"train.{key}: torch has no {function} '{name}', and there is no "
            f"{paths.CUSTOM}/additions/{name}.py. {choices(name, known)}"
        )
    return classes[name.lower()]


def build_with(
    key: str,
    name: str,
    factory: Callable[..., Any],
    kind: type[Built],
    arguments: Mapping[str, Any],
    *first: Any,
) -> Built:
    """Call the factory with the user's `arguments`, and name any that it refuses."""
    known = list(inspect.signature(factory).parameters.values())[len(first) :]
    if all(parameter.kind != parameter.VAR_KEYWORD for parameter in known):
        names = [parameter.name for parameter in known]
        for wrong in sorted(arguments.keys() - set(names)):
            raise StageworkError(f"train.{key}: {name} takes no {wrong}. {choices(wrong, names)}")
    try:
        built = factory(*first, **arguments)
    except (ArithmeticError, RuntimeError, TypeError, ValueError) as error:
        cause = mistake_in_custom_code(error) or f"train.{key}: {name} cannot be built: {error}."
        raise StageworkError(cause) from error
    if not isinstance(built, kind):
        raise StageworkError(
            f"train.{key}: {name}.py must return a torch {kind.__name__}, "
            f"not {type(built).__name__}."
        )
    return built
