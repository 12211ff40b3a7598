"""Arrow IPC (Feather) files, in the file or the stream format."""

from collections.abc import Iterator

import pyarrow as pa

from lineal._sources.arrow import refusing
from lineal._sources.locations import File
from lineal._sources.memory.frames import frames_of
from lineal._sources.source import Source
from lineal._sources.streams import Stream

MAGIC = b"ARROW1"


def open_arrow_file(location: File) -> Source:
    name = location.name
    return Stream(name, lambda: frames_of(_batches(location), name, first_row=1), repeatable=True)


def _batches(location: File) -> Iterator[pa.RecordBatch]:
    fault = f"{location.name} is not a whole Arrow file; it may be truncated"
    with refusing(fault), location.open() as file:
        is_stream = file.read(len(MAGIC)) != MAGIC
        file.seek(0)
        batches = reader = (pa.ipc.open_stream if is_stream else pa.ipc.open_file)(file)
        if not is_stream:
            batches = map(reader.get_batch, range(reader.num_record_batches))
        for batch in batches:
            batch.validate(full=True)
            yield batch
