"""The chores that no job waits for: the journal, erasures, retention, and the sweep of orphans."""

from limner_shared.upkeep.chores import keep_up
from limner_shared.upkeep.journal import flush

__all__ = ["flush", "keep_up"]
