"""Our Go as a process that keeps its keys, and encrypts, evaluates and decrypts one input after another."""

import json
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from heirlog.backends.lattigo.execution import DropIn, built, measurement_of, request_for
from heirlog.backends.lattigo.toolchain import go_module
from heirlog.backends.measurement import Measurement
from heirlog.support.errors import HeirlogError


class Server:
    """The keys are in the process's memory alone. It ends with its input, so it does not outlive ours."""

    def __init__(self, go: DropIn, threads: int, cleartext: Sequence[int] = ()) -> None:
        """It prepares the program again whenever one of the `cleartext` arguments changes."""
        self._cleartext = cleartext
        self._prepared: list[Any] | None = None
        with go_module(lambda stage: None) as module:
            binary, scripts, unbuilt = built(module, [go])
            if unbuilt:
                raise HeirlogError(f"the Go code does not build\n  {unbuilt[0].cause}")
            self._script, pipe = scripts[0], subprocess.PIPE
            # In a session of its own, since Ctrl-C at Python's prompt is not meant for it.
            self._process = subprocess.Popen([binary], stdin=pipe, stdout=pipe, text=True, start_new_session=True)
        if panic := self._ask({"serve": request_for(0, self._script, ()), "threads": threads})["panic"]:
            self.close()
            raise HeirlogError(f"the Go could not make its keys: {panic}")

    def __call__(self, arguments: Sequence[Any]) -> Measurement:
        given = request_for(0, self._script, arguments)["arguments"]
        cleartext = [given[index] for index in self._cleartext]
        measured = measurement_of(self._ask({"arguments": given, "prepare": cleartext != self._prepared}))
        self._prepared = cleartext if measured.status == "ran" else None
        return measured

    def _ask(self, question: dict[str, Any]) -> Any:
        process, text = self._process, json.dumps(question, allow_nan=False)
        if process.poll() is not None:
            raise HeirlogError("this function has been closed, and its keys are gone")
        assert process.stdin and process.stdout
        try:
            print(text, file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())
        except BaseException as fault:  # After an interrupt, the next answer would be to this question.
            self.close()
            if isinstance(fault, OSError | ValueError):
                raise HeirlogError("the Go program stopped, perhaps for want of memory") from None
            raise

    def close(self) -> None:
        self._process.kill()
        for stream in filter(None, (self._process.stdin, self._process.stdout)):
            with suppress(OSError):
                stream.close()
        self._process.wait()
