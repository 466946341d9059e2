"""Densities: the plugin contract, its registry and the built-in plugins."""
