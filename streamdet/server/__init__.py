"""Sockets, threads and access control around a detector."""
