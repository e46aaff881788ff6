"""Make samples from the names of files: those of a command line, or those of a directory tree."""
