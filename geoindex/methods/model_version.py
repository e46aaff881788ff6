"""The version of the fitted models. Every command imports this module, so it imports nothing."""

MODEL_VERSION = 7
"""Increment it when a method's stored arrays change in form or meaning: indexes are then refitted."""
