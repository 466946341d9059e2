"""Finds densities by name. A broken plugin is reported by name and stops no other.

Code is loaded only from installed entry points and from the files in STREAMDET_PLUGINS. A name belongs to
the first of these to offer it: streamdet itself, the entry point of that name, the plugin files, the other
entry points. A search stops there, so it imports no more than it must.
"""

import hashlib
import os
import re
import shlex
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property, partial
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import pluggy

from streamdet.densities import contract
from streamdet.densities.contract import API_VERSION, Density
from streamdet.errors import PluginError

FILES_VARIABLE = "STREAMDET_PLUGINS"


class Entry(NamedTuple):
    """`package` is a distribution's name, a plugin file's absolute path, or "" for an unregistered object."""

    name: str
    density: Density
    package: str
    version: str

    @property
    def needs_targets(self) -> bool:
        return bool(getattr(self.density, "needs_targets", True))


class Failure(NamedTuple):
    plugin: str
    package: str
    reason: str


class PluginFile(NamedTuple):
    path: str
    source: bytes


def find(density: str | Density, package: str = "") -> Entry:
    """The entry for a name or an object. `package` says where a saved calibration's density came from."""
    if not isinstance(density, str):
        return _entry_of(density)
    for plugin in _in_order(density):
        if density in plugin.loaded.entries:
            return plugin.loaded.entries[density]
    raise PluginError(_missing(density, package))


def installed() -> tuple[list[Entry], list[Failure]]:
    """Every density that loads, and what is wrong with the rest."""
    entries, failures = [], []
    for plugin in _in_order(""):
        failures += [Failure(plugin.name, plugin.package, reason) for reason in plugin.loaded.faults]
        for name, entry in plugin.loaded.entries.items():
            owner = find(name)
            if owner is entry:
                entries.append(entry)
            else:
                reason = f'the name "{name}" is taken by {owner.package}; choose another'
                failures.append(Failure(plugin.name, plugin.package, reason))
    return entries, failures


def plugin_files() -> tuple[PluginFile, ...]:
    """The working plugin files, as another process needs them to `adopt` them."""
    return tuple(plugin.file for plugin in _files() if plugin.file and plugin.loaded.entries)


def adopt(files: tuple[PluginFile, ...]) -> tuple[PluginFile, ...]:
    """In a worker, load the caller's plugin files, which need not exist on this machine."""
    _adopted[:] = [_from_source(file) for file in files]
    return plugin_files()


class _Loaded(NamedTuple):
    entries: dict[str, Entry]
    faults: list[str]


@dataclass(eq=False)
class _Plugin:
    name: str
    package: str
    version: str
    load: Callable[[], object]
    file: PluginFile | None = None

    @cached_property
    def loaded(self) -> _Loaded:
        loaded = _Loaded({}, [])
        try:
            for name, density in _offered(self.load(), self.name).items():
                if fault := _name_fault(name) or _contract_fault(density):
                    loaded.faults.append(f'density "{name}": {fault}')
                else:
                    loaded.entries[name] = Entry(name, density, self.package, self.version)
        except PluginError as error:
            loaded.faults.append(str(error))
        except (Exception, SystemExit) as error:
            loaded.faults.append(f"{type(error).__name__}: {error}")
        return loaded


_adopted: list[_Plugin] = []


def _in_order(name: str) -> Iterator[_Plugin]:
    first = [p for p in _packages() if p.package == "streamdet" or p.name == name]
    yield from first
    yield from _files()
    yield from (p for p in _packages() if p not in first)


@cache
def _packages() -> list[_Plugin]:
    # Not pluggy's own loader: it stops at the first broken entry point and skips a duplicate in silence.
    points = entry_points(group="streamdet")
    found = [_Plugin(p.name, p.dist.name, p.dist.version, p.load) for p in points if p.dist]
    return sorted(found, key=lambda p: (p.package != "streamdet", p.package, p.name))


def _files() -> list[_Plugin]:
    paths = [Path(path).resolve() for path in os.environ.get(FILES_VARIABLE, "").split(os.pathsep) if path]
    return list(dict.fromkeys([*_adopted, *map(_from_path, paths)]))


@cache
def _from_path(path: Path) -> _Plugin:
    try:
        return _from_source(PluginFile(str(path), path.read_bytes()))
    except OSError:
        return _Plugin(path.name, str(path), "", path.read_bytes)  # Loading it reports why it is unreadable.


@cache
def _from_source(file: PluginFile) -> _Plugin:
    return _Plugin(Path(file.path).name, file.path, "", partial(_execute, file), file)


def _execute(file: PluginFile) -> ModuleType:
    # The name is the same in every process, so the file's classes can be sent to workers.
    digest = hashlib.sha256(os.fsencode(file.path) + file.source).hexdigest()[:16]
    module = ModuleType(f"streamdet_plugin_{digest}")
    module.__file__ = file.path
    sys.modules[module.__name__] = module
    exec(compile(file.source, file.path, "exec"), vars(module))
    return module


def _offered(module: object, name: str) -> Mapping[str, Density]:
    manager = pluggy.PluginManager("streamdet")  # One each, so a half-registered plugin harms no other.
    manager.add_hookspecs(contract)
    manager.register(module, name)
    try:
        manager.check_pending()  # Until this, a misspelt hook registers in silence.
    except pluggy.PluginValidationError as error:
        raise PluginError(f"{str(error).partition(' in plugin')[0]}; name it streamdet_densities") from None
    match manager.hook.streamdet_densities():
        case [Mapping() as densities] if densities:
            return densities
    raise PluginError(
        "it needs a function streamdet_densities(), marked @streamdet.hookimpl, that returns {name: density}"
    )


def _name_fault(name: object) -> str:
    valid = isinstance(name, str) and re.fullmatch(r"\w[\w.-]*", name)
    return "" if valid else "a name is made of letters, digits, dots, hyphens and underscores"


def _contract_fault(density: object) -> str:
    lacking = [member for member in ("api_version", "fit", "from_arrays") if not hasattr(density, member)]
    if lacking:
        hint = "; wrap it in streamdet.per_class()" if hasattr(density, "log_density") else ""
        return f"it has no {' or '.join(lacking)}{hint}"
    if (version := getattr(density, "api_version", None)) != API_VERSION:
        return f"its api_version is {version!r} and this streamdet's is {API_VERSION}; upgrade the older one"
    return ""


def _entry_of(density: Density) -> Entry:
    name = getattr(density, "__name__", type(density).__name__)
    if fault := _contract_fault(density):
        raise PluginError(f"The {name} given is not a density: {fault}.")
    for entry in installed()[0]:
        if entry.density is density or (type(entry.density) is type(density) and entry.density == density):
            return entry
    return Entry(name, density, "", "")


def _missing(name: str, package: str) -> str:
    entries, failures = installed()
    sentences, quoted = [f'The density "{name}" is not installed.'], shlex.quote(package)
    if Path(package).is_absolute():
        sentences.append(f"It came from a plugin file: pass --plugin {quoted}, or set {FILES_VARIABLE}.")
    elif package:
        sentences.append(f"Install the package that it came from: pip install {quoted}.")
    sentences.append(f"Installed: {', '.join(entry.name for entry in entries) or 'none'}.")
    sentences += [f"The plugin {f.plugin} ({f.package}) failed to load: {f.reason}." for f in failures]
    return " ".join(sentences)
