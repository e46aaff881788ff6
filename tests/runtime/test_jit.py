"""The kernel cache. These tests also fail if numba changes the internals that it uses."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import geoindex
from geoindex.runtime.kernel_cache import KernelCache

SOURCES = {
    "constants": "STEP = 1\n",
    "unrelated": "",
    "callee": "from geoindex.example import (\n    constants,\n)\nfrom geoindex.runtime.jit import inlined\n"
    "@inlined\ndef add_step(value): return value + constants.STEP\n",
    "caller": "from geoindex.example.callee import add_step\nfrom geoindex.runtime.jit import kernel\n"
    "@kernel\ndef compute(value): return add_step(value)\n",
}
SCRIPT = (
    "import sys; from geoindex.example.caller import compute; "
    "print(compute(10), len(compute.stats.cache_hits), 'scipy.linalg' in sys.modules)"
)


@pytest.fixture
def package(tmp_path):
    """A copy of the runtime package, beside a package `example` of SOURCES."""
    root = tmp_path / "geoindex"
    shutil.copytree(Path(geoindex.__file__).parent / "runtime", root / "runtime")
    (root / "example").mkdir()
    (root / "__init__.py").touch()
    for name, source in {"__init__": "", **SOURCES}.items():
        (root / "example" / f"{name}.py").write_text(source)
    return root / "example"


def test_cache_depends_on_transitive_imports_only_and_survives_corruption(package, tmp_path):
    def run_kernel():
        environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        command = [sys.executable, "-B", "-c", SCRIPT]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).split()

    assert run_kernel()[:2] == ["11", "0"]
    (package / "constants.py").write_text("STEP = 2\n")
    assert run_kernel()[:2] == ["12", "0"]
    (entry,) = (tmp_path / "cache").rglob("*.nbc")
    content = entry.read_bytes()
    entry.write_bytes(content[:500] + bytes(100) + content[600:])
    assert run_kernel()[:2] == ["12", "0"]
    (package / "unrelated.py").write_text("VALUE = 3\n")
    assert run_kernel() == ["12", "1", "False"]


def test_full_disk_is_not_fatal_and_leaves_no_file(tmp_path, monkeypatch):
    path = tmp_path / "module.py"
    path.write_text("from geoindex.runtime.jit import kernel\n@kernel\ndef double(value): return 2 * value\n")
    spec = importlib.util.spec_from_file_location("module", path)
    monkeypatch.setitem(sys.modules, "module", module := importlib.util.module_from_spec(spec))
    spec.loader.exec_module(module)
    attempts = []

    def fail_write(path, content):
        attempts.append(path)
        path.touch()
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fail_write)
    assert isinstance(module.double._cache, KernelCache)
    assert module.double(4) == 8
    assert [path.exists() for path in attempts] == [False]


def test_kernels_have_no_reference_counting():
    """The option `_nrt` is private to numba."""
    import numpy as np
    from numba.core.errors import NumbaError

    from geoindex.runtime.jit import kernel

    with pytest.raises(NumbaError, match="NRT required"):
        kernel(lambda size: np.empty(size).size)(1)
