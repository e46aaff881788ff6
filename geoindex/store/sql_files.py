"""The text of the files in schema/."""

from importlib import import_module
from pathlib import Path

_SCHEMA_DIRECTORY = Path(import_module("geoindex.schema").__path__[0])


def read_script(name: str) -> str:
    return (_SCHEMA_DIRECTORY / f"{name}.sql").read_text(encoding="utf-8")


def list_reports() -> dict[str, str]:
    """Map each report's name to its description, which is the first line of its file."""
    names = sorted(path.stem for path in _SCHEMA_DIRECTORY.glob("reports/*.sql"))
    return {name: read_script(f"reports/{name}").partition("\n")[0].removeprefix("-- ") for name in names}
