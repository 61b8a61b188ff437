"""The placement problem as plain data, and the plan that a choice of degrees implies. See docs/placement.md.

The program is seen without its relinearizations and modreduces. On the way from its site to a use, a ciphertext goes
through numbered steps, each made at most once per block and shared by all uses below it: step 0 relinearizes, step 1
is the modreduce that a deferred site owes, and steps from 2 up are the modreduces that the program put on this use.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

RELINEARIZE, OWED_MODREDUCE = 0, 1


class Site(NamedTuple):
    """An op, or a group of values that region flow ties together.

    A `fixed` site takes degree 1 and gives `degree`; a `product` adds its operands' degrees; a `sum` takes the highest.
    A deferrable site may run before the last modreduce on each of its operands. The two costs are totals over all
    executions: for each degree above 1, and for being deferred.
    """

    rule: Literal["fixed", "product", "sum"]
    degree: int = 1
    deferrable: bool = False
    quadratic_cost: int = 0
    deferred_cost: int = 0


class Definition(NamedTuple):
    """A value that `site` defines in `block`. `step_costs` are for one execution of each step."""

    site: int
    block: int
    step_costs: Sequence[int]


class Operand(NamedTuple):
    """`site` takes `value` in `block`, after `drops` modreduces. If `exact`, it must arrive with the site's degree."""

    value: int
    site: int
    block: int
    drops: int = 0
    exact: bool = False


@dataclass
class Problem:
    """Blocks form a forest by `parents`, and `weights` say how often each runs.

    Sites and uses are in program order. With `per_degree`, relinearizing from degree d costs d - 1 times as much.
    """

    parents: list[int] = field(default_factory=lambda: [0])
    weights: list[int] = field(default_factory=lambda: [1])
    sites: list[Site] = field(default_factory=list)
    values: list[Definition] = field(default_factory=list)
    uses: list[Operand] = field(default_factory=list)
    max_degree: int = 2
    per_degree: bool = False

    def path(self, home: int, block: int) -> list[int]:
        """The blocks from `block` up to `home`, both included."""
        blocks = [block]
        while blocks[-1] != home:
            blocks.append(self.parents[blocks[-1]])
        return blocks


@dataclass
class Plan:
    """`degrees` and `deferred` are by site, and `taken` is by use: the steps that its value has been through.

    `steps` gives the blocks in which each (value, step) is made. `optimal` is set only on a solver's proof.
    """

    degrees: list[int]
    deferred: list[bool]
    taken: list[tuple[int, ...]]
    steps: dict[tuple[int, int], Sequence[int]]
    cost: int
    optimal: bool = False
    solver: str = ""


def realise(problem: Problem, degrees: list[int], deferred: list[bool], relinearized: Sequence[bool]) -> Plan:
    """The cheapest plan in which these sites are deferred and these uses take a relinearized value."""
    values, weights = problem.values, problem.weights
    needs: dict[tuple[int, int], set[int]] = {}
    taken = []
    for (value, site, block, drops, _), linear in zip(problem.uses, relinearized, strict=True):
        steps: tuple[int, ...] = (RELINEARIZE,) if linear else ()
        owed = deferred[values[value].site]
        if drops or owed:
            steps += tuple(range(2 - owed, 2 + drops - deferred[site]))
        for step in steps:
            needs.setdefault((value, step), set()).add(block)
        taken.append(steps)
    cost = sum(
        site.quadratic_cost * (degree - 1) + site.deferred_cost * late
        for site, degree, late in zip(problem.sites, degrees, deferred, strict=True)
    )
    placed = {}
    for (value, step), blocks in needs.items():
        site, home, step_costs = values[value]
        placed[value, step] = (home,) if home in blocks else _cheapest_cover(problem, home, blocks)
        switches = degrees[site] - 1 if step == RELINEARIZE and problem.per_degree else 1
        cost += step_costs[step] * switches * sum([weights[block] for block in placed[value, step]])
    return Plan(degrees, deferred, taken, placed, cost)


def _cheapest_cover(problem: Problem, home: int, needed: Iterable[int]) -> Sequence[int]:
    """The lightest blocks, at or below `home`, that have every needed block at or below one of them."""
    needed = set(needed)
    covers: dict[int, list[int]] = {above: [] for block in needed for above in problem.path(home, block)}
    for block in sorted(covers, reverse=True):  # a block's number is above its parent's
        if block in needed or problem.weights[block] <= sum(problem.weights[inner] for inner in covers[block]):
            covers[block] = [block]
        if block != home:
            covers[problem.parents[block]] += covers[block]
    return covers[home]
