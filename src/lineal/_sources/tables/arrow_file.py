"""Arrow IPC (Feather) files, in the file or the stream format."""

from collections.abc import Iterator

import pyarrow as pa

from lineal._errors import InputError
from lineal._sources.locations import File
from lineal._sources.memory.frames import Frame
from lineal._sources.source import Source
from lineal._sources.streams import Stream
from lineal._text import reason

MAGIC = b"ARROW1"


def open_arrow_file(location: File) -> Source:
    name = location.name

    def pieces() -> Iterator[Source]:
        try:
            with location.open() as file:
                is_stream = file.read(len(MAGIC)) != MAGIC
                file.seek(0)
                batches = reader = (pa.ipc.open_stream if is_stream else pa.ipc.open_file)(file)
                if not is_stream:
                    batches = map(reader.get_batch, range(reader.num_record_batches))
                first_row = 1
                for batch in batches:
                    batch.validate(full=True)
                    yield Frame(batch, name, first_row)
                    first_row += batch.num_rows
        except (OSError, pa.ArrowException) as error:
            raise InputError(
                f"{name} is not a whole Arrow file; it may be truncated: {reason(error)}."
            ) from None

    return Stream(name, pieces, repeatable=True)
