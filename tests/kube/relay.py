"""The faults that the tests of watches and writes put on the sandbox's proxy."""

import asyncio
import json

from aiohttp import web

from extender.sandbox.proxy import failure, hang_up


class Relay:
    def __init__(self, proxy):
        self.kubeconfig = proxy.kubeconfig
        self.requests = []
        # "status" or "event": how watches are told that their place in the history is gone.
        self.expire_watches = None
        self.lose_replies_to = set()
        self.revoked_token = None
        self.open = asyncio.Event()
        self.open.set()
        self._proxy = proxy
        self._watches = []
        self._silent_watch = None
        proxy.intercept = self._intercept

    @property
    def watching(self):
        return any(request.transport for request in self._watches)

    def cut_watches(self):
        while self._watches:
            hang_up(self._watches.pop())

    async def silence_watch(self):
        """Return once the client is on a watch that stays open but never says another word."""
        self._silent_watch = opened = asyncio.Event()
        self.cut_watches()
        await opened.wait()

    async def _intercept(self, request):
        self.requests.append((request.method, request.path))
        await self.open.wait()
        if request.headers["Authorization"] == f"Bearer {self.revoked_token}":
            return failure(401, "Unauthorized")
        if request.method in self.lose_replies_to:
            await self._proxy.deliver(request)
            return hang_up(request)
        return await self._intercept_watch(request) if "watch" in request.query else None

    async def _intercept_watch(self, request):
        if self.expire_watches == "status":
            return failure(410, "too old")
        if self.expire_watches == "event":
            event = {"type": "ERROR", "object": {"kind": "Status", "code": 410}}
            return web.Response(text=json.dumps(event) + "\n")
        if opened := self._silent_watch:
            self._silent_watch = None
            await web.StreamResponse().prepare(request)
            opened.set()
            await asyncio.Event().wait()
        self._watches.append(request)
        return None
