"""`--emit package`: its modules are built outside the checkout, and their commands run as processes."""

import hashlib
import json
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, cli, needs_go

import heirlog
from heirlog.backends.lattigo.toolchain import MODULE

pytestmark = needs_go
RANDOM = np.random.default_rng(0)
FIRST, SECOND = (RANDOM.uniform(-0.5, 0.5, shape).astype(np.float32) for shape in ((4, 8), (2, 4)))
INPUTS = RANDOM.uniform(-1, 1, (8, 8)).astype(np.float32)
OUTPUTS = (INPUTS @ FIRST.T) ** 2 @ SECOND.T
MIXED = """
func.func @mixed(%x: T {secret.secret}, %gain: i16, %flag: i1 {secret.secret}, %offsets: T, %unused: i8) -> (T, i1, T) {
  %gains = tensor.splat %gain : T
  %scaled = arith.muli %x, %gains : T
  %moved = arith.addi %scaled, %offsets : T
  %square = arith.muli %x, %x : T
  %same = arith.muli %flag, %flag : i1
  return %moved, %same, %square : T, i1, T
}""".replace("T", "tensor<2x4xi16>")
X = np.arange(-4, 4).reshape(2, 4)
PACKAGE = ("--backend", "lattigo", "--emit", "package", "--engine", "clingo")


def network(first=FIRST):
    return f"""func.func @network(%x: tensor<8xf32> {{secret.secret}}) -> tensor<2xf32> {{
  %w = arith.constant dense<{first.tolist()}> : tensor<4x8xf32>
  %v = arith.constant dense<{SECOND.tolist()}> : tensor<2x4xf32>
  %four = arith.constant dense<0.0> : tensor<4xf32>
  %two = arith.constant dense<0.0> : tensor<2xf32>
  %h = linalg.matvec ins(%w, %x : tensor<4x8xf32>, tensor<8xf32>) outs(%four : tensor<4xf32>) -> tensor<4xf32>
  %s = arith.mulf %h, %h : tensor<4xf32>
  %y = linalg.matvec ins(%v, %s : tensor<2x4xf32>, tensor<4xf32>) outs(%two : tensor<2xf32>) -> tensor<2xf32>
  return %y : tensor<2xf32>
}}"""


