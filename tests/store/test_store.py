import h5py
import numpy as np
import pytest

from stagework.core.errors import StageworkError
from stagework.store.columns import Table
from stagework.store.hdf5 import TableWriter, read_table, write_table


@pytest.mark.parametrize("longest", [4, 400])
def test_blocks_read_back_as_one_table(tmp_path, longest):
    rng = np.random.default_rng(0)
    ragged = [rng.normal(size=(length, 2)) for length in rng.integers(0, longest, 50)]
    texts = [f"é{'字' * (row % 4)}" * (row % 3) for row in range(50)]
    dense = rng.integers(0, 9, (50, 3))
    with TableWriter(tmp_path / "t.h5", {"fact": 1}) as writer:
        for part in (slice(0, 7), slice(7, 8), slice(8, 50)):
            writer.append(
                Table({"ragged": ragged[part], "text": texts[part], "dense": dense[part]})
            )

    rows = rng.integers(0, 50, 30)
    taken = read_table(tmp_path / "t.h5").take(rows)
    assert taken.meta == {"fact": 1}
    assert list(taken["text"]) == [texts[row] for row in rows]
    assert np.array_equal(taken["dense"], dense[rows])
    assert all(
        np.array_equal(got, ragged[row]) for got, row in zip(taken["ragged"], rows, strict=True)
    )
    with h5py.File(tmp_path / "t.h5") as file:
        assert np.array_equal(file["ragged/values"], np.concatenate(ragged))
        assert file["dense"].chunks is None


def test_a_newer_or_damaged_table_is_refused(tmp_path):
    path = tmp_path / "t.h5"
    write_table(path, Table({"x": np.arange(1000)}))
    with h5py.File(path, "r+") as file:
        file.attrs["format_version"] = 99
    with pytest.raises(StageworkError, match="format version 99"):
        read_table(path)
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(StageworkError, match="damaged"):
        read_table(path)
