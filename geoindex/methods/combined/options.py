"""The options of `--method combined`."""

from dataclasses import dataclass

from geoindex.methods.options import declare_option
from geoindex.methods.signatures.options import SearchOptions


@dataclass(frozen=True, kw_only=True)
class CombinedOptions(SearchOptions):
    confidence: float = declare_option(0.7, "the probability that a call needs", float, "P", bounds=(0, 1))
    unknown_prior: float = declare_option(
        0.33, "the prior probability that a sample is from none of the labels", float, "P", bounds=(0, 0.99)
    )
    coverage: float = declare_option(
        0.95, "how often the true label is to be among the candidates", float, "P", bounds=(0, 1)
    )
    sources: bool = declare_option(False, "estimate the fraction from each label")
    explain: bool = declare_option(False, "list the features that weigh most for and against the top label")
