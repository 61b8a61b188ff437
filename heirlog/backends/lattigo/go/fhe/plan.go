package fhe

import (
	"maps"
	"slices"

	"github.com/tuneinsight/lattigo/v6/core/rlwe"
)

type operation int

const (
	taking operation = iota
	summing
	rotating
	relinearizing
	rescaling
	calling
)

// node is a recorded operation, and stands for the ciphertext that it gives.
type node struct {
	kind          operation
	level, degree int
	scaled        scale
	operands      []*node
	terms         []term
	// number is a rotation's shift, or that of an input.
	number int
	// name and call are those of a routine of Lattigo.
	name string
	call func(*Keys, []*rlwe.Ciphertext) *rlwe.Ciphertext
	// public is the row that a concealed ciphertext holds.
	public Numbers
}

// term is first times a whole factor, times second, or times plain; or plain alone.
type term struct {
	first, second *node
	plain         *encoding
	factor        int64
}

// Cipher is a node, less the primes that have been dropped from it.
type Cipher struct {
	of    *node
	level int
}

// Secret has a ciphertext for each row of a packed tensor, so its last axis has size 1.
type Secret = *Tensor[Cipher]

// Rows is a tensor of numbers whose rows are as long as a ciphertext's.
type Rows interface {
	numbers() Numbers
}

func (t *Tensor[T]) numbers() Numbers {
	return t.Elements()
}

// Plan records what a program does to ciphertexts. It computes nothing.
type Plan struct {
	program *Program
	rotated map[rotation]Cipher
	nodes   []*node
}

type rotation struct {
	source Cipher
	shift  int
}

func (p *Plan) record(n *node) Cipher {
	if n.level < 0 {
		fail("the program has used up its levels")
	}
	p.nodes = append(p.nodes, n)
	return Cipher{n, n.level}
}

func rowwise(x Secret, apply func(int, Cipher) Cipher) Secret {
	return Generate(x.Shape, func(row int) Cipher {
		return apply(row, x.Flat(row))
	})
}

func (p *Plan) row(public Rows, index int) Numbers {
	return rowOf(public.numbers(), index, p.program.Slots)
}

func (p *Plan) sum(level int, at scale, terms ...term) Cipher {
	degree := 1
	for _, t := range terms {
		if t.first != nil {
			degree = max(degree, t.first.degree)
		}
	}
	return p.record(&node{kind: summing, level: level, degree: degree, scaled: at, terms: terms})
}

func requireDegree(x Cipher, degree int, what string) {
	if x.of.degree != degree {
		fail("%s needs degree %d, and its operand has degree %d", what, degree, x.of.degree)
	}
}

// Conceal takes public numbers for ciphertexts at this level. They hide nothing until they are added to one that does.
func (p *Plan) Conceal(public Rows, level int, isProduct bool, shape ...int64) Secret {
	return Generate(shape, func(row int) Cipher {
		numbers, at := p.row(public, row), scale{p.program.Scheme().Fresh(level), &unknown{}}
		if isProduct {
			at.value = p.program.Scheme().raised(level, at.value)
		}
		made := p.sum(level, at, term{plain: &encoding{row: numbers, result: at}})
		made.of.public = numbers
		return made
	})
}

func (p *Plan) add(x, y Cipher, sign int64) Cipher {
	level, scheme := min(x.level, y.level), p.program.Scheme()
	if y.of.public != nil {
		return p.addPlain(Cipher{x.of, level}, y.of.public, 1, sign)
	}
	if x.of.public != nil {
		return p.addPlain(Cipher{y.of, level}, x.of.public, sign, 1)
	}
	first, second, at := int64(1), int64(1), x.of.scaled
	near := scheme.alike(at.resolved().value, y.of.scaled.resolved().value)
	if !near || !(y.of.scaled.meet(at) || at.meet(y.of.scaled)) {
		left, right := at.resolved(), y.of.scaled.resolved()
		first, second, at.value = scheme.matched(left.value, right.value)
		at.free = left.free
	}
	return p.sum(level, at, term{first: x.of, factor: first}, term{first: y.of, factor: second * sign})
}

// addPlain gives x times one sign, plus the row times the other.
func (p *Plan) addPlain(x Cipher, row Numbers, sign, rowSign int64) Cipher {
	plain := &encoding{row: row, result: x.of.scaled, negated: rowSign < 0}
	return p.sum(x.level, x.of.scaled, term{first: x.of, factor: sign}, term{plain: plain})
}

func (p *Plan) mulPlain(x Cipher, row Numbers) Cipher {
	at := scale{p.program.Scheme().raised(x.level, x.of.scaled.resolved().value), &unknown{}}
	return p.sum(x.level, at, term{first: x.of, plain: &encoding{row: row, result: at, operand: &x.of.scaled}})
}

func (p *Plan) rotate(x Cipher, shift int) Cipher {
	key := rotation{x, shift}
	if _, known := p.rotated[key]; !known && shift != 0 {
		requireDegree(x, 1, "a rotation")
		made := &node{kind: rotating, level: x.level, degree: 1, scaled: x.of.scaled, operands: []*node{x.of}}
		made.number = shift
		p.rotated[key] = p.record(made)
	}
	return Choose(shift == 0, x, p.rotated[key])
}

