"""Limner beside Dramatiq, Celery and Taskiq."""
