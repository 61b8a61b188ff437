"""Runs blocks, control flow and calls. The ops of a block are turned into Python functions when it first runs."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from heirlog.ir import attributes, types
from heirlog.ir.arrays import Function, dtype, width
from heirlog.ir.core import Block, Module, Op, Value
from heirlog.ir.elementwise import elementwise
from heirlog.ir.evaluator import AFFINE, affine_operation, is_taken, loop_bounds
from heirlog.ir.faults import Fault
from heirlog.ir.literals import literal
from heirlog.ir.symbols import callees
from heirlog.running.interpreter.blocks import Frame, Instruction, Runner, stepped, written_out
from heirlog.running.interpreter.copies import copy_of
from heirlog.running.interpreter.kernels import kernel
from heirlog.running.interpreter.structured import STRUCTURED, structured
from heirlog.running.interpreter.tensors import tensor_op
from heirlog.running.interpreter.values import settled
from heirlog.support.errors import HeirlogError
from heirlog.support.limits import MAX_STEPS

UNDEFINED = ("divides by zero", "out of range", "assertion failed", "step must be positive")
"""An error that says one of these is the program's on that input, and no limit of the interpreter."""
_STEPS_PER_WHILE_TRIP = 500
_VISITS_WORTH_WRITING_OUT = 500
_MANAGEMENT = ("init", "relinearize", "modreduce", "bootstrap", "level_reduce", "level_reduce_min", "adjust_scale")
_IDENTITIES = {"secret.conceal", "secret.reveal", *(f"mgmt.{name}" for name in _MANAGEMENT)}
_TAKES_VERSIONS = ("tensor.insert", "tensor.extract")


