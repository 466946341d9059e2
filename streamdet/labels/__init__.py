"""All that is decided about labels: which samples they mean, whether they are fair, and what the buffer holds."""
