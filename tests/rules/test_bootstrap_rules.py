"""rules/backend.dl and rules/bootstraps.dl: facts in, rows out."""

import pytest


@pytest.mark.parametrize(
    ("backend", "override", "levels"),
    [([], [], 0), (["lattigo"], [], 0), (["openfhe"], [], 22), (["openfhe"], [3], 3), (["lattigo"], [16], 16)],
)
def test_the_levels_that_a_bootstrap_uses(derive, backend, override, levels):
    assert derive("bootstrap_levels", backend=backend, bootstrap_override=override) == {levels}


@pytest.mark.parametrize(("backend", "six", "seven"), [("lattigo", 3, 3), ("openfhe", 3, 4)])
def test_only_a_series_depends_on_the_backend(derive, backend, six, seven):
    rows = derive(
        "backend_kernel_levels",
        backend=[backend],
        ciphertext_op=[(op, "kernel") for op in ("map", "one", "six", "seven")],
        op=[("map", "kernel.linear_transform", "body")],
        integer_property=[(op, "coefficients", n) for op, n in {"one": 1, "six": 6, "seven": 7, "public": 7}.items()],
    )
    assert rows == {("map", 1), ("six", six), ("seven", seven)}


# q = x * x; k = kernel(x); s = q + k; b = bootstrap(s); then a loop from b that carries a and yields n = -a.
CIRCUIT = {
    "ciphertext_op": [("mul", "mul"), ("kernel", "kernel"), ("add", "add"), ("boot", "bootstrap")],
    "backend_kernel_levels": [("kernel", 3)],
    "result": [("mul", 0, "q"), ("kernel", 0, "k"), ("add", 0, "s"), ("boot", 0, "b")],
    "secret": ["x", "q", "k", "s", "b", "a", "n"],
    "receives_public": [],
    "depth_step": [
        *[("mul", "x", "q", 1, 0), ("kernel", "x", "k", 0, 0), ("add", "q", "s", 0, 0), ("add", "k", "s", 0, 0)],
        *[("boot", "s", "b", 0, 0), ("for", "b", "a", 0, 0), ("negate", "a", "n", 0, 0)],
    ],
    "depth_cycle": [("for", "n", "a")],
}


def test_levels_are_spent_by_products_and_kernels_and_stop_at_bootstraps(derive):
    free = {(source, target, 0) for source, target in ("qs", "ks", "ba", "an", "na")}
    assert derive("spends_levels", **CIRCUIT) == {("x", "q", 1), ("x", "k", 3), *free}


def test_the_costliest_paths(derive):
    none = dict.fromkeys(CIRCUIT["secret"], 0)
    assert dict(derive("levels_before", **CIRCUIT)) == none | {"q": 1, "k": 3, "s": 3}
    assert dict(derive("levels_after", **CIRCUIT)) == none | {"x": 3}
    assert {source for target, source in derive("costliest_source", **CIRCUIT) if target == "s"} == {"k"}
    assert {target for source, target in derive("costliest_target", **CIRCUIT) if source == "x"} == {"k"}


@pytest.mark.parametrize("relation", ["level_price", "spends_levels", "levels_before", "levels_after"])
def test_nothing_is_derived_without_a_bootstrap(derive, relation):
    assert derive(relation, **CIRCUIT | {"ciphertext_op": CIRCUIT["ciphertext_op"][:3]}) == set()


def test_a_loop_from_a_public_value_that_uses_up_levels_is_cut_off(derive):
    given = {"has_bootstrap": [()], "secret": ["a", "q"], "spends_levels": [("a", "q", 1), ("q", "a", 0)]}
    assert derive("levels_before", **given, receives_public=["a"]) == {("a", 200), ("q", 200)}
    assert derive("levels_before", **given, receives_public=[]) == set()
    assert derive("levels_after", **given) == {("a", 200), ("q", 200)}
