"""The program's version, which every recorded result names."""

VERSION = "0.2.0"
