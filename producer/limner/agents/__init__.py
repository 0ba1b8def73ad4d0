"""For runtimes with their own loop: tool definitions, a dispatcher of tool calls, and a note on attachments."""

from limner.agents.replies import Reply
from limner.agents.toolbox import AsyncToolbox, Toolbox

__all__ = ["AsyncToolbox", "Reply", "Toolbox"]
