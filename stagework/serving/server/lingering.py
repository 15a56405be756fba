"""Let a client finish sending a request that has been refused."""

import asyncio
from contextlib import suppress

from starlette.types import ASGIApp, Message, Receive, Scope, Send

_MOST_SECONDS = 10


class LingeringClose:
    """Discard the rest of the body before an answer ends.

    Closing with unread data resets the connection, so the client would never see the cause.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        has_more = True

        async def noting() -> Message:
            nonlocal has_more
            message = await receive()
            has_more = message.get("more_body", False)
            return message

        async def lingering(message: Message) -> None:
            if (
                has_more
                and message["type"] == "http.response.body"
                and not message.get("more_body")
            ):
                await send({**message, "more_body": True})
                with suppress(TimeoutError):
                    async with asyncio.timeout(_MOST_SECONDS):
                        while has_more:
                            await noting()
                message = {"type": "http.response.body"}
            await send(message)

        await self._app(scope, noting, lingering)
