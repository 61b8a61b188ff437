"""Values that are annotated as ciphertexts, but that a rewrite has left public."""

from heirlog.analysis.relations import Analysis
from heirlog.ir.core import Value


class FormerSecrets:
    """Made before the rewrite, to tell such values from the annotated plaintexts and their copies."""

    def __init__(self, before: Analysis) -> None:
        declared = before.facts.declared
        secret = before.members("secret") if declared else set()
        self._plaintexts = {_origin(value) for value in declared if value not in secret and _may_lose(value)}

    def find(self, after: Analysis) -> set[Value]:
        secret = after.members("secret")
        public = (value for value in after.facts.declared if value not in secret)
        return {value for value in public if _may_lose(value) and _origin(value) not in self._plaintexts}


def _may_lose(value: Value) -> bool:
    return value.op.name not in ("mgmt.init", "func.func")


def _origin(value: Value) -> tuple[int, str]:
    """What a value shares with its copies."""
    return value.op.offset, value.name
