package fhe

import (
	"github.com/tuneinsight/lattigo/v6/ring"
)

// sum computes all terms in one pass over each limb. In an extended sum, those that are not get the factor P.
func (m *machine) sum(n *node, extended bool, inputs []ciphertext) ciphertext {
	made, basis := m.empty(n.degree+1), m.basis(n.level, extended)
	m.each(len(made)*len(basis), func(part int) {
		i, prime := part%len(made), basis[part/len(made)]
		modulus, raise := m.primes[prime], Choose(extended, m.special(prime), 1)
		var direct, unraised, products []pair
		operands := inputs
		for _, t := range n.terms {
			if t.first == nil {
				if i == 0 && raise != 0 {
					unraised = append(unraised, pair{m.ones, m.plaintexts[t.plain.position].Value.Coeffs[prime]})
				}
				continue
			}
			x, y := operands[0], operands[Bit(t.second != nil)]
			operands = operands[1+Bit(t.second != nil):]
			switch {
			case t.second != nil:
				for k := max(i-1, 0); k <= min(i, 1); k++ {
					products = append(products, pair{x[k][prime], y[i-k][prime]})
				}
			case i >= len(x) || x[i][prime] == nil:
			case t.plain == nil:
				factor := ring.CRed(uint64(t.factor%int64(modulus.Modulus)+int64(modulus.Modulus)), modulus.Modulus)
				factor = mulMod(factor, Choose(m.isExtended(x[i]), 1, raise), modulus.Modulus)
				direct = append(direct, m.multiple(x[i][prime], prime, factor))
			case m.isExtended(x[i]):
				direct = append(direct, pair{x[i][prime], m.plaintexts[t.plain.position].Value.Coeffs[prime]})
			default:
				unraised = append(unraised, pair{x[i][prime], m.plaintexts[t.plain.position].Value.Coeffs[prime]})
			}
		}
		if products != nil {
			// Neither factor was in Montgomery form. Under BGV each holds its message over t, and so must the product.
			limb, t := m.dot(prime, products...), m.program.Scheme().Fresh(0).Mod
			defer m.recycle(limb)
			correction := m.scalar(prime, 1)[0]
			if t != nil {
				correction = m.scalar(prime, t.Uint64())[0]
			}
			direct = append(direct, pair{limb, m.scalar(prime, correction)})
		}
		if extended && unraised != nil {
			limb := m.dot(prime, unraised...)
			defer m.recycle(limb)
			unraised = []pair{m.multiple(limb, prime, raise)}
		}
		made[i][prime] = m.dot(prime, append(direct, unraised...)...)
	})
	return made
}
