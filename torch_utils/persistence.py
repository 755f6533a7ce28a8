"""Objects that pickle as self-describing records, the format of StyleGAN snapshots.

A record holds a class name, the instance's state, and the source code that defines the class. The reference executes
that code when it reads a record. Here, a record is rebuilt with a class that this process has already defined, or is
refused. Unknown source code is executed only if the user trusts the file (`dnnlib.trust`).
"""

import copy
import functools
import importlib
import inspect
import sys
import types
import uuid
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self, SupportsIndex

import numpy as np

from dnnlib import EasyDict, trust
from dnnlib.errors import InputError


class _Rebuilder(NamedTuple):
    rebuild: Callable[[str, dict[str, Any]], Any]  # From a record's class name and state.
    is_known: Callable[[str], bool]  # Whether a source text is that of classes which `rebuild` knows.


_VERSION = 6
# The module that registers the default rebuilder. It is imported on demand, because a plain `pickle.load` imports only
# this module.
_DEFAULT_PROVIDER = "stylegan.formats.records"
_rebuilders: list[_Rebuilder] = []
_decorated: dict[tuple[str, str], type["Persistent"]] = {}
_import_hooks: list[Callable[[EasyDict], EasyDict]] = []


class Persistent:
    """Remembers its constructor's arguments. A subclass declared with `source=` pickles as a record with that text."""

    _source: ClassVar[str | None] = None
    _init_args: tuple[Any, ...]
    _init_kwargs: dict[str, Any]

    def __init_subclass__(cls, source: str | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._source = source  # Not inherited: the parent's record would lose the subclass's behaviour.

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        vars(self).update(_init_args=copy.deepcopy(args), _init_kwargs=copy.deepcopy(kwargs))
        return self

    @property
    def init_args(self) -> tuple[Any, ...]:
        return copy.deepcopy(self._init_args)

    @property
    def init_kwargs(self) -> EasyDict:
        """With `init_args`, what `type(self)` takes to build the same architecture."""
        return EasyDict(copy.deepcopy(self._init_kwargs))

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        if self._source is None:
            return super().__reduce_ex__(protocol)
        name, state = type(self).__name__, self.__getstate__()
        if (self._source, name) not in _decorated:
            state = without_numpy(state)
        record = {"type": "class", "version": _VERSION, "module_src": self._source, "class_name": name, "state": state}
        return _reconstruct_persistent_obj, (record,)

    def __copy__(self) -> Self:
        return _restore(type(self).__new__(type(self)), self.__getstate__())

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = type(self).__new__(type(self))
        return _restore(twin, copy.deepcopy(self.__getstate__(), memo))


def persistent_class(orig_class: type) -> Any:
    """Class decorator: instances pickle as records that carry the source of the class's module.

    To read such a pickle, import that module first.
    """
    if vars(orig_class).get("_source") is not None:
        return orig_class
    module = sys.modules[orig_class.__module__]
    source = getattr(module, "__embedded_source__", None) or inspect.getsource(module)
    bases = (orig_class,) if issubclass(orig_class, Persistent) else (Persistent, orig_class)
    namespace = {name: getattr(orig_class, name) for name in ("__module__", "__qualname__", "__doc__")}
    _decorated[source, orig_class.__name__] = decorated = type(orig_class.__name__, bases, namespace, source=source)
    return decorated


def is_persistent(obj: object) -> bool:
    """Whether `obj`, a class or an instance, records its constructor's arguments."""
    return issubclass(obj if isinstance(obj, type) else type(obj), Persistent)


def import_hook(hook: Callable[[EasyDict], EasyDict]) -> Callable[[EasyDict], EasyDict]:
    """Register `hook(record)`, which can modify or replace every record that is read from now on."""
    _import_hooks.append(hook)
    return hook


def without_numpy(value: Any) -> Any:
    """`value` with NumPy's scalars and arrays as numbers and lists. NumPy 1 cannot read the pickles of NumPy 2."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if type(value) in (dict, EasyDict):
        return type(value)({key: without_numpy(item) for key, item in value.items()})
    return type(value)(map(without_numpy, value)) if type(value) in (list, tuple) else value


def _register_rebuilder(rebuild: Callable[[str, dict[str, Any]], Any], is_known: Callable[[str], bool]) -> None:
    """Records of classes that were not decorated in this process go to `rebuild`."""
    _rebuilders.append(_Rebuilder(rebuild, is_known))


def _reconstruct_persistent_obj(meta: dict[str, Any]) -> Any:
    """Pickles name this function, so it can neither move nor be renamed."""
    if not _rebuilders:
        _find_rebuilder()
    rebuild, is_known = _rebuilders[-1]
    if meta.get("type") != "class" or meta.get("version") != _VERSION:
        raise InputError(f"The network is stored in record version {meta.get('version')}; only {_VERSION} is known.")
    record = EasyDict(meta, state=EasyDict(meta["state"]))
    for hook in _import_hooks:
        record = hook(record)
    cls = _decorated.get((record.module_src, record.class_name))
    if cls is None and trust.is_trusted() and not is_known(record.module_src):
        found = getattr(_run(record.module_src), record.class_name, None)
        cls = found and persistent_class(found)
    if cls:
        return _restore(cls.__new__(cls), dict(record.state))
    return rebuild(record.class_name, dict(record.state))


def _find_rebuilder() -> None:
    """Import the default rebuilder. If `torch_utils` was copied without `stylegan`, register one that refuses."""

    def refuse(class_name: str, state: dict[str, Any]) -> Any:
        raise InputError(
            f"Without the package stylegan, {class_name} can only come from the code in the file. Install "
            f"stylegan-evergreen or, if you trust whoever made the file, set {trust.VARIABLE}=1."
        )

    try:
        importlib.import_module(_DEFAULT_PROVIDER)
    except ModuleNotFoundError as error:
        if not _DEFAULT_PROVIDER.startswith(f"{error.name}."):
            raise
        _register_rebuilder(refuse, lambda source: False)


@functools.cache
def _run(source: str) -> types.ModuleType:
    module = types.ModuleType(f"_embedded_{uuid.uuid4().hex}")
    vars(module)["__embedded_source__"] = source
    sys.modules[module.__name__] = module
    exec(source, vars(module))
    return module


def _restore(blank: Any, state: Any) -> Any:
    getattr(blank, "__setstate__", vars(blank).update)(state)
    return blank
