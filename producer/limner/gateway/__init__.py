"""The HTTP gateway: stateless, and a thin layer over the producer."""
