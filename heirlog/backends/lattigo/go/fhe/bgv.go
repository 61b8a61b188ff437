package fhe

import (
	"slices"
	"sync"

	"github.com/tuneinsight/lattigo/v6/core/rlwe"
	"github.com/tuneinsight/lattigo/v6/ring"
	"github.com/tuneinsight/lattigo/v6/schemes/bgv"
)

// Integers is BGV or BFV. A scale is a residue modulo t. Each row is repeated through the ring, so that it wraps round.
type Integers struct {
	bgv.Parameters
	Encoder   *bgv.Encoder
	evaluator *bgv.Evaluator
	slots     int
	// Under BGV all rescaled ciphertexts of one level have one scale, and all products its square.
	scales []rlwe.Scale
}

// BGV makes the scheme when it is first needed.
func BGV(slots int, literal bgv.ParametersLiteral) func() Cryptosystem {
	return newIntegers(slots, literal, false)
}

// BFV makes the scheme when it is first needed.
func BFV(slots int, literal bgv.ParametersLiteral) func() Cryptosystem {
	return newIntegers(slots, literal, true)
}

func newIntegers(slots int, literal bgv.ParametersLiteral, invariant bool) func() Cryptosystem {
	return sync.OnceValue(func() Cryptosystem {
		parameters := must(bgv.NewParametersFromLiteral(literal))
		evaluator := bgv.NewEvaluator(parameters, nil, invariant)
		scales := slices.Repeat([]rlwe.Scale{parameters.DefaultScale()}, parameters.QCount())
		for level := len(scales) - 1; level > 0 && !invariant; level-- {
			scales[level-1] = scales[level].Mul(scales[level]).Div(rlwe.NewScale(parameters.Q()[level]))
		}
		return &Integers{parameters, evaluator.Encoder, evaluator, slots, scales}
	})
}

// Fresh is the scale of a rescaled ciphertext.
func (s *Integers) Fresh(level int) rlwe.Scale {
	return s.scales[level]
}

// Metadata has all slots of the ring.
func (s *Integers) Metadata(at rlwe.Scale) *rlwe.MetaData {
	made := &rlwe.MetaData{}
	made.Scale, made.LogDimensions, made.IsBatched, made.IsNTT = at, s.LogMaxDimensions(), true, true
	return made
}

func (s *Integers) raised(level int, operand rlwe.Scale) rlwe.Scale {
	return Choose(s.evaluator.ScaleInvariant, operand, s.scales[level].Mul(s.scales[level]))
}

func (s *Integers) alike(rlwe.Scale, rlwe.Scale) bool {
	return true
}

// matched takes the pair of least size along Euclid's algorithm, since the noise grows by those factors.
func (s *Integers) matched(first, second rlwe.Scale) (int64, int64, rlwe.Scale) {
	t := int64(s.PlaintextModulus())
	previous, current := [2]int64{t, 0}, [2]int64{int64(second.Div(first).Uint64()), 1}
	best := current
	for current[0] != 0 {
		if current[0]+max(current[1], -current[1]) < best[0]+max(best[1], -best[1]) {
			best = current
		}
		quotient := previous[0] / current[0]
		previous, current = current, [2]int64{previous[0] % current[0], previous[1] - quotient*current[1]}
	}
	return best[0], best[1], first.Mul(rlwe.NewScale(best[0]))
}

func (s *Integers) multiply(first, second *node, level int) *node {
	if !s.evaluator.ScaleInvariant {
		return tensored(first, second, level)
	}
	made := &node{kind: calling, level: level, degree: 2, operands: []*node{first, second}, number: level, name: "mul"}
	made.scaled.value = bgv.MulScaleInvariant(s.Parameters, first.scaled.fixed(), second.scaled.fixed(), level)
	made.call = func(_ *Keys, operands []*rlwe.Ciphertext) *rlwe.Ciphertext {
		return must(s.evaluator.MulNew(operands[0], operands[1]))
	}
	return made
}

// embed centres the coefficients. A term is divided by t, as the message in a ciphertext is, and a factor is not.
func (s *Integers) embed(e *encoding, at rlwe.Scale) poly {
	row, message, t := slotsOf[int64](e), s.RingT().NewPoly(), s.PlaintextModulus()
	check(s.Encoder.EncodeRingT(slices.Repeat(row, s.MaxSlots()/s.slots), at, message))
	coefficients, limbs := message.Coeffs[0], newArithmetic(s.GetRLWEParameters())
	var made poly
	for _, index := range limbs.basis(e.level, e.extended) {
		prime := limbs.primes[index]
		factor, limb := uint64(1), make([]uint64, Choose(isUniform(row), 1, s.N()))
		if e.operand == nil {
			factor = limbs.inverse(index, t%prime.Modulus)
		}
		for i, coefficient := range coefficients[:min(len(limb), len(coefficients))] {
			centred := ring.CRed(coefficient%prime.Modulus+Choose(coefficient > t/2, prime.Modulus-t%prime.Modulus, 0), prime.Modulus)
			limb[i*s.N()/len(coefficients)] = mulMod(centred, factor, prime.Modulus)
		}
		if len(limb) > 1 {
			prime.NTT(limb, limb)
		}
		made = append(made, limb)
	}
	return made
}

func (s *Integers) encode(row Numbers, level int) *rlwe.Plaintext {
	made := bgv.NewPlaintext(s.Parameters, level)
	made.MetaData = s.Metadata(s.Fresh(level))
	check(s.Encoder.Encode(slices.Repeat(as[int64](row), s.MaxSlots()/s.slots), made))
	return made
}

// decode centres the residues itself, since Lattigo takes (t - 1) / 2 for a negative number.
func (s *Integers) decode(plaintext *rlwe.Plaintext, _ float64) Numbers {
	residues, row, t := make([]uint64, s.slots), make([]int64, s.slots), s.PlaintextModulus()
	check(s.Encoder.Decode(plaintext, residues))
	for i, residue := range residues {
		row[i] = int64(residue - Choose(residue > t/2, t, 0))
	}
	return row
}
