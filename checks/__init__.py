"""The built-in checks, installed as smid.checks."""
