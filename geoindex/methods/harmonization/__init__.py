"""Comparing samples on what all of their sequencing protocols observe."""

from geoindex.methods.harmonization.model import Harmonization, describe_harmonization, fit_harmonization

__all__ = ["Harmonization", "describe_harmonization", "fit_harmonization"]
