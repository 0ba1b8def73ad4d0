"""The worker side: the broker, the steps of a job, provider adapters and the provider simulator."""