class Machine:
    """`visits` counts how often each block ran. A subclass may change what `prepare` makes of an op."""

    def __init__(self, module: Module, max_steps: int = MAX_STEPS) -> None:
        self.module = module
        self.visits: dict[Block, int] = {}
        self._max_steps = self._steps_left = max_steps
        self.callees = callees(module)
        self.frame: Frame = {}
        self.points: dict[Block, Sequence[int]] = {}
        self._prepared: dict[Block, Runner] = {}
        self.control: dict[str, Function] = {
            "func.call": lambda op, *arguments: self._call(self.callees[op], arguments),
            "secret.generic": lambda op, *operands: self.run_block(op.regions[0], operands),
            "scf.if": self._scf_if,
            "affine.if": self._affine_if,
            "scf.for": self._for,
            "affine.for": self._for,
            "scf.while": self._while,
        }

    def run(self, function: Op, arguments: Sequence[Any]) -> list[Any]:
        # The program may write to a memref that it is given.
        arguments = [data.copy() if isinstance(data, np.ndarray) else data for data in arguments]
        with np.errstate(all="ignore"):
            try:
                return [settled(data) for data in self._call(function, arguments)]
            except RecursionError:
                raise self.module.error(function, "calls nest too deeply to run") from None

    def rerun(self, function: Op, arguments: Sequence[Any]) -> list[Any]:
        """As `run`, with the whole allowance of steps again."""
        self._steps_left = self._max_steps
        return self.run(function, arguments)

    @property
    def ops_run(self) -> int:
        return sum(len(block.ops) * visits for block, visits in self.visits.items())

    def count_roles(self, roles: Mapping[Op, str]) -> Counter[str]:
        counts: Counter[str] = Counter()
        for op, role in roles.items():
            counts[role] += self.visits.get(op.block, 0)
        return +counts

    def prepare(self, op: Op) -> Function:
        """The function from the operands of `op` to its result."""
        if op.name in self.control:
            return partial(self.control[op.name], op)
        if op.name in STRUCTURED:
            return structured(self, op)
        function = elementwise(op) or self._simple(op) or tensor_op(self.module, op) or kernel(self.module, op)
        if function is None:
            raise Fault(f"{op.name} cannot be run: heirlog does not know what it computes")
        if op.name in _TAKES_VERSIONS or not any(types.is_shaped(value.type) for value in op.operands):
            return function
        if op.results and types.is_shaped(op.results[0].type):
            # NumPy gives a scalar for arithmetic on arrays of rank 0.
            element = dtype(op.results[0].type)
            return lambda *operands: np.asarray(function(*map(settled, operands)), element)
        return lambda *operands: function(*map(settled, operands))

    def _simple(self, op: Op) -> Function | None:
        if op.name in _IDENTITIES:
            return lambda data: data
        match op.name:
            case "arith.constant":
                constant = literal(self.module, op.props["value"], op.results[0].type)
                return lambda: constant
            case "debug.validate" | "memref.dealloc":
                return lambda data: None
            case "linalg.index":
                return lambda: self.points[op.block][attributes.integer(op.props["dim"]) or 0]
            case "cf.assert":
                return partial(_require, op.props["msg"])
        return affine_operation(self.module, op) if op.name in AFFINE else None

    def _steps(self, block: Block) -> list[Instruction]:
        defined = [*block.args, *(value for op in block.ops for value in op.results)]
        large = {value for value in defined if types.is_shaped(value.type)}
        large.difference_update(block.ops[-1].operands)
        steps = []
        for op in reversed(block.ops[:-1]):
            used = [value for user in op.walk() for value in user.operands] if op.regions and large else op.operands
            dead = large.intersection(op.results + used)
            large -= dead
            try:
                function = self.prepare(op)
            except (Fault, ArithmeticError, LookupError, ValueError) as fault:
                function = partial(_fail, fault)
            steps.append(Instruction(op, function, op.name in self.control or op.name in STRUCTURED, list(dead)))
        return steps[::-1]

    def run_block(self, block: Block, arguments: Sequence[Any]) -> list[Any]:
        if not block.ops:
            return []
        self._steps_left -= len(block.ops)
        if self._steps_left < 0:
            raise self._too_long(block.parent)
        visits = self.visits[block] = self.visits.get(block, 0) + 1
        if visits == 1:
            self._prepared[block] = partial(stepped, block, self._steps(block), self.blame)
        elif visits == _VISITS_WORTH_WRITING_OUT:
            self._prepared[block] = written_out(block, self._steps(block), self.blame)
        return self._prepared[block](self.frame, arguments)

    def show(self, values: Mapping[Value, Any]) -> None:
        """For a subclass to see the values of a linalg body that ran on whole arrays, which `prepare` never meets."""

    def spend(self, op: Op, steps: int) -> None:
        self._steps_left -= steps
        if self._steps_left < 0:
            raise self._too_long(op)

    def blame(self, op: Op, fault: Exception) -> HeirlogError:
        if isinstance(fault, Fault):
            return self.module.error(op, *fault.args)
        if isinstance(fault, ZeroDivisionError):
            return self.module.error(op, f"{op.name} divides by zero")
        return self.module.error(op, f"{op.name} is malformed or does not fit its operands: {fault}")

    def _too_long(self, op: Op) -> HeirlogError:
        message = f"this {op.name} runs past the limit of {self._max_steps} steps"
        return self.module.error(op, message, "raise --max-steps")

    def _call(self, function: Op, arguments: Sequence[Any]) -> list[Any]:
        if not function.regions[0].ops:
            if types.signature(function.props["function_type"])[1]:
                raise Fault(f"function @{attributes.symbol_name(function)} has no body to run")
            return []
        caller, self.frame = self.frame, {}
        results = self.run_block(function.regions[0], arguments)
        self.frame = caller
        return results

    def _scf_if(self, op: Op, condition: int) -> list[Any]:
        return self.run_block(op.regions[not condition], ())

    def _affine_if(self, op: Op, *inputs: int) -> list[Any]:
        return self.run_block(op.regions[not is_taken(self.module, op, inputs)], ())

    def _for(self, op: Op, *operands: Any) -> Sequence[Any]:
        lower, upper, step = loop_bounds(self.module, op, operands)
        if step <= 0:
            raise Fault(f"a loop's step must be positive, but this is {step}")
        body = op.regions[0]
        carried: Sequence[Any] = operands[len(operands) - len(op.results) :]
        if copy := copy_of(op, range(lower, upper, step), self.frame):
            source, start = settled(self.frame[copy.source]), settled(carried[0])
            if all(isinstance(each, np.ndarray) and each.dtype != object for each in (source, start)):
                self.spend(op, len(copy.places[0]))
                return [copy.made(source, start)]
        if (upper - lower) // step * len(body.ops) > self._steps_left:
            raise self._too_long(op)
        half = 1 << width(body.args[0].type) - 1
        for counter in range(lower, upper, step):
            carried = self.run_block(body, (counter if counter < half else counter - 2 * half, *carried))
        return carried

    def _while(self, op: Op, *operands: Any) -> Sequence[Any]:
        condition, *forwarded = self.run_block(op.regions[0], operands)
        while condition:
            # Nothing tells beforehand that such a loop is endless, so its trips are dear, to stop it in seconds.
            self._steps_left -= _STEPS_PER_WHILE_TRIP
            condition, *forwarded = self.run_block(op.regions[0], self.run_block(op.regions[1], forwarded))
        return forwarded


def _require(message: str, condition: int) -> None:
    if not condition:
        raise Fault(f"assertion failed: {attributes.unquote(message)}")


def _fail(fault: Exception, *operands: Any) -> None:
    raise fault
