"""The one pass that turns reads into numbers."""
