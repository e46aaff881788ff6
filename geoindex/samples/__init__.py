"""Sample sheets, abundance tables, file names and paths."""
