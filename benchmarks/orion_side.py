"""One network in Orion (github.com/baahl-nyu/orion), for benchmarks.networks. Runs in Orion's Python, without heirlog.

The first line of input has the network's `layers`, `weights` and `samples`, and the kind of `ring`.
Each later line is an input. Each line gets one line of JSON in answer.
"""

import io
import json
import sys
import time
from collections.abc import Iterator
from contextlib import redirect_stdout
from importlib import import_module
from typing import Any

orion, torch, nn = map(import_module, ("orion", "torch", "orion.nn"))

LOG_RING_SIZE = 13
# What Orion's authors choose for their own MLP and LoLA.
PARAMETERS = {"LogN": LOG_RING_SIZE, "LogQ": [29] + [26] * 5, "LogP": [29] * 2, "LogScale": 26, "H": 8192}
SETTINGS = {"embedding_method": "hybrid", "fuse_modules": True, "io_mode": "none", "debug": False}


class Network(nn.Module):  # type: ignore[name-defined, misc]
    def __init__(self, modules: Iterator[Any]) -> None:
        super().__init__()
        self.chain = torch.nn.Sequential(*modules)

    def forward(self, x: Any) -> Any:
        return self.chain(x)


def holding(module: Any, weight: Any, bias: Any) -> Any:
    module.weight.data, module.bias.data = weight, bias
    return module


def modules_of(layers: list[list[Any]], weights: dict[str, Any]) -> Iterator[Any]:
    for index, (kind, outputs, *window) in enumerate(layers):
        weight = weights[f"w{index}"]
        if kind == "dense" and index and layers[index - 1][0] == "conv":
            yield nn.Flatten()
        linear = nn.Linear if kind == "dense" else nn.Conv2d
        yield holding(linear(weight.shape[1], outputs, *window), weight, weights[f"b{index}"])
        if index + 1 < len(layers):
            norm = (nn.BatchNorm1d if kind == "dense" else nn.BatchNorm2d)(outputs)
            norm.running_var -= norm.eps  # so that it divides by 1
            yield holding(norm, weights[f"g{index}"], weights[f"h{index}"])
            yield nn.Quad()


def answers(questions: Iterator[Any]) -> Iterator[dict[str, Any]]:
    """Orion makes its keys as it compiles. Of an input, only the evaluation is timed."""
    given = next(questions)
    weights = {name: torch.tensor(numbers) for name, numbers in given["weights"].items()}
    network = Network(modules_of(given["layers"], weights))
    network.eval()
    shape = (-1, 1, 28, 28) if given["layers"][0][0] == "conv" else (-1, 784)
    samples = torch.utils.data.TensorDataset(torch.tensor(given["samples"]).reshape(shape))
    start = time.process_time()
    orion.init_scheme({"ckks_params": {**PARAMETERS, "RingType": given["ring"]}, "orion": SETTINGS})
    orion.fit(network, torch.utils.data.DataLoader(samples, batch_size=1))
    level = orion.compile(network)
    network.he()
    yield {"ring_size": 1 << LOG_RING_SIZE, "seconds": time.process_time() - start}
    for numbers in questions:
        ciphertext = orion.encrypt(orion.encode(torch.tensor(numbers).reshape(shape), level))
        start = time.process_time()
        result = network(ciphertext)
        seconds = time.process_time() - start
        yield {"result": result.decrypt().decode().flatten().tolist(), "seconds": seconds}


def main() -> None:
    output = sys.stdout
    with redirect_stdout(io.StringIO()), torch.no_grad():  # Orion narrates what it does.
        for answer in answers(map(json.loads, sys.stdin)):
            print(json.dumps(answer), file=output, flush=True)


if __name__ == "__main__":
    main()
