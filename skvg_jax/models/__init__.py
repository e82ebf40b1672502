"""The methods. `config.method` names a module here.

A network's module has `build(config, rngs)` and `pretrained(config, wanted)`. Any other method's
has `load(config)`.
"""

import importlib.util
from types import ModuleType

from data_pipelines.errors import UserError, blamed_on


def method_module(name: str) -> ModuleType:
    """A dotted name is imported as it stands, so a method may live outside this package."""
    path = name if "." in name else f"{__name__}.{name}"
    if "." not in name and not (name and importlib.util.find_spec(path)):
        raise UserError(f"There is no method {name!r}. Try kevili, levilm, cast or vlm.")
    with blamed_on(f"The method {name} cannot be imported (is its package on PYTHONPATH?)"):
        return importlib.import_module(path)
