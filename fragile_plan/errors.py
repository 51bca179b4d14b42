"""The exceptions that the package raises, and the import of optional dependencies."""

import importlib
from types import ModuleType


class FragilePlanError(Exception):
    """Base of every error of this package."""


class InvalidValueError(FragilePlanError, ValueError):
    """An argument, or a value that user code returned, cannot be used."""


class UnknownOptionError(InvalidValueError, TypeError):
    """A keyword argument does not exist. Python would call that a ``TypeError``."""


class InexactEnvironmentError(InvalidValueError):
    """Restoring a state of the environment does not repeat its outcome."""


class FileFormatError(InvalidValueError):
    """A saved file is foreign, damaged or from a newer release."""


class WorkerError(FragilePlanError, RuntimeError):
    """A worker process died or hung, and repeating its work did not help."""


class MissingExtraError(FragilePlanError, ImportError):
    """An optional dependency is not installed."""


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import ``module``, or say in one line which extra provides it for ``purpose``."""
    package = module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != package:
            raise
        raise missing_extra(package, extra, purpose) from error


def missing_extra(package: str, extra: str, purpose: str) -> MissingExtraError:
    return MissingExtraError(f"{purpose} needs {package}. {how_to_install(extra)}")


def how_to_install(extra: str) -> str:
    """Return the sentence that says it. The package is not on PyPI, so it names a path."""
    return f'In your clone of fragile_plan, run: pip install ".[{extra}]"'
