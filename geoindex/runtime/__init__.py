"""Array types, compilation, threads and text formatting, for all other packages."""
