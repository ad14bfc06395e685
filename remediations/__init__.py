"""The built-in remediations, installed as smid.remediations."""
