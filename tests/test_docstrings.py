import inspect
from importlib import import_module
from pathlib import Path

import pytest
from numpydoc.validate import validate

MODULES = [
    "skrealizable",
    *(f"skrealizable.{name}" for name in ("datasets", "exceptions", "limits", "plot", "results")),
]
PUBLIC_NAMES = [
    f"{module}.{name}"
    for module in MODULES
    for name in import_module(module).__all__
    if not inspect.ismodule(getattr(import_module(module), name))
]
# numpydoc checks of layout, optional sections and wording that scikit-learn also fails.
IGNORED_CHECKS = {"GL01", "ES01", "SA01", "PR06", "PR08", "RT02"}


@pytest.mark.parametrize("name", PUBLIC_NAMES)
def test_public_name_has_numpydoc_docstring_with_example(name):
    is_result_class = name.endswith("HardInstance") or ".results." in name
    ignored = IGNORED_CHECKS | {"PR01"} if is_result_class else IGNORED_CHECKS
    assert [error for error in validate(name)["errors"] if error[0] not in ignored] == []


def test_api_reference_lists_every_public_name():
    documented = (Path(__file__).parents[1] / "doc" / "api.rst").read_text().split()
    assert [name for name in PUBLIC_NAMES if name.partition(".")[2] not in documented] == []
