import pytest

from lineal._fit import exact
from lineal._sources.text import chunks


@pytest.fixture(params=["small", "blas", "compiled"])
def path(request, monkeypatch):
    """Send a small input down each of the paths that inputs of different sizes take."""
    if request.param != "small":
        monkeypatch.setattr(exact, "_SMALL_VALUES", 0)
    if request.param == "compiled":
        monkeypatch.setattr(exact, "_COMPILED_VALUES", 0)
        monkeypatch.setattr(exact, "_COMPILED_FILE_VALUES", 0)
    return request.param


@pytest.fixture
def small_chunks(monkeypatch):
    """Cut text files into many chunks."""
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 2000)
    monkeypatch.setattr(chunks, "_TAIL_BYTES", 500)


@pytest.fixture
def write(tmp_path):
    def write_file(content, name="data.csv"):
        file = tmp_path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return file

    return write_file
