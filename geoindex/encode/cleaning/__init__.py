"""The cleaning steps. `batches.py` runs them in order."""
