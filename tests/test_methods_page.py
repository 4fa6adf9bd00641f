import re
from pathlib import Path
from pkgutil import resolve_name

import pytest

PAGE = (Path(__file__).parents[1] / "doc" / "methods.rst").read_text(encoding="utf-8")
PRIVATE_NAMES = re.findall(r"`(_\w+\.[\w.]+)`", PAGE)
PUBLIC_NAMES = re.findall(r"`~skrealizable\.([\w.]+)`", PAGE)


def test_every_code_reference_is_parsed():
    references = re.findall(r"\*\*Code:\*\*\s+(?::func:)?`(?:~skrealizable\.)?([^`]+)`", PAGE)
    assert len(references) == PAGE.count("**Code:**") > 0
    assert set(references) <= {*PRIVATE_NAMES, *PUBLIC_NAMES}


@pytest.mark.parametrize("name", sorted({*PRIVATE_NAMES, *PUBLIC_NAMES}))
def test_referenced_name_exists(name):
    assert resolve_name(f"skrealizable.{name}") is not None
