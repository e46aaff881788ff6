-- Fraction of each label's fragments that each genome excluded
SELECT * FROM host_share ORDER BY genome, median_share DESC, label;
