"""Bundles that another store can take in, and Markdown for people."""
