"""Read a sample's role, label, coordinates and metadata from its rows."""

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import replace

from geoindex.samples.missing_values import is_insdc_missing_value, is_missing_value
from geoindex.samples.sample import Sample
from geoindex.samples.sheets.columns import SheetColumns, normalize_column_name
from geoindex.samples.sheets.coordinates import parse_coordinate, parse_coordinate_pair
from geoindex.samples.sheets.rows import SheetRow
from geoindex.samples.sheets.validation_errors import ValidationErrors

CONTROL_ROLES = ("control", "negative_control")


def join_cells(rows: Sequence[SheetRow], key: str) -> str:
    """Return the distinct values of a column in `rows`. A missing-value term yields to a real value."""
    values = sorted({row.get_text(key) for row in rows} - {""})
    return "; ".join([value for value in values if not is_missing_value(value)] or values[:1])


class AttributeReader:
    """Reads the attributes of one sheet's samples. The rows of a sample must agree, except on metadata."""

    def __init__(self, columns: SheetColumns, requires_label: bool, errors: ValidationErrors) -> None:
        self._columns = columns
        self._requires_label = requires_label
        self._errors = errors

    def update_sample(self, sample: Sample, rows: Sequence[SheetRow]) -> Sample:
        """Return `sample` with new values for the attributes that the sheet has a column for."""
        columns = self._columns
        if columns.role:
            sample = replace(sample, control=self._is_control(sample.name, rows))
        if sample.control:
            sample = replace(sample, label=None)
        elif columns.label:
            sample = replace(sample, label=self._read_label(sample.name, rows))
        metadata = {key: text for key, text in sample.metadata.items() if key != columns.label}
        metadata |= {key: join_cells(rows, key) for key in columns.metadata}
        return replace(self._update_coordinates(sample, rows), metadata=metadata)

    def _is_control(self, name: str, rows: Sequence[SheetRow]) -> bool:
        roles = {row.number: normalize_column_name(row.get_text(self._columns.role)) for row in rows}
        roles = {number: "control" if role in CONTROL_ROLES else "sample" for number, role in roles.items()}
        return self._get_common_value(name, "role", roles) == "control"

    def _read_label(self, name: str, rows: Sequence[SheetRow]) -> str | None:
        labels = {}
        for row in rows:
            text = row.get_text(self._columns.label)
            if text and not is_insdc_missing_value(text):
                labels[row.number] = unicodedata.normalize("NFC", " ".join(text.split()))
            elif self._requires_label:
                cause = f"{text!r}, a missing value; give a label or remove the row" if text else "blank"
                self._errors.add_error(row.number, f"the label of {name!r} is {cause}")
        return self._get_common_value(name, "label", labels)

    def _update_coordinates(self, sample: Sample, rows: Sequence[SheetRow]) -> Sample:
        columns = self._columns
        coordinates = {"latitude": sample.latitude, "longitude": sample.longitude}
        given_axes = {axis for axis, degrees in coordinates.items() if degrees is not None}
        for index, (axis, key) in enumerate(
            (("latitude", columns.latitude), ("longitude", columns.longitude))
        ):
            if not (key or columns.lat_lon):
                continue
            given_axes.discard(axis)
            values = {}
            for row in rows:
                if row.is_missing(key) and row.is_missing(columns.lat_lon):
                    continue
                given_axes.add(axis)
                try:
                    if row.is_missing(key):
                        values[row.number] = parse_coordinate_pair(row.get_text(columns.lat_lon))[index]
                    else:
                        values[row.number] = parse_coordinate(row.get_text(key), axis)
                except ValueError as error:
                    self._errors.add_error(row.number, str(error))
            coordinates[axis] = self._get_common_value(sample.name, axis, values)
        if len(given_axes) == 1:
            (missing_axis,) = coordinates.keys() - given_axes
            message = f"{sample.name!r} has a {given_axes.pop()} but no {missing_axis}"
            self._errors.add_error(rows[0].number, message)
        return replace(sample, latitude=coordinates["latitude"], longitude=coordinates["longitude"])

    def _get_common_value[T](self, name: str, attribute: str, values_by_row: Mapping[int, T]) -> T | None:
        """Return the first row's value, and report each row that has another."""
        if not values_by_row:
            return None
        (first_row, first_value), *other_rows = values_by_row.items()
        for number, value in other_rows:
            if value != first_value:
                message = f"{name!r} has the {attribute} {value!r}, but {first_value!r} in row {first_row}"
                self._errors.add_error(number, message)
        return first_value
