-- The tables of results.duckdb. Rows are only ever added. An older file gains the columns that it lacks, so a
-- new column goes at the end of its table.

CREATE TABLE queries (
    query_id VARCHAR,
    time TIMESTAMP,           -- UTC
    sample VARCHAR,
    method VARCHAR,
    call VARCHAR,
    reason VARCHAR,           -- why there is no call
    note VARCHAR,
    true_label VARCHAR,
    latitude DOUBLE,          -- the estimate; for the papers' methods, the called label's nearest reference
    longitude DOUBLE,
    fragments BIGINT,
    merged BIGINT,
    excluded BIGINT,
    kept BIGINT,
    excluded_by MAP(VARCHAR, BIGINT),
    salvaged VARCHAR,
    options VARCHAR,          -- JSON
    build_id VARCHAR,
    version VARCHAR,
    checksums STRUCT(file VARCHAR, checksum VARCHAR)[],
    summary VARCHAR,          -- the most that is known
    reason_code VARCHAR,
    unknown_probability DOUBLE,
    radius_km DOUBLE,
    diagnostics STRUCT(nearest_similarity DOUBLE, containment DOUBLE, typicality DOUBLE),
    levels STRUCT("column" VARCHAR, call VARCHAR, probability DOUBLE, top_value VARCHAR)[],
    sources STRUCT(label VARCHAR, fraction DOUBLE, low DOUBLE, high DOUBLE)[],
    explanation STRUCT(
        feature VARCHAR, sequence VARCHAR, weight DOUBLE,
        sample_abundance DOUBLE, label_abundance DOUBLE, runner_up_abundance DOUBLE
    )[],
    cleaning MAP(VARCHAR, BIGINT),
    protocol STRUCT(
        layout VARCHAR, library VARCHAR, read_length INTEGER, mate_length INTEGER,
        min_read_length INTEGER, max_read_length INTEGER,
        mean_quality DOUBLE, low_quality_fraction DOUBLE, duplicate_fraction DOUBLE,
        primer VARCHAR, primer_name VARCHAR, mate_primer VARCHAR, mate_primer_name VARCHAR,
        min_spacer INTEGER, max_spacer INTEGER
    ),
    candidates VARCHAR[],     -- the labels that cannot be ruled out, best first
    claim STRUCT(
        value VARCHAR, verdict VARCHAR, log10_lr DOUBLE, bound VARCHAR,
        true_exclusion_rate DOUBLE, false_support_rate DOUBLE
    ),
    refit VARCHAR             -- how the model was fitted again for the sample's protocol
);

CREATE TABLE predictions (
    query_id VARCHAR,
    sample VARCHAR,
    method VARCHAR,
    rank INTEGER,
    label VARCHAR,
    score DOUBLE,
    probability DOUBLE,
    log10_lr DOUBLE
);

CREATE TABLE neighbours (
    query_id VARCHAR,
    sample VARCHAR,
    rank INTEGER,
    reference VARCHAR,
    label VARCHAR,
    similarity DOUBLE
);

-- One row per method and set of options. The rows of one command share a run_id.
CREATE TABLE evaluations (
    evaluation_id VARCHAR,
    run_id VARCHAR,
    time TIMESTAMP,
    method VARCHAR,
    options VARCHAR,          -- JSON
    protocol VARCHAR,
    group_by VARCHAR,
    notes VARCHAR[],
    settings VARCHAR,         -- JSON: the index's
    build_id VARCHAR,
    version VARCHAR,
    label_column VARCHAR,     -- NULL for the index's own labels
    unknown_prior DOUBLE
);

CREATE TABLE evaluation_predictions (
    evaluation_id VARCHAR,
    sample VARCHAR,
    true_label VARCHAR,
    known BOOLEAN,            -- false where the correct answer is no call: a new or hidden label
    fold INTEGER,
    predicted VARCHAR,        -- the top label, called or not; NULL if nothing matched
    probability DOUBLE,
    call VARCHAR,
    reason VARCHAR,
    label_rank INTEGER,       -- of the true label
    sample_rank INTEGER,      -- of the best reference of the true label
    sample_rank_tied INTEGER, -- the same, where equal scores share the best rank
    error_km DOUBLE,
    fragments BIGINT,
    excluded BIGINT,
    kept BIGINT,
    ranking STRUCT(label VARCHAR, score DOUBLE, probability DOUBLE)[],  -- the first ten
    reason_code VARCHAR,
    unknown_probability DOUBLE,
    latitude DOUBLE,          -- the estimate
    longitude DOUBLE,
    radius_km DOUBLE,
    has_coordinates BOOLEAN,  -- whether the sample's true location is known
    levels STRUCT("column" VARCHAR, call VARCHAR, probability DOUBLE, top_value VARCHAR, true_value VARCHAR)[],
    candidates VARCHAR[],
    label_count INTEGER       -- the labels that the fit had
);
