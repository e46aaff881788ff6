"""The jobs behind the public API, each from its inputs to its stored result."""
