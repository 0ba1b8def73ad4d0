"""What the gateway takes. The HTTP client reads these too, so this imports nothing."""

# The largest image, of 64 MiB, fits as a data: URL.
MAX_BODY_BYTES = 96 << 20
MAX_HEADER_BYTES = 256 << 10
MAX_HELD_BYTES = 256 << 20
# A body this small is worth no thread, and is never refused for the room that others take.
SMALL_BODY_BYTES = 64 << 10
MAX_JSON_VALUES = 500_000
MAX_DEPTH = 100
SILENCE_S = 30

MAX_BATCH = 1000
MAX_PAGE = 200
MAX_WAIT_S = 600
