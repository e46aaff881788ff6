"""Writing an index. `writer` finds each sample's encoding, and `commit` makes them the current build."""
