"""Parameters by name: creating, sharing, saving and loading them."""

from __future__ import annotations

from collections.abc import ItemsView, Iterator, KeysView, Mapping, ValuesView
from typing import Any

import numpy as np

from remx import initializer
from remx import ndarray as nd
from remx.context import Context
from remx.core import as_dtype
from remx.errors import FormatError, UsageError
from remx.formats.files import FilePath
from remx.gluon.parameter.values import Constant, Devices, Parameter
from remx.gluon.utils import _brief_print_list


class ParameterDict:
    """Parameters in order of creation. Names start with `prefix`; those found in `shared` are reused."""

    def __init__(self, prefix: str = "", shared: ParameterDict | None = None) -> None:
        self._prefix, self._shared = prefix, shared
        self._params: dict[str, Parameter] = {}

    def __repr__(self) -> str:
        lines = "".join(f"  {parameter}\n" for parameter in self.values())
        return f"{self._prefix} (\n{lines})".lstrip()

    def __getitem__(self, name: str) -> Parameter:
        return self._params[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._params)

    def __contains__(self, name: object) -> bool:
        return name in self._params

    def items(self) -> ItemsView[str, Parameter]:
        return self._params.items()

    def keys(self) -> KeysView[str]:
        return self._params.keys()

    def values(self) -> ValuesView[Parameter]:
        return self._params.values()

    @property
    def prefix(self) -> str:
        """What `get` puts before a name."""
        return self._prefix

    def _find(self, name: str) -> Parameter | None:
        if name not in self._params and self._shared is not None and name in self._shared._params:
            self._params[name] = self._shared._params[name]
        return self._params.get(name)

    def get(self, name: str, **kwargs: Any) -> Parameter:
        """Return the parameter `prefix + name`. A new one is made from `kwargs`; an old one must agree with them."""
        name = self._prefix + name
        if (parameter := self._find(name)) is None:
            self.update({name: Parameter(name, **kwargs)})
            return self._params[name]
        for key, wanted in kwargs.items():
            present = getattr(parameter, key, None)
            if wanted is not None and (key == "shape" or present is None):
                setattr(parameter, key, wanted)
            elif wanted is not None and (
                as_dtype(present) != as_dtype(wanted) if key == "dtype" else present != wanted
            ):
                raise UsageError(f"cannot share {name}: its {key} is {present!r}, but {wanted!r} is asked for")
        return parameter

    def get_constant(self, name: str, value: Any = None) -> Parameter:
        """Return the constant `prefix + name`, which is made from `value` if it is new."""
        name = self._prefix + name
        if (constant := self._find(name)) is None:
            if value is None:
                raise KeyError(f"there is no constant {name}, and no value to make it from")
            self.update({name: Constant(name, value)})
        elif value is not None:
            wanted = Constant(name, value).value.asnumpy()
            if not isinstance(constant, Constant) or not np.array_equal(constant.value.asnumpy(), wanted):
                raise UsageError(f"cannot share {name}: it exists already, and is not a constant of that value")
        return self._params[name]

    def update(self, other: ParameterDict | Mapping[str, Parameter]) -> None:
        """Add the parameters of `other`."""
        for name, parameter in other.items():
            if self._params.setdefault(name, parameter) is not parameter:
                raise UsageError(f"two different parameters are named {name}; give their blocks different prefixes")
            parameter._listed = True

    def initialize(
        self, init: Any = None, ctx: Devices = None, verbose: bool = False, force_reinit: bool = False
    ) -> None:
        """Initialize every parameter. `init` serves those that have no initializer of their own."""
        if verbose:
            init = initializer.create(init or "uniform").set_verbosity(verbose=True)
        for parameter in self.values():
            parameter.initialize(None, ctx, init, force_reinit=force_reinit)

    def zero_grad(self) -> None:
        """Set every gradient to zero."""
        for parameter in self.values():
            parameter.zero_grad()

    def reset_ctx(self, ctx: Devices) -> None:
        """Move every parameter to other devices."""
        for parameter in self.values():
            parameter.reset_ctx(ctx)

    def list_ctx(self) -> list[Context]:
        """Return the devices that any parameter is on."""
        return list(dict.fromkeys(device for parameter in self.values() for device in parameter.list_ctx()))

    def setattr(self, name: str, value: Any) -> None:
        """Set an attribute, such as `grad_req` or `lr_mult`, of every parameter."""
        for parameter in self.values():
            setattr(parameter, name, value)

    def save(self, filename: FilePath, strip_prefix: str = "") -> None:
        """Save the values under their names, less `strip_prefix`."""
        self._check_prefix(strip_prefix)
        save_values(filename, {name.removeprefix(strip_prefix): each for name, each in self.items()})

    def load(
        self,
        filename: FilePath,
        ctx: Devices = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        restore_prefix: str = "",
        cast_dtype: bool = False,
        dtype_source: str = "current",
    ) -> None:
        """Load what `save`, `HybridBlock.export` or a checkpoint wrote, putting `restore_prefix` before each name."""
        values = read_values(filename)
        self.load_dict(values, ctx, allow_missing, ignore_extra, restore_prefix, filename, cast_dtype, dtype_source)

    def load_dict(
        self,
        param_dict: Mapping[str, Any],
        ctx: Devices = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        restore_prefix: str = "",
        filename: FilePath | None = None,
        cast_dtype: bool = False,
        dtype_source: str = "current",
    ) -> None:
        """Do as `load` does, with arrays by name."""
        self._check_prefix(restore_prefix)
        values = {restore_prefix + without_role(name): value for name, value in param_dict.items()}
        source = filename or "the dictionary"
        assign_values(self._params, values, source, allow_missing, ignore_extra, ctx, cast_dtype, dtype_source)

    def _check_prefix(self, prefix: str) -> None:
        if others := [name for name in self if not name.startswith(prefix)]:
            raise UsageError(
                f"{others[0]} does not start with {prefix!r}: its block was made outside name_scope(), or is shared"
            )


