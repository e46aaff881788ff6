"""Holding references out, and grouping samples without labels."""
