"""The same job on each queue: call the provider, fetch the image, measure it, store it, record it, announce it."""
