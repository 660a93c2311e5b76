"""The messages between workers and their controller: one JSON object per line. Field names are the format."""

import re
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from huygens import HuygensError

VERSION = 1
DEFAULT_PORT = 29600  # torch's store uses the next port
MAX_RANKS = 512
MAX_LINE_BYTES = 1 << 20
HEARTBEAT_S, SILENCE_TIMEOUT_S = 0.5, 3.0
NO_STEP = -1

Text = Annotated[str, Meta(pattern=r"\A[ -~]{0,1024}\Z")]
Count = Annotated[int, Meta(ge=0, lt=1 << 62)]
Step = Annotated[int, Meta(ge=NO_STEP, lt=1 << 62)]
Rank = Annotated[int, Meta(ge=0, lt=MAX_RANKS)]


class MigrationError(HuygensError):
    """The job cannot go on in this process. The message says why."""


class Worker(msgspec.Struct, frozen=True):
    """One process. Its id is never used again."""

    id: Text
    host: Text
    boot_id: Text


class StartPoint(msgspec.Struct, frozen=True):
    """How a generation begins, once all its ranks have stopped and reported their steps."""

    step: Count  # from a checkpoint, the ranks agree on the step and the donor themselves
    source: Literal["live", "checkpoint", "fresh"]
    donors: Annotated[tuple[Rank, ...], Meta(min_length=1)]
    receivers: tuple[Rank, ...]


class Plan(msgspec.Struct, frozen=True, tag="plan"):
    """All that a controller has decided. Every worker holds a copy, for the next controller."""

    job: Text
    model: Text
    serial: Count
    generation: Count
    ranks: Annotated[tuple[Worker | None, ...], Meta(max_length=MAX_RANKS)]
    leaving: dict[Rank, Worker] = {}  # replaced workers, which still finish the current step
    broken: Count = 0  # collectives of this generation and earlier ones are to be abandoned
    release: StartPoint | None = None  # set once all ranks are ready
    has_trained: bool = False
    waiting: Text = ""  # why the job cannot go on
    savers: tuple[Rank, ...] = ()  # the ranks that write a rescue checkpoint meanwhile
    is_over: bool = False


class Hello(msgspec.Struct, frozen=True, tag="hello"):
    version: int
    worker: Worker
    model: Text  # a digest of the parameters' names, shapes and types
    is_spare: bool
    had_rank: bool = False
    plan: Plan | None = None
    attempt: Count = 0  # so that an abandoned connection cannot replace a later one


class WorkerReport(msgspec.Struct, frozen=True, tag="report"):
    step: Step = NO_STEP  # how many updates its replica has had
    step_s: Annotated[float, Meta(ge=0, le=1e9)] = 0.0  # how long the last took
    joined: Count = 0  # the generation that it trains in
    ready: Count = 0  # the generation that it has stopped for
    failed: Count = 0  # the last generation in which a collective failed
    error: Text = ""
    checkpoint: Step = NO_STEP  # the latest that it can see
    is_done: bool = False
    notice: Text = ""  # for the controller to print


class Dismissal(msgspec.Struct, frozen=True, tag="dismissal"):
    why: Text
    is_refusal: bool = False


class Heartbeat(msgspec.Struct, frozen=True, tag="beat"):
    pass


from_worker = msgspec.json.Decoder(Hello | WorkerReport).decode
from_controller = msgspec.json.Decoder(Plan | Dismissal | Heartbeat).decode
DECODE_ERRORS = msgspec.DecodeError, ValueError, RecursionError


def encode(message: msgspec.Struct) -> bytes:
    return msgspec.json.encode(message) + b"\n"


def printable(message: object) -> str:
    return re.sub(r"[^ -~]+", " ", str(message))[:1024]


def parse_address(address: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:\[([^\]\s]+)\]|([^:\[\]\s]*))(?::([0-9]{1,5}))?", address)
    if not address or not match or not 0 < (port := int(match[3] or DEFAULT_PORT)) < 65535:
        raise ValueError(
            f"an address is HOST, HOST:PORT or [IPv6]:PORT, with a port below 65535, not {address!r}"
        )
    return match[1] or match[2], port
