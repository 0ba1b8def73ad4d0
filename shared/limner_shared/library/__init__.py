"""The image library: records and a search index in Redis, originals and thumbnails in the bucket."""

from limner_shared.library.deleting import expire_assets
from limner_shared.library.records import count_assets, pack
from limner_shared.library.restoring import restore
from limner_shared.library.view import Library, open_permalink

__all__ = ["Library", "count_assets", "expire_assets", "open_permalink", "pack", "restore"]
