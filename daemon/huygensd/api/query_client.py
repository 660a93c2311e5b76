"""Asks other hosts for what this one does not know, repeating questions until they are answered."""

import asyncio
import contextlib
import functools
import random
import secrets
import time
from collections.abc import Callable

from msgspec.structs import replace

from huygens._errors import HuygensError, Timeout, Unavailable, UnknownHost
from huygens._fabric import FabricLink, FabricRoute
from huygens._types import Delay, HostClock
from huygens.core.protocol.messages import Answer, Command, PathQuestion, Query, Reply, Subject
from huygens.core.queries import answers
from huygens.core.tuning import CORE
from huygensd.api.tuning import API
from huygensd.threads import in_thread

_MAX_PAGES = answers.MAX_BYTES // answers.PAGE_BYTES


def _query(question: PathQuestion | Subject, edition: int = 0, page: int = 0) -> Query:
    return Query(secrets.randbits(62), question, edition, page)


class QueryClient:
    def __init__(
        self, send: Callable[[Query | Command], bool], latest_reply: Callable[[], Reply | None]
    ) -> None:
        self._send, self._latest_reply = send, latest_reply
        self._waiting: dict[int, asyncio.Future[Answer]] = {}
        self._hosts: list[str] = []
        self._hosts_digest = 0
        self._hosts_due: float | None = None
        self._hosts_lock = asyncio.Lock()

    async def delay(self, question: PathQuestion, timeout_s: float) -> Delay:
        return answers.read_path((await self._ask(_query(question), timeout_s)).data)

    async def delays(self) -> list[Delay]:
        return await in_thread(
            functools.partial(answers.read_paths, await self._fetch("paths", API.page_timeout_s))
        )

    def _need_flows(self) -> None:
        if (reply := self._latest_reply()) and reply.routes_digest is None:
            raise Unavailable(
                f"{reply.coordinator} runs a release that does not trace the fabric: upgrade it"
            )

    async def fabric(self) -> list[FabricLink]:
        self._need_flows()
        return await in_thread(
            functools.partial(answers.read_fabric, await self._fetch("fabric", API.page_timeout_s))
        )

    async def trace(self, question: PathQuestion, timeout_s: float) -> list[FabricRoute]:
        """The sender knows the hops, and the receiver knows the loss and the delay."""
        self._need_flows()
        deadline = time.monotonic() + timeout_s
        while True:
            traced = answers.read_hops(
                (await self._ask(_query(replace(question, about="hops")), API.trace_question_s)).data
            )
            about_flows = replace(question, network=traced.network, about="flows")
            figures = answers.read_flows((await self._ask(_query(about_flows), API.trace_question_s)).data)
            is_measured = bool(figures) and all(each.sent >= API.trace_probes for each in figures)
            if (traced.is_complete and is_measured) or time.monotonic() + API.trace_gap_s > deadline:
                return answers.join_routes(question.src, question.dst, traced, figures)
            await asyncio.sleep(API.trace_gap_s)

    async def clocks(self) -> list[HostClock]:
        return await in_thread(
            functools.partial(answers.read_clocks, await self._fetch("clocks", API.page_timeout_s))
        )

    async def members(self, timeout_s: float = API.page_timeout_s) -> list[answers.MemberRow]:
        return await in_thread(
            functools.partial(answers.read_members, await self._fetch("members", timeout_s))
        )

    async def command(self, command: Command) -> int:
        """Returns the incident log's serial once the leader has carried it out."""
        try:
            return (await self._ask(command, API.command_timeout_s)).edition
        except Timeout:
            raise Unavailable(
                "no leader answered, so this may not have been done: try again. `huygens status` says more."
            ) from None

    async def hosts(self) -> list[str]:
        """The members' names, as last known."""
        await self._refresh_hosts(urgent=not self._hosts)
        return self._hosts

    async def keep_hosts(self) -> None:
        """In a large mesh the list is fetched only for a program that asks."""
        while True:
            await asyncio.sleep(API.keep_hosts_s)
            if (reply := self._latest_reply()) and reply.hosts <= CORE.large_mesh_hosts:
                await self._refresh_hosts(urgent=False)

    async def _refresh_hosts(self, *, urgent: bool) -> None:
        """Every host hears of a change in the same second, so in a large mesh each waits for its turn."""
        async with self._hosts_lock:
            reply = self._latest_reply()
            if not reply or reply.membership_digest == self._hosts_digest:
                return
            if self._hosts_due is None:
                turns_s = max(reply.hosts - API.fetches_at_once, 0) / API.fetches_per_s
                self._hosts_due = time.monotonic() + random.uniform(0, turns_s)
            if urgent or time.monotonic() >= self._hosts_due:
                self._hosts_due = None
                with contextlib.suppress(HuygensError):
                    self._hosts_digest, self._hosts = answers.read_hosts(
                        await self._fetch("hosts", API.hosts_timeout_s)
                    )

    def take_answer(self, answer: Answer) -> None:
        if (waiting := self._waiting.get(answer.id)) and not waiting.done():
            waiting.set_result(answer)

    async def _fetch(self, subject: Subject, timeout_s: float) -> bytes:
        first = await self._ask(_query(subject), timeout_s)
        rest = [
            await self._ask(_query(subject, first.edition, page), timeout_s)
            for page in range(1, min(first.pages, _MAX_PAGES))
        ]
        return b"".join(answer.data for answer in (first, *rest))

    async def _ask(self, query: Query | Command, timeout_s: float) -> Answer:
        loop, refusal = asyncio.get_running_loop(), ""
        deadline, why = loop.time() + timeout_s, "no answer came from the mesh"
        try:
            while (left_s := deadline - loop.time()) > 0:
                self._waiting[query.id] = waiting = loop.create_future()
                if not self._send(query):
                    raise Unavailable("no coordinator can be reached. `huygens status` says why.")
                await asyncio.wait([waiting], timeout=min(API.repeat_s, left_s))
                if not waiting.done():
                    continue
                answer: Answer = waiting.result()
                if answer.outcome == "ok":
                    return answer
                if answer.outcome != "pending":
                    raise (UnknownHost if answer.outcome == "unknown" else Unavailable)(answer.reason)
                why, refusal = "probing has begun, but no samples came", answer.reason
                await asyncio.sleep(min(API.poll_s, left_s))
        finally:
            self._waiting.pop(query.id, None)
        raise Unavailable(refusal) if refusal else Timeout(f"{why} within {timeout_s:g} s")
