from limner_shared.config.loading import load_config, parse_config
from limner_shared.config.schema import CALLBACK_POOL, LOCAL_POOL, Config

__all__ = ["CALLBACK_POOL", "LOCAL_POOL", "Config", "load_config", "parse_config"]
