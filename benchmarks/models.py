"""Do models from PyTorch keep their precision under encryption? Every input of each is run on Lattigo.

    python -m benchmarks.models ../shared/models [NAME...]

NAME.mlir is as torch-mlir prints it, and NAME.npz has `inputs` and PyTorch's `outputs`.

A digits_ model is calibrated on digits_samples.npy, with precision 0.5. It must be within that on 99% of its inputs,
read PyTorch's digit on 96%, and need no bootstrap. A layer_ model has its inputs as samples, and must be within 0.02
on all of them. An input that the code refuses is a miss. The exit status is 1 if a model falls short.
"""

import argparse
import sys
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np

import heirlog
from heirlog.support.units import byte_size

HEADER = (
    "| Model | E | Inputs | Within E | Same digit | Largest error | Time, ms | Ring size | Bootstraps | Public keys |"
)


class Goal(NamedTuple):
    """`within` and `same_digit` are percentages of the inputs. With no file of `samples`, the inputs serve."""

    precision: float
    within: int
    same_digit: int = 0
    samples: str = ""
    may_bootstrap: bool = True


GOALS = {"digits": Goal(0.5, 99, 96, "digits_samples.npy", may_bootstrap=False), "layer": Goal(0.02, 100)}


class Answer(NamedTuple):
    error: float
    same_digit: bool
    seconds: float


@dataclass(frozen=True)
class Outcome:
    """The inputs that were refused have no answer."""

    goal: Goal
    inputs: int
    answers: list[Answer]
    report: dict[str, Any]

    @property
    def within(self) -> int:
        return sum(each.error <= self.goal.precision for each in self.answers)

    @property
    def same_digit(self) -> int:
        return sum(each.same_digit for each in self.answers)

    @property
    def meets_goal(self) -> bool:
        return (
            100 * self.within >= self.goal.within * self.inputs
            and 100 * self.same_digit >= self.goal.same_digit * self.inputs
            and (self.goal.may_bootstrap or not self.report["after"]["bootstraps"])
        )

    def cells(self) -> list[object]:
        parameters, answers = self.report["parameters"], self.answers
        return [
            *(self.goal.precision, self.inputs, self.within, self.same_digit if self.goal.same_digit else ""),
            f"{np.max([each.error for each in answers]):.2g}" if answers else "",
            f"{1000 * median(each.seconds for each in answers):.0f}" if answers else "",
            *(parameters["ring_size"], self.report["after"]["bootstraps"]),
            byte_size(parameters["file_bytes"]["public_keys"]),
        ]


def goal_of(source: Path) -> Goal | None:
    return GOALS.get(source.stem.partition("_")[0])


def measure(source: Path, goal: Goal) -> Outcome:
    """Each input that misses is named on standard error."""
    data, answers = dict(np.load(source.with_suffix(".npz"))), []
    samples = np.load(source.with_name(goal.samples)) if goal.samples else data["inputs"]
    with heirlog.encrypted(heirlog.load(source), secret=0, samples=samples, precision=goal.precision) as model:
        for index, (given, expected) in enumerate(zip(data["inputs"], data["outputs"], strict=True)):
            try:
                found = np.reshape(model(given), expected.shape)
            except heirlog.HeirlogError as refusal:
                print(f"{source.stem}, input {index}: refused: {refusal}", file=sys.stderr)
                continue
            assert model.seconds is not None
            error, digit, theirs = float(np.abs(found - expected).max()), found.argmax(), expected.argmax()
            answers.append(Answer(error, bool(digit == theirs), model.seconds))
            if not error <= goal.precision:
                print(f"{source.stem}, input {index}: off by {error:.3g}", file=sys.stderr)
            if goal.same_digit and digit != theirs:
                lead = f"{expected[theirs] - expected[digit]:.2g}"
                print(
                    f"{source.stem}, input {index}: reads {digit}, not {theirs}, which led by {lead}", file=sys.stderr
                )
        return Outcome(goal, len(data["inputs"]), answers, model.report)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="only these models")
    arguments = parser.parse_args()
    sources = [arguments.folder / f"{name}.mlir" for name in arguments.names] or sorted(arguments.folder.glob("*.mlir"))
    goals = {source: goal for source in sources if (goal := goal_of(source))}
    if not goals or len(goals) < len(sources):
        parser.error("there must be models, and each name must start with digits_ or layer_")
    print(HEADER, "|---|" + "---:|" * 9, sep="\n", flush=True)
    short = []
    for source, goal in goals.items():
        try:
            outcome = measure(source, goal)
        except heirlog.HeirlogError as fault:
            print(fault, file=sys.stderr)
            short.append(source.stem)
            continue
        print(f"| `{source.stem}` | {' | '.join(map(str, outcome.cells()))} |", flush=True)
        short += [] if outcome.meets_goal else [source.stem]
    print(f"\nshort of the goal: {', '.join(short) or 'none'}")
    return int(bool(short))


if __name__ == "__main__":
    sys.exit(main())
