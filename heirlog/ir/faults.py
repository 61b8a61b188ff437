"""How the evaluation of an op fails."""


class Fault(Exception):
    """The op cannot be evaluated. Whoever runs it adds its line."""


FAULTS = (Fault, ArithmeticError, AttributeError, LookupError, StopIteration, TypeError, ValueError)
"""All that an op which is undefined on its operands, or malformed, may raise."""
