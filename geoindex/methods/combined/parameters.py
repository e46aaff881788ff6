"""The hyperparameters of the combined method."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Regression:
    """A kernel ridge regression of the one-hot labels."""

    distance: str
    """One of `features.DISTANCE_NAMES`."""
    width: float | None
    """The kernel is exp(-distance / (width * mean distance)), or for None, 1 - distance."""
    block_size: int
    """More references are dealt into blocks of at most this many, whose regressions are averaged."""


@dataclass(frozen=True)
class Parameters:
    """The tuned constants of the model. They are stored with it; benchmarks/scorecard.py varies them."""

    # Profiles
    max_profile_hashes: int = 16_000
    """Hashes that are read of the median reference. A table's features are all read."""
    min_profile_hashes: int = 3_000
    total_profile_hashes: int = 6_000_000
    """Profiles shrink from the maximum to the minimum so that all references together have this many."""
    max_depth_ratio: float = 3.0
    """A sample with more than this multiple of the median reference's counts is downsampled to it."""
    min_hash_fraction: float = 0.125
    """A sketch that covers less of the references' hash range is scored by a fit for its own range."""
    min_fragment_count: int = 10
    min_total_count: int = 20

    # Features
    variance_offset: float = 0.3
    """The `scaled` distance divides a feature by sqrt(its variance + this times the mean variance)."""
    first_occurrence_weight: float = 0.02
    """Of a hash's first occurrence in a sample's novelty. Most hashes that occur once are errors."""
    coabundance_group_count: int = 400
    coabundance_hash_count: int = 80_000
    """The most prevalent hashes are grouped. Rarer ones have too few counts to be assigned."""
    coabundance_training_hash_count: int = 25_000
    coabundance_iteration_count: int = 4
    coabundance_prior_count: float = 3.0
    """Pseudocounts of the mean hash in each group's distribution over the references."""
    coabundance_seed_smoothing: float = 0.3
    """A group starts as one hash plus this multiple of the mean hash."""
    detection_limit: float = 0.1
    """The pseudocount of the log ratios, as a fraction of the mean group's abundance."""

    # Related references
    replicate_distance_ratio: float = 0.45
    """Replicates are closer than this fraction of their distance to the label's other references."""
    replicate_neighbour_rank: int = 6
    """That distance is the one to the neighbour of this rank, or of two thirds of the label's size."""
    max_library_dispersion: float = 0.03
    """Counts that differ by less than this intraclass correlation are two draws from one library."""
    min_batch_diversity: float = 0.3
    """A column can be held out if two references of one label differ in it with this probability."""
    min_batch_effect: float = 0.2
    """It is held out if a reference's nearest in its label shares its value this much more than by chance."""

    # Base learners
    regressions: tuple[Regression, ...] = (
        Regression("fourth_root", 1.0, 6_400),
        Regression("coabundance", 0.7, 3_200),
        Regression("scaled", None, 1_600),
        Regression("square_root", None, 1_600),
    )
    ridge_penalty: float = 0.02
    voting_level: int = 2
    voting_neighbour_count: int = 3

    # Trials
    trial_reference_count: int = 600
    """At most this many references are held out."""
    downsampled_reference_count: int = 150
    """At most this many of them are also held out at lower depths, and without their neighbours."""
    depth_step: float = 8.0
    """The largest ratio between two depths that are calibrated."""
    label_neighbour_count: int = 3
    """`Holdout.LABEL_NEIGHBOURS` hides this many groups, or half of the label's others if that is fewer."""
    min_group_count: int = 6
    """Calibration needs this many unrelated references whose label remains when they are held out."""

    # Calibration
    stacking_holdout_weights: tuple[float, ...] = (0.5, 1.0, 0.0)
    """Of `Holdout.REPLICATES`, `BATCH` and `LABEL_NEIGHBOURS`."""
    holdout_weights: tuple[float, ...] = (1.0, 1.0, 0.3)
    """The same, for the test of an unknown source and for the candidates."""
    ridge_score_scale: float = 0.25
    """Stacking takes arcsinh(score / this), which resolves the low scores that decide the candidates."""
    min_ridge_weight: float = 0.02
    """Of each regression. They rank labels well even where their confident errors cost them weight."""
    stacking_penalty: float = 2.0
    """On the differences between the regressions' weights, and on the other learners' weights."""
    sharpness_penalty: float = 0.02
    """On the sum of the weights."""
    temperature_penalty: float = 5.0
    """On the rate at which the softmax flattens with the distance to the nearest reference."""
    label_smoothing: float = 0.05
    """The pseudocount of wrong labels among the held-out references."""
    open_set_features: tuple[str, ...] = ("margin", "relative_distance", "novelty")
    open_set_penalty: float = 1.2
    shift_probability: float = 0.1
    """That a sample of a known label is from a batch as distant as an unknown source is."""
    near_source_weight: float = 1.25
    """An unknown source is nearer than the hidden labels were with odds of this over (labels - 1) squared."""
    near_source_shift: float = 1.0
    """Such a source's samples are this many standard deviations further than the label's own."""
    near_source_separation: float = 5.0
    """Those odds halve if the hidden labels were this many standard deviations further."""
    known_region_prior: float = 0.5
    """That an unknown site, or an unknown value of a level, is in a known value of the next level."""

    # Candidates
    observed_error_weight: float = 0.6
    """Of the held-out references' errors in a threshold. The rest goes to those that the model predicts."""
    scarce_group_count: int = 25
    scarcity_margin: float = 0.8
    """With `scarce_group_count` unrelated references or fewer, the error rate is lowered by this fraction."""
    max_exclusion_ratio: float = 6.0
    """A label with more than this multiple of (1 - coverage) as its probability is always a candidate."""
    widening_start: float = 2.5
    widening_rate: float = 0.7
    """Each standard deviation of distance beyond `widening_start` lowers the log threshold by this."""

    # Mixtures
    mixture_trial_count: int = 160
    mixture_false_positive_rate: float = 0.005
    min_mixture_odds: float = 8.0
    abundance_tolerance: float = 2.0
    """The factor by which a known source may exceed a feature's highest abundance in its references."""
    foreign_excess: tuple[float, ...] = (0.87, 1.0, 0.55)
    """The typical, highest and lowest excess fraction of a foreign habitat, which shares conserved k-mers."""
    unknown_fraction_range: tuple[float, ...] = (0.15, 0.6)
    """A call is withheld if the unknown fraction is surely above the first, and at most the second."""

    # Location
    location_neighbour_count: int = 5
    """The estimate is the weighted medoid of this many nearest references of one label."""
    radius_trial_count: int = 40
    """The errors of this many trials, those with the most similar distance, set a sample's radius."""
    radius_coverage: float = 0.92
    """Above the stated 0.9, since `radius_trial_count` errors give a noisy quantile."""

    def omit_coabundance(self) -> Parameters:
        """Return the parameters for abundance tables, whose features are taxa already."""
        regressions = tuple(
            regression for regression in self.regressions if regression.distance != "coabundance"
        )
        return replace(self, regressions=regressions, coabundance_hash_count=0)
