"""Comparing samples of different sequencing protocols on what all of them observe."""
