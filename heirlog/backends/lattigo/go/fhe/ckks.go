package fhe

import (
	"math"
	"math/big"
	"math/bits"
	"slices"
	"sync"

	"github.com/tuneinsight/lattigo/v6/circuits/ckks/polynomial"
	"github.com/tuneinsight/lattigo/v6/core/rlwe"
	"github.com/tuneinsight/lattigo/v6/ring"
	"github.com/tuneinsight/lattigo/v6/schemes/ckks"
	"github.com/tuneinsight/lattigo/v6/utils/bignum"
)

// Primes are not quite the scale, so products of ciphertexts drift from it. Past this part, a sum would be wrong.
const mostDrift = 1.0 / 256

// Reals is CKKS. Rows of fewer slots than the ring has are repeated through it.
type Reals struct {
	ckks.Parameters
	Encoder   *ckks.Encoder
	evaluator *ckks.Evaluator
	logSlots  int
}

// CKKS makes the scheme when it is first needed.
func CKKS(slots int, literal ckks.ParametersLiteral) func() Cryptosystem {
	return sync.OnceValue(func() Cryptosystem {
		parameters := must(ckks.NewParametersFromLiteral(literal))
		evaluator := ckks.NewEvaluator(parameters, nil)
		return &Reals{parameters, evaluator.Encoder, evaluator, bits.Len(uint(slots)) - 1}
	})
}

// Fresh is the default scale.
func (r *Reals) Fresh(int) rlwe.Scale {
	return r.DefaultScale()
}

// Metadata has the slots of one row.
func (r *Reals) Metadata(at rlwe.Scale) *rlwe.MetaData {
	made := &rlwe.MetaData{}
	made.Scale, made.LogDimensions, made.IsBatched, made.IsNTT = at, ring.Dimensions{Cols: r.logSlots}, true, true
	return made
}

func (r *Reals) raised(level int, _ rlwe.Scale) rlwe.Scale {
	return r.DefaultScale().Mul(rlwe.NewScale(r.RingQ().SubRings[level].Modulus))
}

func (r *Reals) alike(first, second rlwe.Scale) bool {
	return math.Abs(first.Div(second).Float64()-1) <= mostDrift
}

func (r *Reals) matched(first, second rlwe.Scale) (int64, int64, rlwe.Scale) {
	if !r.alike(first, second) {
		fail("the terms of a sum have scales 2^%.4f and 2^%.4f", first.Log2(), second.Log2())
	}
	return 1, 1, first.Max(second)
}

func (r *Reals) multiply(first, second *node, level int) *node {
	return tensored(first, second, level)
}

func (r *Reals) embed(e *encoding, at rlwe.Scale) poly {
	row := slotsOf[float64](e)
	if slices.ContainsFunc(row, func(number float64) bool {
		return math.IsNaN(number) || math.IsInf(number, 0)
	}) {
		fail("a cleartext value is not finite, so it cannot meet a ciphertext")
	}
	if isUniform(row) {
		exact := new(big.Float).Mul(&at.Value, big.NewFloat(row[0]))
		whole, _ := exact.Add(exact, big.NewFloat(math.Copysign(0.5, row[0]))).Int(nil)
		var scalars poly
		for _, prime := range slices.Concat(r.Q()[:e.level+1], Choose(e.extended, r.P(), nil)) {
			scalars = append(scalars, []uint64{new(big.Int).Mod(whole, new(big.Int).SetUint64(prime)).Uint64()})
		}
		return scalars
	}
	made := r.RingQP().AtLevel(e.level, Choose(e.extended, r.MaxLevelP(), -1)).NewPoly()
	check(r.Encoder.Embed(row, r.Metadata(at), made))
	return poly(slices.Concat(made.Q.Coeffs, made.P.Coeffs))
}

func (r *Reals) encode(row Numbers, level int) *rlwe.Plaintext {
	made := ckks.NewPlaintext(r.Parameters, level)
	made.MetaData = r.Metadata(r.Fresh(level))
	check(r.Encoder.Encode(as[float64](row), made))
	return made
}

// decode rounds the noise away, from which a result that is shared would give away the secret key.
func (r *Reals) decode(plaintext *rlwe.Plaintext, precision float64) Numbers {
	row := make([]float64, 1<<r.logSlots)
	check(r.Encoder.DecodePublic(plaintext, row, precision))
	return row
}

// Chebyshev applies a series on [-1, 1] to each slot.
func (p *Plan) Chebyshev(x Secret, coefficients *Tensor[float64]) Secret {
	r := p.program.Scheme().(*Reals)
	series := bignum.NewPolynomial(bignum.Chebyshev, coefficients.Elements(), [2]float64{-1, 1})
	call := func(keys *Keys, operands []*rlwe.Ciphertext) *rlwe.Ciphertext {
		evaluator := *r.evaluator
		evaluator.Evaluator = keys.Evaluator
		return must(polynomial.NewEvaluator(r.Parameters, &evaluator).Evaluate(operands[0], series.Clone(), r.DefaultScale()))
	}
	return rowwise(x, func(_ int, c Cipher) Cipher {
		return p.routine("chebyshev", c, c.level-bits.Len(uint(series.Degree())), call)
	})
}

func (p *Plan) routine(name string, x Cipher, level int, call func(*Keys, []*rlwe.Ciphertext) *rlwe.Ciphertext) Cipher {
	requireDegree(x, 1, "a "+name)
	x.of.scaled.fixed()
	made := &node{kind: calling, level: level, degree: 1, operands: []*node{x.of}, number: x.level, name: name, call: call}
	made.scaled.value = p.program.Scheme().Fresh(level)
	return p.record(made)
}
