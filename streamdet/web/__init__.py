"""The console, the metrics and the health check: a process beside the server, and one more of its clients."""
