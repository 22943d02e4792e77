"""Optional dependencies."""

import importlib.util

from drl.errors import DrlError


def require_extra(extra: str, *modules: str) -> None:
    if missing := [module for module in modules if importlib.util.find_spec(module) is None]:
        raise missing_extra(extra, missing[0])


def missing_extra(extra: str, module: str) -> DrlError:
    return DrlError(f'This needs {module}. In drl\'s source folder, run: pip install ".[{extra}]"')
