package fhe

import (
	"slices"
)

// lifted is the least polynomial, by the size of its coefficients, that has given residues for some primes.
// It is the sum of each part times the other primes, less so many overflows times them all.
type lifted struct {
	primes    []int
	parts     [][]uint64
	overflows []uint64
}

func (m *machine) lift(sources []poly, primes [][]int) []lifted {
	made, parts := make([]lifted, len(sources)), [][2]int{}
	for i := range made {
		made[i] = lifted{primes[i], make([][]uint64, len(primes[i])), m.buffer()}
		for k := range primes[i] {
			parts = append(parts, [2]int{i, k})
		}
	}
	m.each(len(parts), func(part int) {
		i, k := parts[part][0], parts[part][1]
		prime, limb := primes[i][k], m.buffer()
		m.primes[prime].INTT(sources[i][prime], limb)
		if len(primes[i]) > 1 {
			factor := m.scalar(prime, m.inverse(prime, m.residue(prime, primes[i], prime)))
			m.primes[prime].MulScalarMontgomery(limb, factor[0], limb)
		}
		made[i].parts[k] = limb
	})
	m.each(len(made), func(i int) {
		m.countOverflows(made[i])
	})
	return made
}

// countOverflows rounds the sum of each part over its prime, in fixed point. Near a tie, either neighbour will do.
func (m *machine) countOverflows(l lifted) {
	const point = 56
	for k, part := range l.parts {
		unit, sums := float64(1<<point)/float64(m.primes[l.primes[k]].Modulus), l.overflows[:len(part)]
		keep, start, shift := Choose(k == 0, 0, ^uint64(0)), uint64(Bit(k == 0))<<(point-1), uint(0)
		if k == len(l.parts)-1 {
			shift = point
		}
		for i, number := range part {
			sums[i] = (sums[i]&keep + start + uint64(int64(float64(int64(number))*unit))) >> (shift & 63)
		}
	}
}

// limbOf gives the residues for another prime, which may be up to six times that prime.
func (m *machine) limbOf(l lifted, prime int) []uint64 {
	pairs := []pair{{l.overflows, m.scalar(prime, m.primes[prime].Modulus-m.residue(prime, l.primes, -1))}}
	for k, part := range l.parts {
		pairs = append(pairs, pair{part, m.scalar(prime, m.residue(prime, l.primes, l.primes[k]))})
	}
	made := m.dot(prime, pairs...)
	m.primes[prime].NTTLazy(made, made)
	return made
}

func (m *machine) discard(all []lifted) {
	for _, l := range all {
		m.recycle(append(l.parts, l.overflows)...)
	}
}

// divided takes a ciphertext from one level to another, and out of P: it divides by the primes between, and rounds.
func (m *machine) divided(x ciphertext, from, to int) ciphertext {
	divisors := m.basis(from, m.isExtended(x[0]))[to+1:]
	made, remainders := m.empty(len(x)), m.lift(x, slices.Repeat([][]int{divisors}, len(x)))
	defer m.discard(remainders)
	m.each(len(x)*(to+1), func(part int) {
		i, prime := part/(to+1), part%(to+1)
		remainder, inverse := m.limbOf(remainders[i], prime), m.inverse(prime, m.residue(prime, divisors, -1))
		opposite := m.scalar(prime, m.primes[prime].Modulus-inverse)
		made[i][prime] = m.dot(prime, pair{x[i][prime], m.scalar(prime, inverse)}, pair{remainder, opposite})
		m.recycle(remainder)
	})
	return made
}

// digits cuts a polynomial into parts of as many primes as P has, as Lattigo's keys expect, and extends each.
func (m *machine) digits(x poly, level int) ciphertext {
	if m.isExtended(x) {
		x = m.divided(ciphertext{x}, level, level)[0]
		defer m.recycle(x...)
	}
	groups := slices.Collect(slices.Chunk(m.basis(level, false), len(m.primes)-m.firstOfP))
	made, basis := m.empty(len(groups)), m.basis(level, true)
	digits := m.lift(slices.Repeat([]poly{x}, len(groups)), groups)
	defer m.discard(digits)
	m.each(len(groups)*len(basis), func(part int) {
		i, prime := part/len(basis), basis[part%len(basis)]
		if slices.Contains(groups[i], prime) {
			made[i][prime] = append(m.buffer()[:0], x[prime]...)
		} else {
			made[i][prime] = m.limbOf(digits[i], prime)
		}
	})
	return made
}

// switchKey rotates or relinearizes x, given the digits of its last polynomial. The result is extended.
func (m *machine) switchKey(n *node, x, digits ciphertext) ciphertext {
	key, order := m.keys.switching(m.program, n)
	made, basis := m.empty(2), m.basis(n.level, true)
	m.each(2*len(basis), func(part int) {
		i, prime := part%2, basis[part/2]
		var pairs []pair
		for d, digit := range digits {
			if entry := key.Value[d][0][i]; prime < m.firstOfP {
				pairs = append(pairs, pair{digit[prime], entry.Q.Coeffs[prime]})
			} else {
				pairs = append(pairs, pair{digit[prime], entry.P.Coeffs[prime-m.firstOfP]})
			}
		}
		if i < len(x)-1 && x[i][prime] != nil {
			pairs = append(pairs, pair{x[i][prime], m.scalar(prime, Choose(m.isExtended(x[i]), 1, m.special(prime)))})
		}
		limb := m.dot(prime, pairs...)
		if made[i][prime] = limb; order != nil {
			turned := m.buffer()[:len(order)]
			for place, source := range order {
				turned[place] = limb[source]
			}
			made[i][prime] = turned
			m.recycle(limb)
		}
	})
	return made
}
