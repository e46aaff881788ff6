"""A wheel holds only what pyproject.toml lists, which an editable install would not reveal."""

import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_every_source_and_data_file_is_packaged():
    config = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["tool"]["setuptools"]
    packaged = set()
    for package in config["packages"]:
        directory = ROOT / config["package-dir"].get(package, package.replace(".", "/"))
        for pattern in ("*.py", *config["package-data"].get(package, ())):
            packaged.update(directory.glob(pattern))
    paths = (path for name in config["package-dir"].values() for path in (ROOT / name).rglob("*"))
    assert {path for path in paths if path.is_file() and "__pycache__" not in path.parts} == packaged
