"""Reads the state of many nodes. The daemon never imports it."""
