"""Publishes the node's health as labels, conditions and Events."""
