"""How long does `linear` take on a large map? The diagonals are the rows of a public matrix.

python -m benchmarks.linear [--diagonals 4096]
"""

import argparse

import heirlog


def dense_map(diagonals: int) -> str:
    """One rotation and one product for each diagonal."""
    vector, matrix = f"tensor<1x{diagonals}xf32>", f"tensor<{diagonals}x{diagonals}xf32>"
    lines = [f"func.func @f(%x: {vector} {{secret.secret}}, %m: {matrix}) -> {vector} {{"]
    for k in range(diagonals):
        lines += [
            f"  %k{k} = arith.constant {k} : index",
            f"  %r{k} = tensor_ext.rotate %x, %k{k} : {vector}, index",
            f"  %d{k} = tensor.extract_slice %m[{k}, 0] [1, {diagonals}] [1, 1] : {matrix} to {vector}",
            f"  %{'p' if k else 's'}{k} = arith.mulf %r{k}, %d{k} : {vector}",
            *([f"  %s{k} = arith.addf %s{k - 1}, %p{k} : {vector}"] if k else []),
        ]
    return "\n".join([*lines, f"  return %s{diagonals - 1} : {vector}", "}", ""])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--diagonals", type=int, default=4096)
    module = heirlog.parse(dense_map(parser.parse_args().diagonals))
    for check in (False, True):
        report = heirlog.optimise(module, heirlog.Options(passes=("linear",), engine="clingo", check=check)).report
        counts = f"rotations {report['before']['rotations']} -> {report['after']['rotations']}"
        times = f"{report['seconds']['linear']:.1f} s in the pass, {sum(report['seconds'].values()):.1f} s in all"
        print(f"{counts}: {times}; validation: {report['linear']['validation']}")


if __name__ == "__main__":
    main()
