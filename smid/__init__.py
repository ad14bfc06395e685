"""smid keeps GPU hosts healthy."""

__version__ = "0.2.0"
