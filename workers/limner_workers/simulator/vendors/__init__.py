"""One file for each vendor."""

from ..vendor import Vendor
from .ark import Ark
from .dashscope import DashScope
from .llamacpp import LlamaCpp
from .minimax import MiniMax
from .ollama import Ollama
from .openai import OpenAI
from .vllm import VLLM

VENDORS: tuple[type[Vendor], ...] = (Ark, MiniMax, OpenAI, VLLM, Ollama, LlamaCpp, DashScope)