func (p *Plan) rescale(x Cipher) Cipher {
	parameters, at := p.program.Scheme().GetRLWEParameters(), x.of.scaled
	prime := rlwe.NewScale(parameters.RingQ().SubRings[x.level].Modulus)
	at.value = at.value.Div(prime)
	return p.record(&node{kind: rescaling, level: x.level - 1, degree: x.of.degree, scaled: at, operands: []*node{x.of}})
}

// Add gives x + y.
func (p *Plan) Add(x, y Secret) Secret {
	return rowwise(x, func(row int, c Cipher) Cipher {
		return p.add(c, y.Flat(row), 1)
	})
}

// Sub gives x - y.
func (p *Plan) Sub(x, y Secret) Secret {
	return rowwise(x, func(row int, c Cipher) Cipher {
		return p.add(c, y.Flat(row), -1)
	})
}

// Negate gives -x.
func (p *Plan) Negate(x Secret) Secret {
	return rowwise(x, func(_ int, c Cipher) Cipher {
		return p.sum(c.level, c.of.scaled, term{first: c.of, factor: -1})
	})
}

// Mul gives x times y, at degree 2.
func (p *Plan) Mul(x, y Secret) Secret {
	return rowwise(x, func(row int, c Cipher) Cipher {
		other := y.Flat(row)
		requireDegree(c, 1, "a product")
		requireDegree(other, 1, "a product")
		return p.record(p.program.Scheme().multiply(c.of, other.of, min(c.level, other.level)))
	})
}

// tensored is a product that needs no change of basis.
func tensored(first, second *node, level int) *node {
	at := scale{value: first.scaled.fixed().Mul(second.scaled.fixed())}
	return &node{kind: summing, level: level, degree: 2, scaled: at, terms: []term{{first: first, second: second}}}
}

// AddPlain gives x + y.
func (p *Plan) AddPlain(x Secret, y Rows) Secret {
	return rowwise(x, func(row int, c Cipher) Cipher {
		return p.addPlain(c, p.row(y, row), 1, 1)
	})
}

// SubPlain gives x - y.
func (p *Plan) SubPlain(x Secret, y Rows) Secret {
	return rowwise(x, func(row int, c Cipher) Cipher {
		return p.addPlain(c, p.row(y, row), 1, -1)
	})
}

// MulPlain gives x times y.
func (p *Plan) MulPlain(x Secret, y Rows) Secret {
	return rowwise(x, func(row int, c Cipher) Cipher {
		return p.mulPlain(c, p.row(y, row))
	})
}

// Raise gives x at the scale of a product.
func (p *Plan) Raise(x Secret) Secret {
	ones := slices.Repeat([]int64{1}, p.program.Slots)
	return rowwise(x, func(_ int, c Cipher) Cipher {
		return p.mulPlain(c, ones)
	})
}

// Rotate turns each row to the left.
func (p *Plan) Rotate(x Secret, shift int64) Secret {
	return rowwise(x, func(_ int, c Cipher) Cipher {
		return p.rotate(c, modulo(shift, p.program.Slots))
	})
}

// Relinearize gives x at degree 1.
func (p *Plan) Relinearize(x Secret) Secret {
	return rowwise(x, func(_ int, c Cipher) Cipher {
		if c.of.degree == 1 {
			return c
		}
		return p.record(&node{kind: relinearizing, level: c.level, degree: 1, scaled: c.of.scaled, operands: []*node{c.of}})
	})
}

// Rescale divides by the last prime.
func (p *Plan) Rescale(x Secret) Secret {
	return rowwise(x, func(_ int, c Cipher) Cipher {
		return p.rescale(c)
	})
}

// Drop leaves out the primes above a level.
func (p *Plan) Drop(x Secret, level int) Secret {
	return rowwise(x, func(_ int, c Cipher) Cipher {
		return Cipher{c.of, min(c.level, level)}
	})
}

// Transform multiplies by a matrix and rescales. Each row of steps has a diagonal's row in the matrix, its baby step
// and its giant step.
func (p *Plan) Transform(x Secret, matrix Rows, steps *Tensor[int64]) Secret {
	groups := map[int64][][]int64{}
	for step := range slices.Chunk(steps.Elements(), 3) {
		groups[step[2]] = append(groups[step[2]], step)
	}
	return rowwise(x, func(_ int, c Cipher) Cipher {
		var total Cipher
		accumulate := func(sum, next Cipher) Cipher {
			if sum.of == nil {
				return next
			}
			return p.add(sum, next, 1)
		}
		for _, giant := range slices.Sorted(maps.Keys(groups)) {
			var inner Cipher
			for _, step := range groups[giant] {
				part := p.mulPlain(p.rotate(c, int(step[1])), p.row(matrix, int(step[0])))
				part.of.terms[0].plain.turn = -giant
				inner = accumulate(inner, part)
			}
			total = accumulate(total, p.rotate(inner, int(giant)))
		}
		return p.rescale(total)
	})
}
