"""The messages between workers and their controller: one JSON object per line. Field names are the format."""

import re
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

VERSION = 2
DEFAULT_PORT = 29600
MAX_RANKS = 512
MAX_LINE_BYTES = 1 << 20
HEARTBEAT_S, SILENCE_TIMEOUT_S = 0.5, 3.0
NO_STEP = -1

Text = Annotated[str, Meta(pattern=r"\A[ -~]{0,1024}\Z")]
Count = Annotated[int, Meta(ge=0, lt=1 << 62)]
Step = Annotated[int, Meta(ge=NO_STEP, lt=1 << 62)]
Rank = Annotated[int, Meta(ge=0, lt=MAX_RANKS)]
Seconds = Annotated[float, Meta(ge=0, le=1e9)]
Address = tuple[Text, Annotated[int, Meta(ge=0, le=65535)]]  # at which a worker serves what it holds
Replicas = tuple[Rank, ...]  # for each rank, the lowest rank that has the same state


class Greeting(msgspec.Struct, frozen=True):
    """What the first message of a worker has in every version."""

    version: int


class Challenge(msgspec.Struct, frozen=True, tag="challenge"):
    """The first message of each end. The controller's answers the worker's."""

    version: int
    nonce: bytes
    proof: bytes = b""


class Worker(msgspec.Struct, frozen=True):
    """One process. Its id is never used again."""

    id: Text
    host: Text
    boot_id: Text


class Source(msgspec.Struct, frozen=True):
    address: Address
    owner: Rank  # whose state it is: the rank itself, or a replica


class StartPoint(msgspec.Struct, frozen=True):
    """How a generation begins, once all its ranks have stopped and said what they hold."""

    step: Step  # NO_STEP if no step is whole in memory: the ranks then look for a checkpoint
    addresses: tuple[Address, ...]
    backups: tuple[Rank, ...]  # for each rank, the one that keeps its copy if it needs one
    votes_from: Address = ("", 0)
    sources: dict[Rank, Source] = {}  # for each rank that does not hold that step


class Plan(msgspec.Struct, frozen=True, tag="plan"):
    """All that a controller has decided. Every worker holds a copy, for the next controller."""

    job: Text
    model: Text
    serial: Count
    generation: Count
    ranks: Annotated[tuple[Worker | None, ...], Meta(max_length=MAX_RANKS)]
    leaving: dict[Rank, Worker] = {}  # replaced workers, which train until their spares are ready
    is_stopping: bool = False  # they are ready, so earlier generations stop after the current step
    broken: Count = 0  # collectives of this generation and earlier ones are to be abandoned
    release: StartPoint | None = None  # set once all ranks are ready
    setup_from: Address | None = None  # a worker that has the results of the set-up's collectives
    has_trained: bool = False
    waiting: Text = ""  # why the job cannot go on
    rescue_step: Step = NO_STEP  # of which a rescue checkpoint is written meanwhile
    is_over: bool = False
    error: Text = ""  # with which it is over


class Hello(msgspec.Struct, frozen=True, tag="hello"):
    version: int
    worker: Worker
    model: Text  # what all the job's workers have in common
    is_spare: bool
    had_rank: bool = False
    plan: Plan | None = None
    attempt: Count = 0  # so that an abandoned connection cannot replace a later one
    proof: bytes = b""
    local_rank: Count = 0


class Holdings(msgspec.Struct, frozen=True):
    """What a worker that has stopped can give to the next generation."""

    states: tuple[tuple[Step, Rank], ...] = ()
    votes: dict[Step, Replicas] = {}
    reaches: Step = NO_STEP  # a step whose gradients it has, though not yet the state


class Progress(msgspec.Struct, frozen=True):
    step_s: Seconds = 0.0  # of late
    longest_s: Seconds = 0.0
    waited_s: Seconds = 0.0  # of step_s, for other ranks
    lost_s: Seconds = 0.0  # to the change that began this generation
    collective: Text = ""  # in which it waits now
    waiting_s: Seconds = 0.0
    activity: Count = 0  # rises while it runs the model, saves or recovers
    where: Text = ""  # the trainer's line that is running


class Raised(msgspec.Struct, frozen=True):
    message: Text
    where: Text


class WorkerReport(msgspec.Struct, frozen=True, tag="report"):
    address: Address = ("", 0)
    is_set_up: bool = False  # it needs no other rank to get as far as its `Job`
    step: Step = NO_STEP
    joined: Count = 0  # the generation that it trains in
    ready: Count = 0  # the generation that it has stopped for
    holdings: Holdings = Holdings()
    failed: Count = 0  # the last generation in which a collective failed
    error: Text = ""
    progress: Progress = Progress()
    is_preempted: bool = False
    has_left: bool = False  # its loop, before the last step
    is_done: bool = False
    raised: Raised | None = None
    notice: Text = ""  # for the controller to print


class Entry(msgspec.Struct, frozen=True, tag="entry"):
    """A key of torch's rendezvous. The controller passes it on to every rank."""

    generation: Count
    key: str
    value: bytes


class Dismissal(msgspec.Struct, frozen=True, tag="dismissal"):
    why: Text
    is_refusal: bool = False
    is_hung: bool = False


class Heartbeat(msgspec.Struct, frozen=True, tag="beat"):
    pass


Cause = Literal["lost", "error", "hung", "unreachable", "planned"]  # of a move

greeting = msgspec.json.Decoder(Greeting).decode
from_worker = msgspec.json.Decoder(Challenge | Hello | WorkerReport | Entry).decode
from_controller = msgspec.json.Decoder(Challenge | Plan | Entry | Dismissal | Heartbeat).decode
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
