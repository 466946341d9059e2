"""The server: sockets and threads round the detector, and the requests that work with or without it."""
