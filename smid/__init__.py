"""smid keeps GPU hosts healthy."""

__version__ = "0.1.0"
