"""Why each bootstrap is there."""

from snippets import function, loop, marked, series
from support import cli


def explain(body, level, *arguments):
    text = marked(function(body, level), "scheme.ckks")
    result = cli("explain", "-", "--engine", "clingo", *arguments, input=text)
    assert result.exit_code == 0, result.stderr
    return result.stdout.replace("<stdin>:", "")


def scaled(result, operand):
    return f"{result}_raw = mul {operand}, %p; {result} = modreduce {result}_raw"


def test_the_chains_before_and_after_are_the_costliest():
    before = f"{scaled('%a', '%x')}; {series('%k', '%a', 4, '@1')}; %l = level_reduce %y <levelToDrop = 3>"
    after = "%q = mul %b, %b; %u = relin %q; %v = modreduce %u"
    body = f"{before}; %s = add %l, %k; %b = bootstrap %s; {scaled('%short', '%b')}; {after}; {scaled('%w', '%v')}"
    assert (
        "7:1: %b bootstraps %s, from level 1 to 4\n"
        "  runs 1 time\n"
        "  since %x (line 1) at level 4, 3 levels went on these:\n"
        "    %a_raw (line 2), a product by a plaintext\n"
        "    %k (line 4), kernel.eval_chebyshev, which uses 2 levels\n"
        "  this path after it needs 2 levels, and %s had 1 left:\n"
        "    %q (line 10), a product of ciphertexts\n"
        "    %w_raw (line 13), a product by a plaintext\n"
        "1 bootstrap in the text, 1 executed\n"
    ) in explain(f"{body}; return %w", 4)


def test_a_bootstrap_that_nothing_needs():
    body = f"{scaled('%a', '%x')}; %b = bootstrap %a; {scaled('%c', '%b')}; return %c"
    assert "nothing after it needs the levels: no path needs more than 1, and %a had 1 left" in explain(body, 2)
    assert "nothing after" not in explain(body, 1)
    twice = explain(
        f"%m = level_reduce_min %x; %b = bootstrap %m; %c = bootstrap %b; {scaled('%d', '%c')}; return %d", 2
    )
    assert (
        "  since %x (line 1) at level 2, no product or kernel used a level, and 2 were dropped unused\n"
        "  nothing after it needs the levels: no product or kernel follows before a bootstrap or the end\n"
    ) in twice


def test_a_loop_needs_its_bootstrap_even_if_one_trip_does_not():
    text = explain(loop("%x", f"{scaled('%c', '%a')}; %b = bootstrap %c; affine.yield %b", 7) + "; return %r", 5)
    assert "  runs 7 times\n" in text and "1 bootstrap in the text, 7 executed" in text
    assert "each time round would use up 1 level:\n    %c_raw (line 3), a product by a plaintext\n" in text
    apart = explain(loop("%x", f"{scaled('%c', '%y')}; %b = bootstrap %c; affine.yield %b") + "; return %r", 5)
    assert "nothing after it needs the levels" in apart


def test_a_loop_with_no_bootstrap_of_its_own_is_named_as_such():
    deepening = loop("%b", f"{scaled('%c', '%a')}; affine.yield %c")
    text = explain(f"%b = bootstrap %x; {deepening}; %z = bootstrap %r; return %z", 2)
    assert "it leads to a loop that uses up levels" in text and "%r comes from a loop that uses up levels" in text


def test_a_long_chain_is_cut_short():
    chain = "; ".join(scaled(f"%v{n + 1}", f"%v{n}") for n in range(30))
    text = explain(f"%v0 = add %x, %y; {chain}; %b = bootstrap %v30; return %b", 30)
    assert "    %v8_raw (line 17), a product by a plaintext\n    ... 14 more\n    %v23_raw (line 47)" in text


def test_a_program_with_no_levels_or_no_bootstrap():
    assert "needs 1 level, and the program sets no levels" in explain(
        "%b = bootstrap %x; %q = mul %b, %p; return %q", None
    )
    assert "bootstrap" not in explain("return %x", 1) + explain("return %x", 1, "--graph", "-")


def test_the_graph_has_levels_and_marks_bootstraps():
    lines = explain("%l = modreduce %x; %b = bootstrap %l; return %b", 2, "--graph", "-").splitlines()
    [low], [fresh] = ([line for line in lines if f'label="{name}' in line] for name in ("%l", "%b"))
    assert "level 1" in low and "hexagon" in low and "level 2" in fresh and "octagon" in fresh
    assert "octagon: bootstrap" in lines[-2]
