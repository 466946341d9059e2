"""Pages and plots, and the HTTP server that shows them."""
