"""A checkpoint whose state is spread over the ranks: a folder of torch.distributed.checkpoint.

Torch's `save` would need collectives, which a lost rank breaks. So each part is written alone, by any process
that holds it, and whichever finds all the parts there writes the metadata.
"""

import contextlib
import dataclasses
import hashlib
import io
import os
import pickle
import zlib
from pathlib import Path
from typing import Any

import msgspec
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.default_planner import create_default_global_save_plan
from torch.distributed.checkpoint.metadata import ChunkStorageMetadata, MetadataIndex, TensorProperties
from torch.distributed.checkpoint.planner import TensorWriteData, WriteItem, WriteItemType
from torch.distributed.checkpoint.planner_helpers import create_read_items_for_chunk_list

from huygens.migration._checkpoints.archive import UnusableCheckpoint, reading
from huygens.migration._state.leaves import dotted, leaves
from huygens.migration._state.packing import unpack
from huygens.migration._state.snapshot import Header, Snapshot, TensorSpec, memory

_MANIFEST = "huygens.msgpack"


class _Part(msgspec.Struct):
    header: Header
    paths: list[list[str]]  # of each tensor in the state
    checksums: list[int]
    problem: str  # that makes it not finite
    aliases: dict[int, list[list[str]]] = {}  # the other paths of a tied weight


class Manifest(msgspec.Struct):
    version: int
    step: int
    ranks: list[bytes]
    replicas: tuple[int, ...]  # for each rank, the part that has its state
    renamed: dict[int, set[int]] = {}  # by part, the tensors whose usual key another part has taken
    sizes: dict[str, int] = {}  # of the files
    problem: str = ""
    checksums: list[int] = []  # of `ranks`, and of each part's file


def _part_path(folder: Path, part: int) -> Path:
    return folder / f"part-{part}.msgpack"


def _write_file(path: Path, data: bytes) -> None:
    with (new := path.with_suffix(".new")).open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    new.replace(path)


def _claim(path: Path) -> bool:
    with contextlib.suppress(FileExistsError):
        path.open("x").close()
        return True
    return False


def _chunk(spec: TensorSpec) -> ChunkStorageMetadata:
    offsets = spec.sharding.offsets if spec.sharding else (0,) * len(spec.shape)
    return ChunkStorageMetadata(torch.Size(offsets), torch.Size(spec.shape))


def _item(key: str, spec: TensorSpec) -> WriteItem:
    size = torch.Size(spec.sharding.shape if spec.sharding else spec.shape)
    data = TensorWriteData(chunk := _chunk(spec), TensorProperties(spec.torch_dtype), size)
    return WriteItem(MetadataIndex(key, chunk.offsets), WriteItemType.SHARD, tensor_data=data)


def _crc(tensor: torch.Tensor) -> int:
    return zlib.crc32(memory(tensor.contiguous()))


class _Writer(dcp.DefaultSavePlanner):
    def __init__(self, tensors: list[torch.Tensor]) -> None:
        self._tensors = tensors

    def resolve_data(self, write_item: WriteItem) -> torch.Tensor:
        return self._tensors[int(write_item.index.fqn)]


def write_part(folder: Path, part: int, snapshot: Snapshot, problem: str) -> None:
    """Unless another process has begun it. It is read back from the disk."""
    if not _claim(folder / f"part-{part}.claim"):
        return
    specs, tensors = snapshot.header.specs, snapshot.block.views
    found: list[list[list[str]]] = [[] for _ in specs]
    for path, each in leaves(unpack(snapshot.header.structure, list(map(slice, range(len(specs)))))):
        if isinstance(each, slice):
            found[each.stop].append(list(map(str, path)))
    paths = [each[0] if each else ["other", str(index)] for index, each in enumerate(found)]
    aliases = {
        index: tied
        for index, each in enumerate(found)
        if (tied := [path for path in each[1:] if path[0] == "model"])
    }
    writer = dcp.FileSystemWriter(folder, per_thread_copy_ahead=0)
    writer.set_up_storage_writer(False, rank=part, use_collectives=False)
    plan = writer.prepare_local_plan(
        dcp.SavePlan([_item(str(index), each) for index, each in enumerate(specs)])
    )
    results, checksums = writer.write_data(plan, _Writer(tensors)).wait(), list(map(_crc, tensors))
    for name in {each.storage_data.relative_path for each in results}:
        with (folder / name).open("rb") as file, reading():
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            for each in (each for each in results if each.storage_data.relative_path == name):
                file.seek(each.storage_data.offset)
                tensor = torch.load(io.BytesIO(file.read(each.storage_data.length)), weights_only=True)
                if _crc(tensor) != checksums[int(each.index.fqn)]:
                    raise ValueError(f"{dotted(tuple(paths[int(each.index.fqn)]))} reads back wrong")
    _write_file(folder / f"part-{part}.results", pickle.dumps(results))
    _write_file(
        _part_path(folder, part),
        msgspec.msgpack.encode(_Part(snapshot.header, paths, checksums, problem, aliases)),
    )


def _key(path: list[str], part: int, *, is_renamed: bool) -> tuple[str, ...]:
    return ("ranks", str(part), *path) if is_renamed else tuple(path)


