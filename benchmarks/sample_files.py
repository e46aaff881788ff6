"""Time opening 1,000 sample files of an index of reads, with geoindex's reader and with h5py.

python benchmarks/sample_files.py INDEX
"""

import json
import sys
from itertools import cycle, islice
from pathlib import Path
from time import process_time

import h5py

from geoindex.store.arrays import ArrayFile


def open_by_offset(path: Path) -> tuple:
    file = ArrayFile.open(path, lazy=True)
    return file.metadata, {name: dataset.shape for name, dataset in file.datasets.items()}


def open_with_h5py(path: Path) -> tuple:
    with h5py.File(path, "r", locking=False) as file:
        return json.loads(file.attrs["about"]), {name: dataset.shape for name, dataset in file.items()}


if __name__ == "__main__":
    paths = list(islice(cycle(Path(sys.argv[1]).glob("samples/*.h5")), 1000))
    for open_file in (open_by_offset, open_with_h5py):
        start_time = process_time()
        for path in paths:
            open_file(path)
        print(f"{open_file.__name__}: {process_time() - start_time:.2f} CPU-seconds")
