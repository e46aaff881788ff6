-- The tables of builds/<id>/catalog.duckdb, which never changes once it is current.

CREATE TABLE build (
    build_id VARCHAR,
    built TIMESTAMP,          -- UTC
    version VARCHAR,
    format INTEGER,
    encoder_version INTEGER,
    model_version INTEGER,
    kind VARCHAR,             -- table; reads, if any sample came from reads; else sketch
    methods VARCHAR[],        -- those that the build holds
    settings VARCHAR,         -- JSON
    label_column VARCHAR,
    group_by VARCHAR,
    hierarchy VARCHAR[],      -- the columns of the coarser labels, finest first
    kmer_threshold UBIGINT,   -- the class tables hold the hashes up to this
    calibrated BOOLEAN,
    protocol_notes VARCHAR[],     -- differences between the references that the fit has removed
    protocol_warnings VARCHAR[],  -- those that remain
    anonymous_group_by VARCHAR    -- in an export, the column whose values samples.anonymous_group replaces
);

CREATE TABLE filters (position INTEGER, genome VARCHAR, file VARCHAR);

CREATE TABLE samples (
    position INTEGER,         -- references in digest order, then controls
    sample VARCHAR,
    label VARCHAR,
    role VARCHAR,             -- reference or control
    latitude DOUBLE,
    longitude DOUBLE,
    kind VARCHAR,             -- reads, sketch or table
    fragments BIGINT,         -- the counts are NULL for a sketch or a table
    merged BIGINT,
    excluded BIGINT,
    kept BIGINT,
    excluded_by MAP(VARCHAR, BIGINT),
    cleaning MAP(VARCHAR, BIGINT),  -- the fragments that each cleaning step removed or changed
    protocol STRUCT(
        layout VARCHAR, library VARCHAR, read_length INTEGER, mate_length INTEGER, min_read_length INTEGER,
        max_read_length INTEGER, mean_quality DOUBLE, low_quality_fraction DOUBLE, duplicate_fraction DOUBLE,
        primer VARCHAR, primer_name VARCHAR, mate_primer VARCHAR, mate_primer_name VARCHAR,
        min_spacer INTEGER, max_spacer INTEGER
    ),
    hashes BIGINT,
    threshold UBIGINT,
    salvaged VARCHAR,         -- the damage, if only the reads before it were used
    in_kmer_tables BOOLEAN,
    likeliest_label VARCHAR,  -- by the combined model, with this sample held out
    likeliest_probability DOUBLE,
    absent_label_probability DOUBLE,  -- the top probability with this sample's whole label held out
    related_group INTEGER,    -- shared by the references that are held out together
    library_group INTEGER,    -- shared by duplicates and by the parts of one library
    anonymous_group INTEGER,  -- in an export, a code in place of the value of --group-by
    metadata MAP(VARCHAR, VARCHAR),
    checksums STRUCT(file VARCHAR, checksum VARCHAR)[],
    lanes VARCHAR,            -- JSON: the paths, a list per lane
    digest VARCHAR
);

CREATE TABLE labels (label_id INTEGER, label VARCHAR, samples INTEGER, hierarchy MAP(VARCHAR, VARCHAR));

-- Only an index of abundance tables has rows.
CREATE TABLE features (hash UBIGINT, name VARCHAR);

CREATE TABLE class_entries (hash UBIGINT, label_id INTEGER, samples UINTEGER, support UINTEGER);

-- Each pair of references once, by position.
CREATE TABLE reference_pairs (one INTEGER, other INTEGER, jaccard FLOAT);

-- Those of them that look like one sample given twice.
CREATE TABLE duplicate_pairs (one INTEGER, other INTEGER, jaccard FLOAT);
