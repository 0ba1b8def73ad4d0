"""The local stack: real Redis and MinIO, with no root and no Docker."""
