"""What does HEIR's MNIST network gain? It runs at its own flags, with HEIR's trained weights, on a drawn 7.

python -m benchmarks.mnist HEIR_CHECKOUT
"""

import argparse
import sys
import zipfile
from pathlib import Path

import numpy as np

import heirlog
from benchmarks import suite
from heirlog.ir.arrays import Array

FLAGS = (
    "'--torch-linalg-to-ckks=min-slot-count=1024 greedy-modulus-switch-after-mul=true greedy-level-budget=40"
    " first-mod-bits=55'"
)
_SHAPES = ((512, 784), (512,), (10, 512), (10,))
_MEAN, _DEVIATION = 0.1307, 0.3081


def weights(model: Path) -> list[Array]:
    """A traced PyTorch model is an archive, with each tensor in a file of its own."""
    with zipfile.ZipFile(model) as archive:
        stored = [np.frombuffer(archive.read(name), "<f4") for name in archive.namelist() if "/data/" in name]
    return [next(data for data in stored if data.size == np.prod(shape)).reshape(shape) for shape in _SHAPES]


def seven() -> Array:
    image = np.zeros((28, 28))
    image[6:8, 7:21] = 1
    for row in range(15):
        image[8 + row, 19 - row * 3 // 5 : 21 - row * 3 // 5] = 1
    return ((image - _MEAN) / _DEVIATION).reshape(1, -1)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("heir", type=Path, help="a checkout of google/heir")
    folder = parser.parse_args().heir / "tests" / "Examples" / "common" / "mnist"
    module, options = heirlog.load(folder / "mnist.mlir"), heirlog.Options(scheme="ckks", engine="clingo")
    arguments = [*weights(folder / "data" / "traced_model.pt"), seven()]
    # HEIR's polynomial is far from a ReLU, so only the digit is held to the source.
    settings = {"heir_options": FLAGS, "fit_tolerance": 10}
    report = heirlog.compare(module, options, arguments, **settings)
    print(suite.HEADER, suite.row("mnist", "ckks", report), sep="\n")
    runs = (
        heirlog.run(module, options, arguments),
        heirlog.run(module, options, arguments, backend="lattigo", **settings),
    )
    clear, decrypted = (int(np.argmax(ran["results"][0])) for ran in runs)
    print(f"digit: {clear} from the source, {decrypted} from our Go")
    return suite.exit_status([report], 1) or int(clear != decrypted)


if __name__ == "__main__":
    sys.exit(main())
