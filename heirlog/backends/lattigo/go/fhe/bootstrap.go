package fhe

import (
	"sync"

	"github.com/tuneinsight/lattigo/v6/circuits/ckks/bootstrapping"
	"github.com/tuneinsight/lattigo/v6/core/rlwe"
	"github.com/tuneinsight/lattigo/v6/ring"
)

// Lattigo's circuit has four steps from coefficients to slots, and each needs a bit of the slots' number.
const fewestLogSlots = 4

// refresher bootstraps as few slots as a row has, in a ring that may be larger than the program's.
//
// It makes the keys itself. Lattigo would make the one back to a smaller ring under the whole modulus, which that ring
// cannot secure, and would give the larger ring a sparse secret.
type refresher struct {
	settings bootstrapping.Parameters
}

// The keys between secrets come first. The last two are there only if the rings differ.
const (
	toSparse = iota
	toDense
	toLarge
	toSmall
)

// Bootstraps makes a program's Refresher when it is first needed.
func Bootstraps(scheme func() Cryptosystem, logN, logMessageRatio int) func() Refresher {
	return sync.OnceValue(func() Refresher {
		r := scheme().(*Reals)
		logSlots := max(r.logSlots, fewestLogSlots)
		literal := bootstrapping.ParametersLiteral{LogN: &logN, LogSlots: &logSlots, LogMessageRatio: &logMessageRatio}
		literal.Xs = rlwe.DefaultXs
		return &refresher{must(bootstrapping.NewParametersFromLiteral(r.Parameters, literal))}
	})
}

func (r *refresher) bridges() []KeyShape {
	large, small := r.settings.BootstrappingParameters.GetRLWEParameters(), r.settings.ResidualParameters
	sparse := must(rlwe.NewParametersFromLiteral(rlwe.ParametersLiteral{LogN: large.LogN(), Q: large.Q()[:1], P: large.P()[:1]}))
	shapes := []KeyShape{toSparse: {&sparse, 0, 0, 0}, toDense: {large, large.MaxLevelQ(), large.MaxLevelP(), 0}}
	if small.N() == large.N() {
		return shapes
	}
	return append(shapes, KeyShape{large, small.MaxLevel(), 1, 0}, KeyShape{large, small.MaxLevel(), 1, 0})
}

func (r *refresher) circuit() []KeyShape {
	large := r.settings.BootstrappingParameters
	shapes := []KeyShape{{large.GetRLWEParameters(), large.MaxLevelQ(), large.MaxLevelP(), 0}}
	for _, element := range r.settings.GaloisElements(large) {
		if element != 1 {
			shapes = append(shapes, KeyShape{large.GetRLWEParameters(), large.MaxLevelQ(), large.MaxLevelP(), element})
		}
	}
	return shapes
}

func (r *refresher) shapes() []KeyShape {
	return append(r.bridges(), r.circuit()...)
}

func (r *refresher) generate(secret *rlwe.SecretKey) (keys []*rlwe.EvaluationKey) {
	large, bridges := r.settings.BootstrappingParameters, r.bridges()
	dense := rlwe.NewKeyGenerator(large).GenSecretKeyNew()
	if len(bridges) <= toLarge {
		scratch := large.RingQ().NewPoly()
		for target, limbs := range map[*ring.Ring]ring.Poly{large.RingQ(): dense.Value.Q, large.RingP(): dense.Value.P} {
			rlwe.ExtendBasisSmallNormAndCenterNTTMontgomery(large.RingQ(), target, secret.Value.Q, scratch, limbs)
		}
	}
	sparse := rlwe.NewKeyGenerator(bridges[toSparse].Parameters).GenSecretKeyWithHammingWeightNew(r.settings.EphemeralSecretWeight)
	ends := [][2]*rlwe.SecretKey{toSparse: {dense, sparse}, toDense: {sparse, dense}, toLarge: {secret, dense}, toSmall: {dense, secret}}
	for i, shape := range bridges {
		keys = append(keys, shape.Blank())
		rlwe.NewKeyGenerator(shape.Parameters).GenEvaluationKey(ends[i][0], ends[i][1], keys[i])
	}
	for _, shape := range r.circuit() {
		keys = append(keys, shape.own(dense))
	}
	return keys
}

func (r *refresher) bootstrapper(keys []*rlwe.EvaluationKey) Bootstrapper {
	count := len(r.bridges())
	all := &bootstrapping.EvaluationKeys{EvkDenseToSparse: keys[toSparse], EvkSparseToDense: keys[toDense]}
	if all.MemEvaluationKeySet = assembled(r.circuit(), keys[count:]); count > toLarge {
		all.EvkN1ToN2, all.EvkN2ToN1 = keys[toLarge], keys[toSmall]
	}
	// Lattigo may ask for a key to rotate by 0, which it never reads.
	all.GaloisKeys[1] = &rlwe.GaloisKey{GaloisElement: 1}
	return must(bootstrapping.NewEvaluator(r.settings, all))
}

// Bootstrap takes x up to this level.
func (p *Plan) Bootstrap(x Secret, level int) Secret {
	call := func(keys *Keys, operands []*rlwe.Ciphertext) *rlwe.Ciphertext {
		operands[0].LogDimensions.Cols = max(operands[0].LogDimensions.Cols, fewestLogSlots)
		return must(keys.Refreshing.Bootstrap(operands[0]))
	}
	return rowwise(x, func(_ int, c Cipher) Cipher {
		return p.routine("bootstrap", c, level, call)
	})
}
