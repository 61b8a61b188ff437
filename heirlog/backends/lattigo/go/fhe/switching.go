package fhe

import (
	"slices"
)

// lifted is the polynomial with the least coefficients that has given residues for some primes, in mixed radix: the
// sum of each place times the primes before it. The last place has half its prime added, so that none is negative.
type lifted struct {
	primes []int
	places [][]uint64
}

// lift is Garner's algorithm.
func (m *machine) lift(sources []poly, primes [][]int) []lifted {
	made, parts := make([]lifted, len(sources)), [][2]int{}
	for i := range made {
		made[i] = lifted{primes[i], make([][]uint64, len(primes[i]))}
		for k := range primes[i] {
			parts = append(parts, [2]int{i, k})
		}
	}
	m.each(len(parts), func(part int) {
		i, k := parts[part][0], parts[part][1]
		made[i].places[k] = m.buffer()
		m.primes[primes[i][k]].INTT(sources[i][primes[i][k]], made[i].places[k])
	})
	m.each(len(made), func(i int) {
		places := made[i].places
		for k, prime := range primes[i] {
			if modulus := m.primes[prime].Modulus; k > 0 {
				inverse := m.inverse(prime, m.residue(prime, primes[i][:k]))
				pairs := m.weighted(lifted{primes[i], places[:k]}, prime, modulus-inverse)
				residues := places[k]
				places[k] = m.dot(prime, append(pairs, pair{residues, m.scalar(prime, inverse)})...)
				m.recycle(residues)
			}
		}
		last, top := m.primes[primes[i][len(places)-1]], places[len(places)-1]
		last.AddScalar(top, last.Modulus/2, top)
	})
	return made
}

// weighted gives the terms of the places' sum, times a factor.
func (m *machine) weighted(l lifted, prime int, factor uint64) (pairs []pair) {
	for k, place := range l.places {
		weight := mulMod(factor, m.residue(prime, l.primes[:k]), m.primes[prime].Modulus)
		pairs = append(pairs, pair{place, m.scalar(prime, weight)})
	}
	return pairs
}

// limbOf gives the residues for another prime, which are only so far reduced as dot needs.
func (m *machine) limbOf(l lifted, prime int) []uint64 {
	made, target, last := m.dot(prime, m.weighted(l, prime, 1)...), m.primes[prime], len(l.primes)-1
	target.SubScalar(made, mulMod(m.primes[l.primes[last]].Modulus/2, m.residue(prime, l.primes[:last]), target.Modulus), made)
	if target.Modulus < 1<<60 {
		target.NTTLazy(made, made)
	} else {
		target.NTT(made, made)
	}
	return made
}

func (m *machine) discard(all []lifted) {
	for _, l := range all {
		m.recycle(l.places...)
	}
}

// divided takes a ciphertext from one level to another, and out of P: it divides by the primes between, and rounds.
func (m *machine) divided(x ciphertext, from, to int) ciphertext {
	divisors := m.basis(from, m.isExtended(x[0]))[to+1:]
	made, remainders := m.empty(len(x)), m.lift(x, slices.Repeat([][]int{divisors}, len(x)))
	defer m.discard(remainders)
	m.each(len(x)*(to+1), func(part int) {
		i, prime := part/(to+1), part%(to+1)
		remainder, inverse := m.limbOf(remainders[i], prime), m.inverse(prime, m.residue(prime, divisors))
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
			pairs = append(pairs, m.multiple(x[i][prime], prime, Choose(m.isExtended(x[i]), 1, m.special(prime))))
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
