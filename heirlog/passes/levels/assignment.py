"""`levels`: choose each value's level, and each rescale, drop and bootstrap, for the least time on the target."""

import time
from typing import Any

from heirlog.analysis import costs
from heirlog.analysis.state import State, scale_kind
from heirlog.ir.core import Op
from heirlog.ir.rewriter import mark_module
from heirlog.passes.context import Context
from heirlog.passes.levels import graph as graphs
from heirlog.passes.levels import obstacles
from heirlog.passes.levels.graph import LevelGraph
from heirlog.passes.levels.matching import Matcher
from heirlog.passes.levels.specialise import Specialiser
from heirlog.solvers.levels import LevelPlan, LevelProblem, depths
from heirlog.support.limits import MAX_DEPTH
from heirlog.targets.parameters import SchemeParameters

LEVEL_OPS = {f"mgmt.{name}" for name in ("modreduce", "level_reduce", "level_reduce_min", "adjust_scale", "bootstrap")}
DEFAULT_BUDGET = 10
_BOOTSTRAP = "under CKKS, --level-budget N lets heirlog place bootstraps"


def relations(context: Context) -> tuple[str, ...]:
    """The graph of a program that has management is read only once that is removed."""
    if context.analysis.scheme is None:
        return ()
    bare = context.op_names.isdisjoint(("mgmt.init", "mgmt.relinearize", *LEVEL_OPS))
    return ("bootstrap_levels", *obstacles.RELATIONS, *(graphs.RELATIONS if bare else costs.COUNTING))


def run(context: Context) -> None:
    """A program that cannot do without bootstraps, and has no budget, gets HEIR's default or the levels that it had."""
    budget = context.options.level_budget
    if budget is None and context.analysis.scheme == "ckks":
        declared = context.analysis.facts.declared
        refreshed = [mgmt.level for value, mgmt in declared.items() if value.op.name == "mgmt.bootstrap"]
        if "mgmt.bootstrap" in context.op_names or obstacles.has_unbounded_loop(context):
            budget = max(refreshed, default=0) or DEFAULT_BUDGET
    assign(context, "levels", budget)


def assign(context: Context, name: str, budget: int | None) -> None:
    """With a `budget`, no ciphertext is above that level, and a CKKS program that is deeper gets bootstraps."""
    if (scheme := context.analysis.scheme) is None:
        if context.named:
            context.warn(None, f"{name} needs a scheme, so the program is left without levels", "give --scheme")
        return
    module, analysis = context.module, context.analysis
    called = {function for _, function in analysis.rows("callee")}
    analysis.need(*relations(context))
    if not (secret := analysis.members("secret")):
        return
    shared = [op for op in module.functions() if op in called and not secret.isdisjoint(op.regions[0].args)]
    specialiser = Specialiser(module, shared)
    if obstacles.refuse(context, specialiser):
        return
    _Assignment(context, scheme, budget, specialiser).run(name)


