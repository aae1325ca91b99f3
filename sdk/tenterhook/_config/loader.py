"""Finds the user's Hooks object, and turns any mistake on the way into a file, a line and a cause."""

import importlib
import importlib.machinery
import importlib.util
import inspect
import sys
import sysconfig
import traceback
from pathlib import Path
from types import ModuleType

from tenterhook._registry.hook_set import HookSet
from tenterhook._registry.hooks import Hooks, hook_set_of
from tenterhook.errors import ConfigError

_LIBRARY_PATHS = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_OUR_PACKAGES = ("tenterhook", "tenterhook_workers", "tenterhook_service")


def names_a_file(spec: str) -> bool:
    target = _split(spec)[0]
    return target.lower().endswith(".py") or "/" in target


def load_hooks(spec: str) -> tuple[HookSet, str]:
    """With the source of their module, if it has any."""
    target, name = _split(spec)
    is_file = names_a_file(spec)
    if is_file and not Path(target).is_file():
        raise ConfigError(f"{target}: no such file")
    try:
        module = _import_file(Path(target)) if is_file else _import_module(target)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{target}.".startswith(f"{error.name}."):
            raise ConfigError(f"{target}: no such module; for a file, give its name with .py") from None
        raise as_config_error(error, target) from None

    found = getattr(module, name, None)
    if isinstance(found, Hooks):
        _refuse_operation_guards(hook_set := hook_set_of(found))
        return hook_set, _source_of(module)
    others = [each for each, value in vars(module).items() if isinstance(value, Hooks)]
    advice = f"use --hooks {target}:{others[0]}" if others else f"write `{name} = Hooks()` in it"
    problem = f"has no {name!r}" if found is None else f"has {name!r} as a {type(found).__name__}, not a Hooks"
    raise ConfigError(f"{module.__file__ or target}: it {problem}; {advice}")


def as_config_error(error: BaseException, fallback_place: str) -> ConfigError:
    """Placed at the deepest line of the user's own code."""
    if isinstance(error, SyntaxError) and error.filename and Path(error.filename).exists():
        return ConfigError(f"{error.filename}:{error.lineno}: {type(error).__name__}: {error.msg}")
    places = [
        f"{frame.f_code.co_filename}:{line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not frame.f_code.co_filename.startswith("<")
        and frame.f_globals.get("__name__", "").partition(".")[0] not in _OUR_PACKAGES
    ]
    # Hooks that are themselves installed have only library paths.
    own = [place for place in places if not place.startswith(_LIBRARY_PATHS)]
    installed = [place for place in places if "-packages" in place]
    place = own[-1] if own else installed[0] if installed else fallback_place
    cause = str(error) if isinstance(error, ConfigError) else f"{type(error).__name__}: {error}"
    return ConfigError(f"{place}: {cause}")


def _source_of(module: ModuleType) -> str:
    try:
        return inspect.getsource(module)
    except (OSError, TypeError):
        return ""


def _refuse_operation_guards(hook_set: HookSet) -> None:
    for hook in hook_set.operation_hooks:
        if hook.is_guard:
            raise ConfigError(
                f"{hook.place}: {hook.name!r} guards Operation.{hook.operation.name}, which happens inside an agent, "
                "so a service could never enforce it; make it a hook on a point, or give it to AgentLoop(hooks=...)"
            )


def _split(spec: str) -> tuple[str, str]:
    target, colon, name = spec.rpartition(":")
    return (target, name) if colon and name.isidentifier() else (spec, "hooks")


def _import_module(name: str) -> ModuleType:
    sys.path.append(str(Path.cwd()))
    return importlib.import_module(name)


def _import_file(path: Path) -> ModuleType:
    path = path.absolute()
    # Last, so that it can import its neighbours but none of them hides a library.
    sys.path.append(str(path.parent))
    # Under its own name if that is free, so that a neighbour which imports it adds to the same Hooks.
    found = importlib.util.find_spec(path.stem) if path.stem.isidentifier() else None
    if found and found.origin and Path(found.origin).resolve() == path.resolve():
        return importlib.import_module(path.stem)
    loader = importlib.machinery.SourceFileLoader("__hooks__", str(path))
    spec = importlib.util.spec_from_file_location(loader.name, path, loader=loader)
    assert spec
    module = sys.modules[loader.name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module
