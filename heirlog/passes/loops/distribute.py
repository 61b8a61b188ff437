"""The `distribute` pass: split each `secret.generic` into one generic for each op on a secret."""

from collections.abc import Iterator
from functools import partial

from heirlog.ir import annotations, types
from heirlog.ir.core import NO_ATTRIBUTES, Attributes, Block, Op, Value
from heirlog.ir.rewriter import Replacement, Rewriter
from heirlog.passes.context import Context
from heirlog.passes.loops import forms, plaintexts
from heirlog.support.errors import HeirlogError
from heirlog.support.limits import MAX_UNROLLED_OPS

REGION_OPS = ("affine.for", "affine.if", "scf.for", "scf.if", "scf.while")
RELATIONS = ("secret_control", "holds_secret", "forwards", "hides_public_result", *plaintexts.RELATIONS)


def run(context: Context) -> None:
    through = context.options.distribute_through
    for name in through or ():
        if name not in REGION_OPS:
            raise HeirlogError(f"cannot distribute through {name}", help=f"choose from {', '.join(REGION_OPS)}")
    inlined = _inline_calls(context)
    generics = [op for op in context.module.walk() if op.name == "secret.generic" and not _in_generic(op)]
    for generic in generics:
        if not _is_plain_inside(generic):
            context.warn(generic, "this secret.generic stays whole, as it defines a value of a secret type inside")
    generics = list(filter(_is_plain_inside, generics))
    splitter = _Splitter(context, generics, REGION_OPS if through is None else through)
    for op in splitter.whole:
        if op in splitter.secret_control:
            message = f"a secret controls this {op.name}, so it stays whole in one secret.generic"
            context.warn(op, message, "HEIR's --convert-to-data-oblivious removes control flow on secrets")
    generics = [generic for generic in generics if not splitter.is_single(generic)]
    cause = "a public result that a secret.generic now encrypts"
    with plaintexts.keeping_degrees_sound(context, cause, bool(splitter.encrypted)), context.rewrite() as rewriter:
        for generic in generics:
            rewriter.rebuild(generic, partial(splitter.split, generic, rewriter))
    if generics:
        context.summary.append(f"distribute: generics split: {len(generics)}")
    if inlined:
        context.summary.append(f"distribute: calls inlined to keep a result public: {inlined}")


def _in_generic(op: Op) -> bool:
    return any(outer.name == "secret.generic" for outer in op.ancestors())


def _inline_calls(context: Context) -> int:
    """Every result of a generic is secret, so a call that also gives a public value cannot have one of its own."""
    room, count = MAX_UNROLLED_OPS, 0
    while True:
        context.analysis.need(*RELATIONS)
        chosen = {}
        for call, body in context.analysis.rows("hides_public_result"):
            size = 1 + forms.count_ops(body)
            if _in_generic(call) and size <= room and _is_plain_inside(body.parent) and forms.fits_nested(call, [body]):
                room -= size
                chosen[call] = body
        if not chosen:
            return count
        count += len(chosen)
        with plaintexts.rewrite(context, "an inlined call") as rewriter:
            for call, body in chosen.items():
                rewriter.replace(call, *forms.copy_block(body, call.operands))


def _is_plain_inside(holder: Op) -> bool:
    return not any(types.is_secret(value.type) for op in holder.regions[0].walk() for value in op.results)