class _Assignment:
    def __init__(self, context: Context, scheme: str, budget: int | None, specialiser: Specialiser) -> None:
        self.context, self.scheme, self.specialiser = context, scheme, specialiser
        self.deadline = time.monotonic() + context.options.time_limit
        settings = {key: context.module.resolve(text) for key, text in context.module.attributes().items()}
        # OpenFHE switches BGV moduli by itself, and HEIR's lowering to it takes no level matching.
        self.one_level = scale_kind(scheme) == "constant" or (scheme == "bgv" and "backend.openfhe" in settings)
        self.lost = max(context.analysis.members("bootstrap_levels")) if scheme == "ckks" else 0
        primes = SchemeParameters.read(settings.get(f"{scheme}.schemeParam", "")).q
        self.budget, self.fixed_chain = budget, bool(primes)
        if primes and budget is not None and not self.one_level:
            self.budget = min(budget, max(len(primes) - 1 - self.lost, 0))
        self.unrolled = 0
        self.loops: list[dict[str, Any]] = []

    def run(self, name: str) -> None:
        context = self.context
        relinearize = self.strip()
        self.settle_loops()
        graph = LevelGraph(context)
        if self.one_level:
            top, plan, matcher = max(context.analysis.members("first_trip_depth"), default=0), None, None
            sources = {graph.values[number]: State(top) for number in graph.fresh}
            levels = dict.fromkeys(graph.values, top)
        else:
            problem, plan = self.plan(graph)
            top, matcher = problem.top, Matcher(graph, plan, self.scheme, problem.refreshed)
            sources, levels = matcher.sources, dict(zip(graph.values, plan.levels, strict=True))
        plaintexts = context.analysis.rows("encoded_operand")

        def signature(function: Op) -> tuple[int | None, ...]:
            values = (
                value
                for op in function.walk()
                for part in (op.results, *(b.args for b in op.regions))
                for value in part
            )
            return tuple(map(levels.get, values))

        with context.rewrite(sources) as rewriter:
            if matcher:
                matcher.write(rewriter, relinearize)
            # Users do not share a mark, because HEIR gives each its own scale.
            for user, index in plaintexts:
                mark = Op("mgmt.init", [user.operands[index]], [user.operands[index].type])
                rewriter.set_operand(user, index, rewriter.insert_before(user, mark).results[0])
            self.specialiser.merge(rewriter, signature)
            rewriter.commit()
            mark_module(rewriter, f"scheme.{self.scheme}")
        used = 0 if self.one_level else top
        modreduces = sum(op.name == "mgmt.modreduce" for op in context.analysis.facts.ops)
        counts = {"levels": used, "modreduces": modreduces, "unrolled": self.unrolled}
        context.sections["manage"] = {"scheme": self.scheme, **counts}
        loops = f", loops unrolled to give each trip its own levels: {self.unrolled}" if self.unrolled else ""
        context.summary.append(f"{name}: {self.scheme.upper()} levels used: {used}{loops}")
        if plan:
            self.report(name, problem, plan)

    def report(self, name: str, problem: LevelProblem, plan: LevelPlan) -> None:
        bootstraps = round(problem.bootstraps(plan), 3)
        self.context.sections["levels"] = {
            "budget": self.budget,
            "top": problem.top,
            "bootstraps": int(bootstraps) if bootstraps == int(bootstraps) else bootstraps,
            "solver": plan.solver,
            "optimal": plan.optimal,
            "gap": round(plan.gap, 6),
            "loops": self.loops,
        }
        unproved = f"not proved optimal: another choice of levels might save up to {plan.gap:.2%} of the time"
        lines = ["proved optimal: no other choice of levels is faster" if plan.optimal else unproved]
        for loop in self.loops:
            shape = (
                f"trips copied out before it: {loop['peeled']}, trips in each pass of its body: {loop['unroll_factor']}"
            )
            lines.append(f"loop at line {loop['line']}: {shape if loop['rolled'] else 'unrolled'}")
        self.context.summary += [f"{name}: {line}" for line in lines]

    def strip(self) -> bool:
        """Remove all management. Says whether there were relinearizations, which must then be put back."""
        context = self.context
        relinearized = "mgmt.relinearize" in context.op_names and not self.one_level
        removed = {"mgmt.init", *LEVEL_OPS, *(["mgmt.relinearize"] if relinearized else [])}
        ops = [op for op in context.analysis.facts.ops if op.name in removed]
        with context.rewrite(annotated=False) as rewriter:
            for op in ops:
                rewriter.replace(op, [], op.operands)
        return relinearized

    def split_calls(self) -> None:
        with self.context.rewrite() as rewriter:
            self.specialiser.split(rewriter)
        self.context.analysis.need(*graphs.RELATIONS)

    def settle_loops(self) -> None:
        """Copy functions and reshape loops, until each value can have one level."""
        context = self.context
        self.split_calls()
        if self.one_level or not context.analysis.numbered("level_consuming_loop"):
            return
        from heirlog.passes.levels import reshaping
        from heirlog.passes.loops import peel

        if self.scheme != "ckks" or self.budget is None:
            while views := reshaping.consuming_loops(context):
                self.unrolled += reshaping.unroll_whole(context, views, _BOOTSTRAP)
                self.split_calls()
            return
        while views := reshaping.bounding_inner_loops(reshaping.consuming_loops(context)):
            self.unrolled += reshaping.unroll_whole(context, views, "give the inner loops constant bounds")
            self.split_calls()
        if peel.applies(context):
            peel.run(context)
            self.split_calls()
        self.require_room(LevelGraph(context), self.budget)
        # Inner loops first, so that an outer one is planned with them as they will be.
        ordered = sorted(reshaping.consuming_loops(context), key=lambda loop: -len(list(loop.op.ancestors())))
        halfway = self.deadline - context.options.time_limit / 2
        for op in [loop.op for loop in ordered]:
            for loop in [view for view in reshaping.consuming_loops(context) if view.op is op]:
                if done := reshaping.reshape(context, loop, self.budget + self.lost, self.budget, halfway):
                    self.loops.append(done)
                    self.unrolled += not done["rolled"]
                    self.split_calls()
            if time.monotonic() > halfway:
                break

    def require_room(self, graph: LevelGraph, budget: int) -> None:
        """With bootstraps, the budget need only hold each single op."""
        op = max(graph.taken, key=graph.taken.__getitem__, default=None)
        if op and (least := graph.taken[op]) > budget:
            cause = f"this {op.name} uses {least} level{'s' if least > 1 else ''}, and the budget is {budget}"
            raise self.context.module.error(op, cause, f"the least level budget that works is {least}")

    def plan(self, graph: LevelGraph) -> tuple[LevelProblem, LevelPlan]:
        """Bootstraps cost precision, so a program that fits its budget without any gets none."""
        module, used = self.context.module, depths(len(graph.values), graph.uses, graph.ties, downstream=False)
        depth, limit = max(used or [0]), MAX_DEPTH if self.budget is None else self.budget + self.lost
        if used is not None and depth <= limit:
            return self.solve(graph.problem(depth))
        if self.scheme == "ckks" and self.budget is not None:
            self.require_room(graph, self.budget)
            problem, plan = self.solve(graph.problem(limit, self.budget))
            return (problem, plan) if self.lost or self.fixed_chain else _shortened(graph, problem, plan)
        op = next(value.op for value, levels in zip(graph.values, used or (), strict=False) if levels > limit)
        if self.budget is None:
            raise module.error(op, f"the multiplicative depth passes the limit of {MAX_DEPTH}", _BOOTSTRAP)
        cause = f"this {op.name} is past the level budget of {self.budget}, and {self.scheme.upper()} has no bootstrap"
        raise module.error(op, cause, f"the least level budget that works is {depth}")

    def solve(self, problem: LevelProblem) -> tuple[LevelProblem, LevelPlan]:
        from heirlog.solvers import level_search

        search = level_search.by_cp_sat if self.context.options.solver == "ilp" else level_search.solve
        return problem, search(problem, max(self.deadline - time.monotonic(), 0))


def _shortened(graph: LevelGraph, problem: LevelProblem, plan: LevelPlan) -> tuple[LevelProblem, LevelPlan]:
    """The same plan on a chain without the primes that no product or kernel needs."""
    reads = [plan.levels[use.target] + use.levels for use in problem.uses if use.levels]
    top, bottom = max(reads), min(plan.levels)
    shorter = graph.problem(top - bottom, top - bottom)
    moved = shorter.plan([min(level, top) - bottom for level in plan.levels])
    return shorter, moved._replace(bound=moved.cost * (1 - plan.gap), solver=plan.solver)
