"""Parse latitudes and longitudes in decimal degrees, or in degrees, minutes and seconds."""

import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress

type Coordinates = tuple[float, float]

_LIMIT_AND_HEMISPHERES = {"latitude": (90, "N", "S"), "longitude": (180, "E", "W")}
_NUMBER = r"(?:\d++\.?\d*+|\.\d++)"
_ANGLE = re.compile(
    rf"""(?P<sign>[+-]?)\s*(?P<degrees>{_NUMBER}(?:E[+-]?\d+)?)
    (?:\s*[°º]
        (?:\s*(?P<minutes>{_NUMBER})\s*['\u2032\u2019]
            (?:\s*(?P<seconds>{_NUMBER})\s*(?:["\u2033\u201d]|''))?
        )?
    )?""",
    re.VERBOSE,
)
_SEXAGESIMAL = re.compile(rf"^([+-]?\d{{1,3}})[ :]+(\d{{1,2}}(?:\.\d+$)?)(?:[ :]+({_NUMBER}))?$")
"""Degrees, minutes and seconds without their symbols."""
_PAIR_SEPARATOR = re.compile(r"\s*[,;/]\s*|\s+|(?<=[NSns])")
_MAX_PAIR_LENGTH = 100
_MAX_CLUSTER_DEGREES = 1
_MIN_MIRROR_DEGREES = 4
"""A label may span the equator or the prime meridian, so a nearer mirror image is not an error."""


def parse_coordinate(text: str, axis: str) -> float:
    """Convert `-23.55`, `-23,55`, `23.55 S` or `23°33'S` to degrees, or raise ValueError with the cause."""
    limit, positive, negative = _LIMIT_AND_HEMISPHERES[axis]
    normalized = re.sub(r"[−–\uff0d]", "-", text).replace(",", ".").replace("\uff0e", ".").upper()
    number = normalized.strip(positive + negative)
    hemisphere = normalized.replace(number, "", 1)
    number = _SEXAGESIMAL.sub(lambda parts: f"{parts[1]}°{parts[2]}'{parts[3] or 0}''", number.strip())
    angle = _ANGLE.fullmatch(number) if len(number) <= _MAX_PAIR_LENGTH else None
    if angle is None or len(hemisphere + angle["sign"]) > 1:
        raise ValueError(f"the {axis} {text!r} is not in degrees, such as -23.55 or 23.55 {negative}")
    minutes, seconds = float(angle["minutes"] or 0), float(angle["seconds"] or 0)
    if max(minutes, seconds) >= 60:
        raise ValueError(f"the {axis} {text!r} has 60 or more minutes or seconds")
    degrees = float(angle["degrees"]) + minutes / 60 + seconds / 3600
    if degrees > limit:
        raise ValueError(f"the {axis} {text!r} is not between -{limit} and {limit}")
    return -degrees if angle["sign"] == "-" or hemisphere == negative else degrees


def parse_coordinate_pair(text: str) -> Coordinates:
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


def find_mirrored_coordinates(coordinates_by_name: Mapping[str, Coordinates]) -> list[str]:
    """Return the samples of one label that are at a mirror image of its most common location.

    A mirror image has other signs, or swapped axes. If it has as many samples, both sides are returned.
    """

    def find_samples_near(latitude: float, longitude: float) -> list[str]:
        return [
            name
            for name, point in coordinates_by_name.items()
            if max(abs(point[0] - latitude), abs(point[1] - longitude)) <= _MAX_CLUSTER_DEGREES
        ]

    cells = {name: (round(point[0]), round(point[1])) for name, point in coordinates_by_name.items()}
    counts = Counter(cells.values())
    y, x = coordinates_by_name[max(cells, key=lambda name: (counts[cells[name]], coordinates_by_name[name]))]
    central_names, mirrored_names = find_samples_near(y, x), set()
    for image in ((-y, x), (y, -x), (-y, -x), (x, y)):
        if max(abs(image[0] - y), min(abs(image[1] - x), 360 - abs(image[1] - x))) >= _MIN_MIRROR_DEGREES:
            mirrored_names.update(find_samples_near(*image))
    # In a label that covers a continent, a mirror image is a coincidence.
    if 2 * (len(central_names) + len(mirrored_names)) <= len(cells):
        return []
    if len(mirrored_names) == len(central_names):
        return sorted(mirrored_names.union(central_names))
    return sorted(mirrored_names if len(mirrored_names) < len(central_names) else central_names)
