"""The hyperparameters of the combined method."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Parameters:
    """Every constant of the model. They are stored with it; benchmarks/ablation.py varies them."""

    # Profiles
    max_profile_hashes: int = 16_000
    """Hashes that are read of the median reference, and features of a table."""
    min_profile_hashes: int = 3_000
    total_profile_hashes: int = 6_000_000
    """Profiles shrink from the maximum to the minimum so that all references together have this many."""
    max_depth_ratio: float = 3.0
    """A sample with more than this multiple of the median reference's counts is downsampled to it."""

    # Co-abundance groups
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
    rare_group_exponent: float = 1.0
    """A group that is rarer than the mean group weighs its relative abundance to this power."""

    # Related references
    replicate_distance_ratio: float = 0.45
    """Replicates are closer than this fraction of their distance to the label's other references."""
    replicate_neighbour_rank: int = 6
    """That distance is the one to the neighbour of this rank, or of two thirds of the label's size."""
    max_library_dispersion: float = 0.03
    """Counts that differ by less than this intraclass correlation are two draws from one library."""

    # Base learners
    base_learners: tuple[str, ...] = (
        "ridge_square_root",
        "ridge_fourth_root",
        "ridge_fourth_root_gaussian",
        "ridge_coabundance_broad",
        "ridge_coabundance_narrow",
        "nearest_reference",
        "tsvq_votes",
    )
    """The base learners that stacking may give weight to."""
    fourth_root_width: float = 8.0
    """This and the other Gaussian widths are multiples of the references' mean squared distance."""
    broad_width: float = 2.0
    narrow_width: float = 0.7
    ridge_penalty: float = 0.02
    landmark_count: int = 1_500
    """With more references, the regressions have this rank (the Nyström approximation)."""
    voting_level: int = 2
    voting_neighbour_count: int = 3

    # Cross-validation
    trial_reference_count: int = 400
    """At most this many references are held out."""
    downsampled_reference_count: int = 64
    """At most this many of them are also held out with fewer reads, fewer hashes or no abundances."""
    hidden_neighbour_counts: tuple[int, ...] = (2, 5)
    """A held-out reference is also scored without this many of its label's nearest groups."""
    hidden_neighbourhood_size: int = 24
    """And without this many nearest references of any label, or a twelfth of all if that is fewer."""
    min_group_count: int = 6
    """Calibration needs this many unrelated references whose label remains when they are held out."""

    # Calibration
    stacking_penalty: float = 4.0
    source_features: tuple[str, ...] = (
        "ridge_score",
        "fourth_root_distance",
        "mean_distance",
        "novelty",
        "closeness",
    )
    """What tells a correct top label from an unknown source."""
    first_occurrence_weight: float = 0.02
    """Of a hash's first occurrence in the fraction of a sample that no reference has."""
    source_penalty: float = 4.0
    """Of the logistic regression that tells known from unknown sources."""
    holdout_weights: tuple[float, ...] = (0.5, 3.0, 2.0, 1.0, 5.0)
    """In that regression, of each kind of `Holdout` under which the true label is visible."""
    typical_mean_prior_count: float = 1.5
    """Pseudocounts that shrink a label's mean distance, and then its variance, to those of all labels."""
    typical_variance_prior_count: float = 5.0
    near_source_weight: float = 1.0
    """An unknown source is nearer than every hidden label was with odds of this over (labels - 1) squared."""
    near_source_shift: float = 1.4
    """Such a source's samples are this many standard deviations less typical than the label's own."""

    # Vetoes
    min_fragment_count: int = 10
    min_hash_count: int = 20
    min_containment: float = 0.01
    """A sample with a smaller fraction of its counts in any reference is from an unknown source."""
    low_depth_fraction: float = 0.125
    """A sample with no call and less than this fraction of the median depth gets the reason `low_depth`."""

    # Location
    location_scales: tuple[float, ...] = (0.003, 0.03, 0.3)
    """Candidate length scales, as fractions of the median distance between references."""
    location_penalty: float = 0.1
    max_position_count: int = 400
    site_radius_km: float = 1.0
    """References this close are one site, and are hidden together to simulate an absent site."""
    radius_coverage: float = 0.92
    """Above 0.9, since the trials that set the radius also fitted its predictor."""

    # Explanation
    explained_feature_count: int = 10
    """Features that are listed for the top label, and again against it."""
    evidence_fragment_count: int = 100
    """Distinct fragments that are kept of each feature."""
