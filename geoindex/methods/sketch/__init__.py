"""The Mash method of Kawulok et al."""
