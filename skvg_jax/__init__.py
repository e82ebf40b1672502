"""Scene-knowledge visual grounding in JAX and Flax."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from skvg_jax.inference.grounder import Grounder

__all__ = ["Grounder"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `--help` and scoring do not wait for JAX.
    if name == "Grounder":
        from skvg_jax.inference.grounder import Grounder  # noqa: PLC0415

        return Grounder
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
