"""What `--heir-options` asks for, read without heir-opt. Names and defaults are those of heir-opt 2026.11.1."""

import difflib
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass

from heirlog.heir.job import Job
from heirlog.parameters.demands import Demands
from heirlog.support.errors import HeirlogError

Setting = bool | int | str

_HONOURED: dict[str, Setting] = {
    "min-slot-count": 1024,
    "use-public-key": True,
    "use-composite-relu": False,
    "plaintext-modulus": 65537,
    "first-mod-bits": 55,
    "scaling-mod-bits": 45,
    "bfv-mod-bits": 60,
    "greedy-level-budget": 10,
}
_MOOT: dict[str, Setting] = {
    "codegen-strategy": "auto",
    "unroll-fhe-kernel-loops": False,
    "enable-split-preprocessing": True,
    "encryption-technique-extended": False,
    "greedy-bootstrap-waterline": 0,
    "greedy-modulus-switch-after-mul": False,
}
"""These tune how HEIR packs, manages and chooses. Where heirlog does that, they change nothing."""
_ORBIT: dict[str, Setting] = {
    "orbit-bootstrap-waterline": 3,
    "orbit-scale-waterline": 40,
    "orbit-scale-factor-bits": 51,
    "orbit-bootstrap-level-lower-bound": 0,
    "orbit-cost-model": "",
    "orbit-bootstrap-cost": 69320650,
    "orbit-rescale-cost": 40988,
}
_FOR_HEIR: dict[str, Setting] = {
    "parameter-file": "",
    "noise-model": "",
    "plaintext-execution-result-file-name": "",
    "debug": False,
    "annotate-noise-bound": False,
    "enable-arithmetization": True,
    "greedy-modulus-switch-before-first-mul": False,
    "ciphertext-management-style": "greedy",
    **_ORBIT,
}
"""These reach heir-opt where it runs: for HEIR alone, its parameters, and the passes after management."""
DEFAULTS: Mapping[str, Setting] = _HONOURED | _MOOT | _FOR_HEIR
_CHOICES = {
    "codegen-strategy": ("auto", "never-fold", "fold-when-possible"),
    "ciphertext-management-style": ("greedy", "orbit-ilp"),
}
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
_INTEGER = re.compile(r"0[xX][0-9a-fA-F]{1,64}|0[bB][01]{1,64}|0o[0-7]{1,64}|0[0-7]{0,64}|[1-9][0-9]{0,64}")
_TORCH = "--torch-linalg-to-ckks"
_IGNORED_FOR_TORCH = ("debug", "enable-arithmetization", "ciphertext-management-style", *_ORBIT)
_SIZES = {
    "bgv": ("plaintext-modulus", "greedy-level-budget"),
    "bfv": ("plaintext-modulus", "bfv-mod-bits"),
    "ckks": ("first-mod-bits", "scaling-mod-bits", "greedy-level-budget"),
}
"""What each scheme's passes take beside slots and keys. They know these without `greedy-` and `bfv-`."""


@dataclass(frozen=True)
class HeirOptions:
    """`values` has every option of the pipeline. `passes` are the other flags, to be run on the source."""

    values: Mapping[str, Setting]
    demands: Demands
    passes: tuple[str, ...]

    @property
    def composite_relu(self) -> bool:
        return bool(self.values["use-composite-relu"])

    @classmethod
    def of(cls, job: Job) -> "HeirOptions":
        others, values = list[str](), dict(DEFAULTS)
        for flag in job.flags():
            name, _, text = flag.partition("=")
            if name in (f"--mlir-to-{job.scheme}", _TORCH):
                values |= dict(map(_option, shlex.split(text)))
                values |= {ignored: DEFAULTS[ignored] for ignored in _IGNORED_FOR_TORCH if name == _TORCH}
            elif name.startswith(("--mlir-to-", "--torch-linalg-to-")):
                raise HeirlogError(f"--heir-options has {name}, which is no pipeline of HEIR's")
            elif name != "--annotate-module":
                others.append(flag)
        _require_agreement(values, job.scheme)
        names = ("min-slot-count", "use-public-key", *_SIZES[job.scheme])
        settings = {re.sub("^(greedy|bfv)-", "", name): str(values[name]).lower() for name in names}
        return cls(values, Demands.read(job.scheme, settings, job.given_options), tuple(others))


def _option(word: str) -> tuple[str, Setting]:
    name, equals, text = word.partition("=")
    if name not in DEFAULTS:
        help = "".join(f"did you mean {near}?" for near in difflib.get_close_matches(name[:80], DEFAULTS, 1))
        raise HeirlogError(f"--heir-options has {name[:80]!r}, which is no option of HEIR's pipeline", help=help)
    text = text[1:-1] if text[:1] + text[-1:] == "{}" else text
    value: Setting | None
    if isinstance(DEFAULTS[name], bool):
        value, wanted = _BOOLEANS.get(text) if equals else True, "true or false"
    elif isinstance(DEFAULTS[name], int):
        bits = 63 if name == "plaintext-modulus" else 31
        value, wanted = _integer(text, bits), f"an integer from 0 to below 2^{bits}"
    elif name in _CHOICES:
        value, wanted = text if text in _CHOICES[name] else None, f"one of {', '.join(_CHOICES[name])}"
    else:
        value, wanted = text if equals else None, "given a value"
    if value is None:
        raise HeirlogError(f"{name} in --heir-options must be {wanted}" + f", not {text[:40]!r}" * bool(equals))
    return name, value


def _integer(text: str, bits: int) -> int | None:
    """As in C, digits after a 0 are octal."""
    if not _INTEGER.fullmatch(text):
        return None
    number = int(text, 8 if text[0] == "0" and text.isdigit() else 0)
    return number if number < 1 << bits else None


def _require_agreement(values: Mapping[str, Setting], scheme: str) -> None:
    """Refuse the combinations that heir-opt refuses."""
    style, changed = (
        values["ciphertext-management-style"],
        [name for name in DEFAULTS if values[name] != DEFAULTS[name]],
    )
    for name in changed:
        if name.startswith("orbit-" if style == "greedy" else "greedy-"):
            raise HeirlogError(f"{name} in --heir-options does not go with ciphertext-management-style={style}")
        if scheme == "bfv" and name in ("greedy-bootstrap-waterline", "ciphertext-management-style"):
            raise HeirlogError(f"{name} in --heir-options is about bootstraps, and BFV has none")
