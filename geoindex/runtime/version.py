"""The program's version, which every recorded result names."""

VERSION = "0.3.0"
