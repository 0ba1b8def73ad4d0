"""Metrics, health and scaling: what an operator needs to run Limner."""
