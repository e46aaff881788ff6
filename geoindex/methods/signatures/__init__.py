"""The read-signature method of Chappell et al."""