def go(folder, *words, **settings):
    """With -trimpath and no cgo, Go's cache has Lattigo from the other tests."""
    env = {**os.environ, "CGO_ENABLED": "0", "GOFLAGS": "-trimpath -buildvcs=false", "GOWORK": "off", **settings}
    done = subprocess.run(["go", *words], cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def contents(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@dataclass
class Deployed:
    """A module, and a folder in which its four commands have run."""

    module: Path
    folder: Path
    summary: str

    def run(self, side, *words, folder=None):
        command = [self.module / "bin" / side, *map(str, words)]
        return subprocess.run(command, cwd=folder or self.folder, capture_output=True, text=True, umask=0)

    def succeed(self, *words, folder=None):
        done = self.run(*words, folder=folder)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    def refuse(self, cause, *words, folder):
        before, done = contents(folder), self.run(*words, folder=folder)
        assert done.returncode == 1 and cause in done.stderr and not done.stdout, (words, done.stderr)
        assert "goroutine" not in done.stderr and contents(folder) == before


def deploy(root, text, flags, secret, cleartext):
    module, folder = root / "module", root / "work"
    done = cli("compile", "-", *PACKAGE, *flags, "-o", module, "--report", module / "report.json", input=text)
    assert done.exit_code == 0 and not done.stdout, done.stderr
    go(module, "build", "-o", "bin/", "./...")
    folder.mkdir()
    (folder / "x.json").write_bytes(b"\xef\xbb\xbf" + json.dumps(secret[0], indent=1).replace("\n", "\r\n").encode())
    made = Deployed(module, folder, done.stderr)
    made.succeed("client", "keygen", "keys")
    made.succeed("client", "encrypt", "keys/public.keys", "request", "@x.json", *secret[1:])
    made.succeed("server", "evaluate", "keys/public.keys", "request", "response", *cleartext)
    return made


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    flags = ("--scheme", "bgv", "--input-range", -9, 9)
    return (
        deploy(tmp_path_factory.mktemp("network"), network(), ("--scheme", "ckks"), [INPUTS[0].tolist()], []),
        deploy(tmp_path_factory.mktemp("mixed"), MIXED, flags, [X.tolist(), "true"], [-3, [*range(8)], 0]),
    )


def test_the_packages(both, subtests, tmp_path):
    """One test, since each process of a parallel run would build the modules again."""
    for check in (results, modules, sizes, layout, bad_files, bad_arguments, keys_are_kept):
        with subtests.test(check.__name__):
            check(*both, shutil.copytree(both[1].folder, tmp_path / check.__name__))
    with subtests.test("concurrent_requests"):
        concurrent_requests(*both, tmp_path)


def results(net, mixed, _):
    printed = net.succeed("client", "decrypt", "keys/secret.key", "response")
    (found,) = json.loads(printed)["results"]
    assert np.allclose(found, OUTPUTS[0], atol=1e-4) and found == [float(str(np.float32(each))) for each in found]
    wanted = [(X.ravel() * -3 + np.arange(8)).tolist(), [1], (X.ravel() ** 2).tolist()]
    assert mixed.succeed("client", "decrypt", "keys/secret.key", "response") == json.dumps({"results": wanted}) + "\n"


def modules(net, mixed, _):
    for each in (net, mixed):
        go(each.module, "vet", "./...")
        assert subprocess.run(["gofmt", "-l", each.module], capture_output=True, check=True).stdout == b""
        assert not list(each.module.rglob("*_test.go")) and not list(each.module.rglob("bootstrap.go"))
    weights = (net.module / "server" / "weights.bin").read_bytes()
    assert weights in (net.module / "bin" / "server").read_bytes()
    assert weights not in (net.module / "bin" / "client").read_bytes()
    assert "network_fhe/server" not in go(net.module, "list", "-deps", "./client", "./cmd/client")


FILES = {
    "secret_key": "keys/secret.key",
    "public_keys": "keys/public.keys",
    "request": "request",
    "response": "response",
}


def sizes(net, mixed, _):
    for each in (net, mixed):
        real = {name: (each.folder / path).stat().st_size for name, path in FILES.items()}
        assert json.loads((each.module / "report.json").read_text())["parameters"]["file_bytes"] == real
        assert f"{real['request'] / 1000:.3g} kB a request" in each.summary


def layout(_, mixed, folder):
    files = [(folder / path).read_bytes() for path in FILES.values()]
    for kind, data in zip(b"SPQR", files, strict=True):
        assert data[:12] == b"\1\0\0\0heirlog" + bytes([kind]) and data[12:60] == files[0][12:60]
        assert data[-32:] == hashlib.sha256(data[:-32]).digest()
    assert files[0][12:44].hex() in (mixed.module / "README.md").read_text()


def with_checksum(data, place, part):
    body = data[:place] + part + data[place + len(part) : -32]
    return body + hashlib.sha256(body).digest()


def bad_files(net, mixed, folder):
    cleartext = (1, [0] * 8, 1)
    uses = [
        ("keys/public.keys", ("client", "encrypt", "bad", "response", "@x.json", 0)),
        ("keys/public.keys", ("server", "evaluate", "bad", "request", "response", *cleartext)),
        ("request", ("server", "evaluate", "keys/public.keys", "bad", "new", *cleartext)),
        ("keys/secret.key", ("client", "decrypt", "bad", "response")),
        ("response", ("client", "decrypt", "keys/secret.key", "bad")),
    ]
    for name, words in uses:
        good = (folder / name).read_bytes()
        mixed.refuse("bad: no such file", *words, folder=folder)
        for cause, data in [
            *(("bad: the file is cut short", good[:size]) for size in (0, 30, len(good) // 2, len(good) - 1)),
            ("too large", good + b"\0"),
            ("not a file of heirlog's", b"[1, 2, 3, 4, 5, 6, 7, 8]"),
            ("the file holds ", (folder / ("response" if name == "request" else "request")).read_bytes()),
            ("has format 2", with_checksum(good, 0, b"\2")),
            ("another program", (net.folder / name).read_bytes()),
            ("damaged", good[:-100] + bytes([good[-100] ^ 1]) + good[-99:]),
            ("residue is out of range", with_checksum(good, len(good) - 100, b"\xff" * 16)),
        ]:
            (folder / "bad").write_bytes(data)
            mixed.refuse(cause, *words, folder=folder)
        (folder / "bad").unlink()
    for each, scale in ((mixed, bytes(8)), (net, np.array(np.nan, "<f8").tobytes())):
        (folder / "bad").write_bytes(with_checksum((each.folder / "response").read_bytes(), 60, scale))
        each.refuse("scale is out of range", "client", "decrypt", each.folder / "keys/secret.key", "bad", folder=folder)
    mixed.succeed("client", "keygen", "other", folder=folder)
    mixed.refuse("other keys", "client", "decrypt", "other/secret.key", "response", folder=folder)
    mixed.refuse("other keys", "server", "evaluate", "other/public.keys", "request", "new", *cleartext, folder=folder)


def bad_arguments(_, mixed, folder):
    """go/command's own tests have each cause."""
    encrypt = ("client", "encrypt", "keys/public.keys", "request")
    evaluate = ("server", "evaluate", "keys/public.keys", "request", "response")
    (folder / "large.json").write_text(" " * (2 << 20))
    for cause, words in [
        ("must name a command", ("client",)),
        ("encrypt takes 4 arguments, not 3", (*encrypt, "@x.json")),
        ("absent.json: no such file", (*encrypt, "@absent.json", 1)),
        ("too large for argument %x", (*encrypt, "@large.json", 1)),
        ("%x must have the shape [2 4]", (*encrypt, X.T.tolist(), 1)),
        ("%x is outside [-9, 9]", (*encrypt, [10] * 8, 1)),
        ("%gain must be an integer", (*evaluate, 1.5, "@x.json", 0)),
        ("%unused is outside [-9, 9]", (*evaluate, 1, "@x.json", 10)),
    ]:
        mixed.refuse(cause, *words, folder=folder)


def keys_are_kept(_, mixed, folder):
    assert [(mixed.folder / path).stat().st_mode & 0o777 for path in ("keys", "keys/secret.key")] == [0o700, 0o600]
    shutil.copy(folder / "keys/secret.key", folder / "backup")
    (folder / "link").symlink_to("request")
    for cause, output in [
        *(("never overwritten", key) for key in ("keys/secret.key", "keys/public.keys", "backup")),
        *(("is an input", path) for path in ("request", "link", "x.json")),
        ("absent/response: no such file", "absent/response"),
    ]:
        mixed.refuse(cause, "server", "evaluate", "keys/public.keys", "request", output, 1, "@x.json", 1, folder=folder)
    mixed.refuse("secret.key exists already", "client", "keygen", "keys", folder=folder)
    (folder / "keys/secret.key").unlink()
    mixed.refuse("public.keys exists already", "client", "keygen", "keys", folder=folder)
    mixed.refuse("not a directory", "client", "keygen", "request", folder=folder)


def concurrent_requests(net, mixed, folder):
    """Without a C compiler the requests still run, and only then is the lack of -race reported."""
    shutil.copy(ROOT / "tests" / "go" / "concurrent_test.go", folder)
    shutil.copy(net.module / "go.sum", folder)
    (folder / "go.mod").write_text((net.module / "go.mod").read_text().replace("network_fhe", "user"))
    for name, each in (("network_fhe", net), ("mixed_fhe", mixed)):
        go(folder, "mod", "edit", f"-require={name}@v0.0.0", f"-replace={name}={each.module}")
    numpy = json.dumps({"Inputs": INPUTS.tolist(), "Outputs": OUTPUTS.tolist()})
    race = bool(shutil.which(go(folder, "env", "CC").split()[0]))
    printed = go(folder, "test", "-v", "-vet=off", *["-race"] * race, ".", CGO_ENABLED=str(int(race)), NUMPY=numpy)
    assert printed.count("--- PASS") == 2 * (1 + 8)
    if not race:
        pytest.skip("go test -race needs a C compiler")


def test_the_go_tests_of_the_files_and_the_arguments():
    printed = go(MODULE, "test", "-v", "-count=1", "-vet=off", "./wire", "./command")
    assert "--- PASS: FuzzFiles " in printed and "--- PASS: FuzzArguments " in printed


def test_the_digest_follows_the_weights_and_not_the_lines():
    def made(text, emit="package"):
        return heirlog.compile(heirlog.parse(text), heirlog.Options(scheme="bgv", engine="clingo"), emit=emit)

    def text(last):
        return f"""func.func @f(%x: tensor<16xi16> {{secret.secret}}) -> tensor<16xi16> {{
          %w = arith.constant dense<{[*range(15), last]}> : tensor<16xi16>
          %y = arith.muli %x, %w : tensor<16xi16>
          return %y : tensor<16xi16>
        }}"""

    first, moved, other = made(text(3)), made("\n\n" + text(3)), made(text(4))
    digests = [each.files["internal/program/program.go"] for each in (first, moved, other)]
    assert (
        digests[0] == digests[1] != digests[2] and first.files["server/circuit.go"] == other.files["server/circuit.go"]
    )
    single = made(text(3), "code")
    assert single.report["parameters"]["file_bytes"] == first.report["parameters"]["file_bytes"]
    assert not first.text and not single.files


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ((), "needs a folder"),
        (("-o", "-"), "needs a folder"),
        (("-o", "out", "--backend", "openfhe"), "no package to emit for openfhe"),
        (("-o", "out", "--translate-options", "--package-name=mine"), "takes no --translate-options"),
    ],
)
def test_what_a_package_refuses(flags, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done = cli("compile", "-", "--scheme", "bgv", *PACKAGE, *flags, input=MIXED)
    assert done.exit_code and cause in done.stderr and not contents(tmp_path)
