"""What `compile` is asked to make, and the flags with which HEIR alone would make it."""

import re
import shlex
from dataclasses import dataclass, replace

from heirlog.support.errors import HeirlogError

BACKENDS = ("lattigo", "openfhe")
OUTPUTS = ("managed", "scheme", "code", "header", "package")
_TRANSLATIONS = {
    ("lattigo", "code"): ("--emit-lattigo", "code.go"),
    ("lattigo", "package"): ("--emit-lattigo", "code.go"),
    ("openfhe", "code"): ("--emit-openfhe-pke", "code.cpp"),
    ("openfhe", "header"): ("--emit-openfhe-pke-header", "code.h"),
}
GO_KEYWORDS = (
    *("break", "case", "chan", "const", "continue", "default", "defer", "else", "fallthrough", "for", "func", "go"),
    *("goto", "if", "import", "interface", "map", "package", "range", "return", "select", "struct", "switch", "type"),
    "var",
)
_PIPELINES = ("--mlir-to-", "--torch-linalg-to-")


@dataclass(frozen=True, kw_only=True)
class Job:
    """Each field is the option of `heirlog compile` of the same name. `heir_options` holds one text, or several."""

    scheme: str
    backend: str
    emit: str = "code"
    parameters: str = "auto"
    fits: str = "heirlog"
    heir_options: str | tuple[str, ...] = ()
    backend_options: str = ""
    translate_options: str = ""

    def __post_init__(self) -> None:
        choices = {"backend": BACKENDS, "emit": OUTPUTS, "parameters": ("auto", "heir"), "fits": ("heir", "heirlog")}
        for name, allowed in choices.items():
            if getattr(self, name) not in allowed:
                raise HeirlogError(f"{name} must be one of {', '.join(allowed)}")
        texts = self.heir_options if isinstance(self.heir_options, tuple | list) else (self.heir_options,)
        if not all(isinstance(text, str) for text in (*texts, self.backend_options, self.translate_options)):
            raise HeirlogError("heir_options, backend_options and translate_options must be text")
        if self.emit not in ("managed", "scheme") and (self.backend, self.emit) not in _TRANSLATIONS:
            raise HeirlogError(f"there is no {self.emit} to emit for {self.backend}")
        if self.emit == "package" and self.translate_options:
            raise HeirlogError("a package takes no --translate-options: its Go packages are client and server")
        if self.emits_go:
            _ = self.package_name
            if any(not word.startswith("entry-function=") for word in _words(self.backend_options)):
                raise HeirlogError("for Go, --backend-options takes only entry-function=NAME")

    @property
    def emits_go(self) -> bool:
        return self.backend == "lattigo" and self.emit in ("code", "package")

    @property
    def emits_cpp(self) -> bool:
        return self.backend == "openfhe" and self.emit in ("code", "header")

    @property
    def package_name(self) -> str:
        """That of a single Go file."""
        words = "=".join(_words(self.translate_options))
        found = re.fullmatch(r"(?:--?package-name=([^\W\d]\w*))?", words, re.ASCII)
        if not found or found[1] in (*GO_KEYWORDS, "_"):
            help = "give it a name of letters, digits and underscores that is no keyword of Go"
            raise HeirlogError("for Go, --translate-options takes only --package-name=NAME", help=help)
        return found[1] or "main"

    def with_option(self, option: str) -> "Job":
        """With one more option of the pipeline, which holds against any before it."""
        texts = (self.heir_options,) if isinstance(self.heir_options, str) else self.heir_options
        return replace(self, heir_options=(*texts, option))

    def flags(self, own_passes: bool = True) -> list[str]:
        """The flags that take the source to scheme level: the user's `own_passes` in order, and one pipeline with
        all the options given for it. Of two values for one option, the later holds."""
        flags: list[str] = []
        options: list[str] = []
        pipeline, at = f"--mlir-to-{self.scheme}", None
        for text in (self.heir_options,) if isinstance(self.heir_options, str) else self.heir_options:
            if not text.lstrip(" \t'\"").startswith("-"):
                options += _words(text)
                continue
            for flag in _words(text):
                if flag.startswith(_PIPELINES):
                    name, _, settings = flag.partition("=")
                    pipeline = pipeline if name == f"--mlir-to-{self.scheme}" else name
                    options, at = options + _words(settings), len(flags)
                else:
                    flags.append(flag)
        if pipeline.rpartition("-")[2] != self.scheme:
            raise HeirlogError(f"--scheme is {self.scheme}, but --heir-options has {pipeline}")
        latest = {option.partition("=")[0]: _quoted(option) for option in options}
        flags.insert(len(flags) if at is None else at, _with_options(pipeline, " ".join(latest.values())))
        annotate = f"--annotate-module=backend={self.backend} scheme={self.scheme}"
        for flag in flags:
            if flag.startswith("--annotate-module=") and not set(flag.split("=", 1)[1].split()) <= set(
                annotate.split("=", 1)[1].split()
            ):
                raise HeirlogError(f"'{flag}' contradicts --backend {self.backend} --scheme {self.scheme}")
        kept = (flag for flag in flags if own_passes or flag.startswith(_PIPELINES))
        return [annotate, *(flag for flag in kept if not flag.startswith("--annotate-module="))]

    @property
    def given_options(self) -> set[str]:
        """The names of the pipeline's options that the user has set."""
        settings = next(flag.partition("=")[2] for flag in self.flags() if flag.startswith(_PIPELINES))
        return {option.partition("=")[0] for option in _words(settings)}

    @property
    def entry_function(self) -> str:
        """Empty if HEIR is to find it."""
        return dict(word.partition("=")[::2] for word in _words(self.backend_options)).get("entry-function", "")

    @property
    def backend_flag(self) -> str:
        return _with_options(f"--scheme-to-{self.backend}", self.backend_options)

    @property
    def translation(self) -> tuple[list[str], str]:
        """The flags of heir-translate, and a name for its output."""
        flag, name = _TRANSLATIONS[self.backend, self.emit]
        return [flag, *_words(self.translate_options)], name


def _with_options(flag: str, options: str) -> str:
    return f"{flag}={options}" if options else flag


def _quoted(option: str) -> str:
    name, _, value = option.partition("=")
    return f'{name}="{value}"' if " " in value else option


def _words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as fault:
        raise HeirlogError(f"cannot split the options {text!r}: {fault}") from None
