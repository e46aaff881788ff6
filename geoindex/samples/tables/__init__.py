"""Abundance tables: delimited text, BIOM, QIIME 2 artifacts, and the reports of taxonomic profilers."""
