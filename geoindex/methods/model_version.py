"""The version of the fitted models. Every command imports this module, so it imports nothing."""

MODEL_VERSION = 11
"""Increment it when a stored model changes in form or meaning: indexes then rebuild their models."""
