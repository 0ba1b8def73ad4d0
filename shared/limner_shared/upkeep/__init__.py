from limner_shared.backend import Backend


async def keep_up(backend: Backend) -> None: ...
