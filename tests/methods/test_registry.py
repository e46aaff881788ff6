import subprocess
import sys

import pytest

from geoindex.errors import UsageError
from geoindex.methods.registry import METHODS, Options, get_method, list_options


@pytest.mark.parametrize("name", METHODS)
def test_method_name_is_its_registry_key(name):
    assert get_method(name).name == name


def test_options_are_listed_once_with_the_methods_that_read_them():
    methods = {spec.name: spec.methods for spec in list_options()}
    assert methods.keys() == vars(Options()).keys()
    assert (methods["exact_search"], methods["hashes"]) == (("combined", "signatures"), ("sketch",))
    assert Options(hashes=5, level=2).to_dict("sketch") == {"hashes": 5}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"neighbours": 0}, "--neighbours must be from 1"),
        ({"min_match": 1.5}, "--min-match must be from 0 to 1"),
        ({"sum": "mean"}, "--sum must be one of weighted"),
    ],
)
def test_invalid_option_is_rejected_by_flag(options, message):
    with pytest.raises(UsageError, match=message):
        Options(**options)


def test_registry_imports_without_numpy():
    script = "import sys, geoindex.methods.registry; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"
