"""The ways to score a sample against references."""
