"""Checking, building and running Go that a test has put together."""

import os
import subprocess

from heirlog.backends.lattigo.toolchain import go_module


def answers(files):
    """Each line of JSON from the command in `probe/`. All `files` must be clean under gofmt and go vet."""
    with go_module(lambda stage: None) as module:
        for name, text in files.items():
            (module.folder / name).parent.mkdir(exist_ok=True)
            (module.folder / name).write_text(text, encoding="utf-8")
        packages = sorted({f"./{name.partition('/')[0]}" for name in files})
        binary, env = module.build("probe"), {**os.environ, "CGO_ENABLED": "0"}
        for command in (["gofmt", "-d", *files], ["go", "vet", "-trimpath", *packages]):
            done = subprocess.run(command, cwd=module.folder, env=env, capture_output=True, text=True)
            assert not (said := done.stdout + done.stderr), said[:3000]
        return list(module.run(binary, {}))
