"""Sends events to Elasticsearch, and searches them there."""
