"""What the producer and the workers both need: values, config, tools, the store and the bucket."""
