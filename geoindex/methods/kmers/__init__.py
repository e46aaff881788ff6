"""The CoMeta method of Kawulok et al."""