def finish(folder: Path, manifest: Manifest) -> bool:
    """True for the one process that finds every part written. A tensor that ranks share is listed once."""
    parts = sorted(set(manifest.replicas))
    if not all(_part_path(folder, each).exists() for each in parts) or not _claim(folder / "finish.claim"):
        return False
    items, results, paths = [], [], {}
    kinds, chunks = dict[str, object](), dict[MetadataIndex, tuple[tuple[int, ...], int]]()
    manifest.checksums = [zlib.crc32(b"".join(manifest.ranks))]
    for number in parts:
        part = msgspec.msgpack.decode(data := _part_path(folder, number).read_bytes(), type=_Part)
        manifest.checksums.append(zlib.crc32(data))
        manifest.problem = manifest.problem or part.problem
        for result in pickle.loads((folder / f"part-{number}.results").read_bytes()):
            spec, checksum = part.header.specs[index := int(result.index.fqn)], part.checksums[index]
            kind = spec.dtype, spec.sharding.shape if spec.sharding else spec.shape
            if spec.sharding and not spec.nbytes:
                continue
            item = _item(key := dotted(tuple(part.paths[index])), spec)
            is_new = item.index not in chunks
            is_renamed = kinds.setdefault(key, kind) != kind or chunks.setdefault(
                item.index, (spec.shape, checksum)
            ) != (spec.shape, checksum)
            if is_renamed:
                manifest.renamed.setdefault(number, set()).add(index)
            for name in [part.paths[index], *part.aliases.get(index, ())] if is_new or is_renamed else ():
                path = _key(name, number, is_renamed=is_renamed)
                items.append(item := _item(dotted(path), spec))
                results.append(dataclasses.replace(result, index=item.index))
                paths[item.index.fqn] = path
    _, metadata = create_default_global_save_plan([dcp.SavePlan(items)], rewrite_index_hints=False)
    dcp.FileSystemWriter(folder).finish(dataclasses.replace(metadata, planner_data=paths), [results])
    for each in folder.glob("*.results"):
        each.unlink()
    manifest.sizes = {each.name: each.stat().st_size for each in folder.iterdir() if each.suffix != ".claim"}
    _write_file(folder / _MANIFEST, msgspec.msgpack.encode(manifest))
    return True


def remove_claims(folder: Path) -> None:
    """Once the folder has its name, and no process can begin a part in it."""
    for each in folder.glob("*.claim"):
        each.unlink()


def read_version(folder: Path) -> Any:
    with reading():
        return msgspec.msgpack.decode((folder / _MANIFEST).read_bytes())["version"]


def read_manifest(folder: Path) -> Manifest:
    with reading():
        return msgspec.msgpack.decode((folder / _MANIFEST).read_bytes(), type=Manifest)


def fingerprint(folder: Path) -> str:
    manifest = read_manifest(folder)
    return hashlib.blake2b(repr((manifest.step, manifest.checksums)).encode(), digest_size=8).hexdigest()


def verify(folder: Path) -> None:
    """By the files' sizes alone. No one process could read all the shards in good time."""
    manifest = read_manifest(folder)
    with reading():
        if any((folder / name).stat().st_size != size for name, size in manifest.sizes.items()):
            raise ValueError("a file has the wrong size")


class _Reader(dcp.DefaultLoadPlanner):
    def __init__(self, wanted: dict[str, tuple[TensorSpec, torch.Tensor]]) -> None:
        super().__init__()
        self._wanted = wanted

    def create_local_plan(self) -> dcp.LoadPlan:
        stored: Any = self.metadata and self.metadata.state_dict_metadata
        wanted = ((key, [_chunk(spec)]) for key, (spec, _) in self._wanted.items())
        return dcp.LoadPlan(
            [
                each
                for key, chunks in wanted
                for each in create_read_items_for_chunk_list(key, stored[key], chunks)
            ]
        )

    def lookup_tensor(self, index: MetadataIndex) -> torch.Tensor:
        return self._wanted[index.fqn][1]


def read_part(folder: Path, manifest: Manifest, rank: int) -> Snapshot:
    number = manifest.replicas[rank]
    with reading():
        data, place = _part_path(folder, number).read_bytes(), sorted(set(manifest.replicas)).index(number)
        if [zlib.crc32(b"".join(manifest.ranks)), zlib.crc32(data)] != [
            manifest.checksums[0],
            manifest.checksums[place + 1],
        ]:
            raise ValueError("a checksum is wrong")
        part = msgspec.msgpack.decode(data, type=_Part)
        snapshot, renamed = Snapshot(part.header), manifest.renamed.get(number, set())
        wanted = {
            dotted(_key(path, number, is_renamed=index in renamed)): (spec, view)
            for index, (path, spec, view) in enumerate(
                zip(part.paths, part.header.specs, snapshot.block.views, strict=True)
            )
            if spec.nbytes
        }
        reader, planner = dcp.FileSystemReader(folder), _Reader(wanted)
        planner.set_up_planner({}, metadata := reader.read_metadata())
        reader.set_up_storage_reader(metadata, False)
        reader.read_data(planner.create_local_plan(), planner).wait()
    for path, view, checksum in zip(part.paths, snapshot.block.views, part.checksums, strict=True):
        if _crc(view) != checksum:
            raise UnusableCheckpoint(f"it is damaged ({dotted(tuple(path))} has the wrong checksum)")
    return snapshot
