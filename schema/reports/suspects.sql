-- References that look mislabelled or duplicated
SELECT * FROM suspect_references ORDER BY suspicion, strength DESC, sample;
