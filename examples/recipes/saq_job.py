import httpx

from frequent_failure import attempt, transient


@attempt(lambda ctx, **_: ctx["job"].attempts, of=lambda ctx, **_: ctx["job"].retries)
@transient
async def fetch(ctx, *, url):
    async with httpx.AsyncClient() as client:
        (await client.get(url)).raise_for_status()
