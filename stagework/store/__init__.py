"""The stored forms of data: HDF5 tables and fitted normalisers."""
