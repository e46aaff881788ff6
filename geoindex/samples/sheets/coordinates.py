"""Parse latitudes and longitudes in decimal degrees, or in degrees, minutes and seconds."""

import re
from contextlib import suppress

_LIMIT_AND_HEMISPHERES = {"latitude": (90, "N", "S"), "longitude": (180, "E", "W")}
_NUMBER = r"(?:\d+\.?\d*|\.\d+)"
_ANGLE = re.compile(
    rf"""(?P<sign>[+-]?)\s*(?P<degrees>{_NUMBER}(?:E[+-]?\d+)?)
    (?:\s*[°º]
        (?:\s*(?P<minutes>{_NUMBER})\s*['\u2032\u2019]
            (?:\s*(?P<seconds>{_NUMBER})\s*(?:["\u2033\u201d]|''))?
        )?
    )?""",
    re.VERBOSE,
)
_PAIR_SEPARATOR = re.compile(r"\s*[,;/]\s*|\s+|(?<=[NSns])")
_MAX_PAIR_LENGTH = 100


def parse_coordinate(text: str, axis: str) -> float:
    """Convert `-23.55`, `-23,55`, `23.55 S` or `23°33'S` to degrees, or raise ValueError with the cause."""
    limit, positive, negative = _LIMIT_AND_HEMISPHERES[axis]
    normalized = re.sub(r"[−–\uff0d]", "-", text).replace(",", ".").replace("\uff0e", ".").upper()
    number = normalized.strip(positive + negative)
    hemisphere = normalized.replace(number, "", 1)
    angle = _ANGLE.fullmatch(number.strip())
    if angle is None or len(hemisphere + angle["sign"]) > 1:
        raise ValueError(f"the {axis} {text!r} is not in degrees, such as -23.55 or 23.55 {negative}")
    minutes, seconds = float(angle["minutes"] or 0), float(angle["seconds"] or 0)
    if max(minutes, seconds) >= 60:
        raise ValueError(f"the {axis} {text!r} has 60 or more minutes or seconds")
    degrees = float(angle["degrees"]) + minutes / 60 + seconds / 3600
    if degrees > limit:
        raise ValueError(f"the {axis} {text!r} is not between -{limit} and {limit}")
    return -degrees if angle["sign"] == "-" or hemisphere == negative else degrees


def parse_coordinate_pair(text: str) -> tuple[float, float]:
    """Convert a MIxS `lat_lon`, such as `12.05 S 77.04 W` or `-12.05, -77.04`, or raise ValueError."""
    pair_text = text.replace("_", " ").strip("() ")
    pairs = set()
    for separator in _PAIR_SEPARATOR.finditer(pair_text if len(text) <= _MAX_PAIR_LENGTH else ""):
        latitude, longitude = pair_text[: separator.start()], pair_text[separator.end() :]
        with suppress(ValueError):
            pairs.add((parse_coordinate(latitude, "latitude"), parse_coordinate(longitude, "longitude")))
    if len(pairs) != 1:
        raise ValueError(f"the lat_lon {text!r} is not a latitude and a longitude, such as 12.05 S 77.04 W")
    return pairs.pop()