def without_role(name: str) -> str:
    """Drop the mark that checkpoints put before the name of an argument or an auxiliary state."""
    return name[4:] if name.startswith(("arg:", "aux:")) else name


def save_values(filename: FilePath, parameters: Mapping[str, Parameter]) -> None:
    """Write the values of `parameters` under these names."""
    nd.save(filename, {name: parameter._to_save() for name, parameter in parameters.items()})


def read_values(filename: FilePath) -> dict[str, Any]:
    """Return the named arrays of a file."""
    values = nd.load(filename)
    if values and not isinstance(values, dict):
        raise FormatError(f"{filename} holds a list of arrays without names, so it is not a file of parameters")
    return dict(values)


def assign_values(
    parameters: Mapping[str, Parameter],
    values: Mapping[str, Any],
    source: object,
    allow_missing: bool,
    ignore_extra: bool,
    *how: Any,
) -> None:
    """Load `values` into the `parameters` of the same names. All is checked first, so a refusal changes nothing."""
    found = {parameters[name]: value for name, value in values.items() if name in parameters}
    if not allow_missing and (missing := [name for name, each in parameters.items() if each not in found]):
        raise UsageError(
            f"{source} lacks {_brief_print_list(missing)}; it has {_brief_print_list(values)}."
            " Pass allow_missing=True to load the rest"
        )
    if not ignore_extra and (extra := [name for name in values if name not in parameters]):
        raise UsageError(
            f"{source} has {_brief_print_list(extra)}, which the network lacks; that has"
            f" {_brief_print_list(parameters)}. Pass ignore_extra=True to load the rest"
        )
    for parameter, value in found.items():
        parameter._check_loadable(value, *how)
    for parameter, value in found.items():
        parameter._load_init(value, *how)