class _Splitter:
    """`outer` gives, for a value of a generic's body, the value that stands for it outside every generic."""

    def __init__(self, context: Context, generics: list[Op], through: tuple[str, ...]) -> None:
        self.through = through
        self.outer: dict[Value, Value] = {}
        self.slots: dict[Value, Attributes] = {}
        self.attrs = NO_ATTRIBUTES

        # Every result of a generic is secret, even a public counter of a loop that stays whole. What uses it follows.
        analysis = context.analysis
        self.encrypted: set[Value] = set()
        while True:
            analysis.need(*RELATIONS)
            self.secret, self.secret_control = analysis.members("secret"), analysis.members("secret_control")
            self.holds_secret = analysis.members("holds_secret")
            self.whole = [op for generic in generics for op in self.wrapped_ops(generic.regions[0])]
            more = {value for op in self.whole for value in op.results} - self.secret
            if not more:
                break
            self.encrypted |= more
            marked = [(analysis.facts.value_ids[value],) for value in self.encrypted]
            analysis = analysis.assuming(marked_secret=[*analysis.facts.rows("marked_secret"), *marked])
        self.targets = {(op, index): value for op, index, value in analysis.rows("forwards") if value in self.secret}

    def is_split(self, op: Op) -> bool:
        return op.name in self.through and op in self.holds_secret and op not in self.secret_control

    def wrapped_ops(self, block: Block) -> Iterator[Op]:
        for op in block.ops[:-1]:
            if self.is_split(op):
                for region in op.regions:
                    yield from self.wrapped_ops(region)
            elif op in self.holds_secret:
                yield op

    def is_single(self, generic: Op) -> bool:
        """Whether the generic is as this pass would leave it."""
        body = generic.regions[0]
        op = body.ops[0]
        return (
            len(body.ops) == 2
            and op in self.holds_secret
            and not self.is_split(op)
            and body.ops[1].operands == op.results
            and self.secret.issuperset(generic.operands)
            and set(body.args) <= set(_uses(op))
        )

    def split(self, generic: Op, rewriter: Rewriter) -> Replacement:
        body = generic.regions[0]
        _share_attributes(generic, rewriter)
        self.attrs = annotations.other_attributes(generic)
        for argument, operand, slot in zip(body.args, generic.operands, annotations.slots(generic, "arg"), strict=True):
            self.outer[argument] = rewriter.current(operand)
            self.slots[argument] = slot
        for value, slot in zip(body.ops[-1].operands, annotations.slots(generic, "res"), strict=True):
            self.slots[value] = {**slot, **self.slots.get(value, {})}
        *ops, last = self.split_block(body)
        return Replacement(ops, last.operands)

    def split_block(self, block: Block) -> list[Op]:
        ops: list[Op] = []
        for op in block.ops:
            if op is block.ops[-1] or self.is_split(op):
                op.operands = [self.handed_on(op, index, ops) for index in range(len(op.operands))]
                for value in [*op.results, *(value for region in op.regions for value in region.args)]:
                    if value in self.secret:
                        self.outer[value] = value
                        value.type = types.secret_of(value.type)
                for region in op.regions:
                    region.set_ops(self.split_block(region))
                ops.append(op)
            elif op in self.holds_secret:
                ops.append(self.wrap(op))
            else:
                _substitute(op, self.outer)
                ops.append(op)
        return ops

    def handed_on(self, op: Op, index: int, ops: list[Op]) -> Value:
        """An operand of a region op or a terminator, concealed if it is plain and its receiver is secret."""
        value = self.outer.get(op.operands[index], op.operands[index])
        target = self.targets.get((op, index))
        if target is None or types.is_secret(value.type):
            return value
        ops.append(Op("secret.conceal", [value], [types.secret_of(value.type)], offset=op.offset))
        return ops[-1].results[0]

    def wrap(self, op: Op) -> Op:
        """A generic that holds `op` alone, and takes each secret that it uses as an operand."""
        generic = Op("secret.generic", (), [types.secret_of(value.type) for value in op.results], attrs=self.attrs)
        generic.offset, generic.loc = op.offset, op.loc
        body = generic.add_region()
        arguments: dict[Value, Value] = {}
        mapping, slots = {}, []
        for value in _uses(op):
            if (outer := self.outer.get(value)) is None:
                continue
            if value in self.secret and outer not in arguments:
                arguments[outer] = Value(types.plain_of(outer.type), body, f"%input{len(arguments)}")
                slots.append(self.slots.get(value, NO_ATTRIBUTES))
            mapping[value] = arguments.get(outer, outer)
        _substitute(op, mapping)
        generic.operands, body.args, body.label = list(arguments), list(arguments.values()), "^body"
        body.set_ops([op, Op("secret.yield", op.results, offset=op.offset)])
        annotations.set_slots(generic, "arg", slots)
        annotations.set_slots(generic, "res", [self.slots.get(value, NO_ATTRIBUTES) for value in op.results])
        for inner, outer in zip(op.results, generic.results, strict=True):
            self.outer[inner], outer.name = outer, inner.name
        return generic


def _uses(op: Op) -> list[Value]:
    return [value for inner in op.walk() for value in inner.operands]


def _substitute(op: Op, mapping: dict[Value, Value]) -> None:
    for inner in op.walk():
        inner.operands = [mapping.get(value, value) for value in inner.operands]


def _share_attributes(generic: Op, rewriter: Rewriter) -> None:
    """Give the function the dialect attributes that only its generic stated: HEIR reads them there."""
    function = generic.block.parent
    if function.name != "func.func":
        return
    sides: dict[annotations.Side, tuple[list[Value], list[Value]]] = {
        "arg": (generic.operands, generic.block.args),
        "res": (generic.results, generic.block.ops[-1].operands),
    }
    for side, (own, shared) in sides.items():
        stated = dict(zip(own, annotations.slots(generic, side), strict=True))
        slots = annotations.slots(function, side)
        merged = [
            {**{name: text for name, text in stated.get(value, {}).items() if "." in name}, **slot}
            for value, slot in zip(shared, slots, strict=True)
        ]
        if merged != slots:
            annotations.set_slots(rewriter.modify(function), side, merged)
