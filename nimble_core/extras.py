"""Optional dependencies."""

from importlib.util import find_spec

from nimble_core.errors import ModelError


def require(module: str, what: str, extra: str) -> None:
    if not find_spec(module):
        raise ModelError(f"{what} needs {module.replace('_', '-')}. Install Nimble with its '{extra}' extra.")
