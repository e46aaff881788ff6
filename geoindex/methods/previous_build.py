"""The build that an add or a remove replaces, as a source of results that have not changed."""

from dataclasses import dataclass

import numpy as np

from geoindex.errors import GeoindexError
from geoindex.methods.references import factorize
from geoindex.methods.serialization import read_model_file
from geoindex.runtime.arrays import Bools, Ints
from geoindex.store.build import Build
from geoindex.store.catalog import Catalog


@dataclass(frozen=True)
class PreviousBuild:
    """A build, and the correspondence between its references and those of the next."""

    build: Build
    old_indices: Ints
    """(n_references,): each reference's index in the previous build, or -1 if it is new."""
    new_indices: Ints
    """(n_previous_references,): each previous reference's index now, or -1 if it was removed."""
    old_labels: Ints
    """(n_previous_references,): the label codes of the previous build."""

    @classmethod
    def from_build(cls, build: Build, catalog: Catalog) -> PreviousBuild:
        """Match the references of `build` to those of the new `catalog` by digest, one to one."""
        old_references = build.catalog.references
        indices_by_digest: dict[str, list[int]] = {}
        for index, entry in enumerate(build.catalog.entries[: len(old_references)]):
            indices_by_digest.setdefault(entry.digest, []).append(index)
        old_indices, new_indices = np.full(len(catalog.references), -1), np.full(len(old_references), -1)
        for index, entry in enumerate(catalog.entries[: len(old_indices)]):
            if matches := indices_by_digest.get(entry.digest):
                old_indices[index] = matches.pop(0)
                new_indices[old_indices[index]] = index
        return cls(build, old_indices, new_indices, factorize([sample.label for sample in old_references]))

    def read_model[Model](self, stem: str, cls: type[Model]) -> Model | None:
        """Return the model in the file `stem`, or None if that is missing or corrupt."""
        try:
            return read_model_file(self.build, stem, cls)
        except GeoindexError, OSError:
            return None

    def match_labels(self, labels: Ints, old_mask: Bools | None = None) -> Ints:
        """Return the new code of each previous label, or -1 if the label has lost a reference.

        A label loses a reference that is removed, or relabelled apart from the rest. `labels` has the new
        code of each reference. Previous references outside `old_mask` are ignored.
        """
        new_labels = np.where(self.new_indices >= 0, labels[self.new_indices], -1)
        selected = slice(None) if old_mask is None else old_mask
        old_codes, new_codes = np.unique(np.stack([self.old_labels, new_labels])[:, selected], axis=1)
        is_intact = np.bincount(old_codes)[old_codes] == 1
        codes = np.full(self.old_labels.max(initial=-1) + 1, -1)
        codes[old_codes[is_intact]] = new_codes[is_intact]
        return codes

    def find_reused_references(self, label_codes: Ints) -> Bools:
        """Return a mask of the references whose previous label has a new code in `label_codes`."""
        return (self.old_indices >= 0) & (label_codes[self.old_labels[self.old_indices]] >= 0)
