// Package keys reads back the modulus of each key that emitted code makes, and the kind of secret that it is under.
package keys

import (
	"encoding/json"
	"fmt"
	"math"
	"reflect"
	"slices"

	"github.com/tuneinsight/lattigo/v6/circuits/ckks/bootstrapping"
	"github.com/tuneinsight/lattigo/v6/core/rlwe"
	"github.com/tuneinsight/lattigo/v6/ring"
	"github.com/tuneinsight/lattigo/v6/ring/ringqp"
)

type key struct {
	Name, Purpose string
	LogN          int
	Bits          float64
	Sparse        bool
}

// family holds the keys of one set of parameters. They were made in a ring smaller by shift in log N.
type family struct {
	purpose    string
	parameters *rlwe.Parameters
	shift      int
	secret     *rlwe.SecretKey
	samples    map[string]ringqp.Poly
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// add panics on a kind of key that it does not know, so that none goes unread.
func (f *family) add(name string, made any) {
	switch made := made.(type) {
	case *rlwe.PublicKey:
		f.samples["public"] = made.Value[0]
	case *rlwe.RelinearizationKey:
		f.add("relinearization", &made.EvaluationKey)
	case *rlwe.GaloisKey:
		f.add(fmt.Sprint("rotation ", made.GaloisElement), &made.EvaluationKey)
	case *rlwe.EvaluationKey:
		if made != nil {
			f.samples[name] = made.Value[0][0][0]
		}
	case *rlwe.MemEvaluationKeySet:
		f.add(name, made.RelinearizationKey)
		for _, rotation := range made.GaloisKeys {
			f.add(name, rotation)
		}
	case *bootstrapping.EvaluationKeys:
		fields := reflect.ValueOf(*made)
		for i := range fields.NumField() {
			f.add(fields.Type().Field(i).Name, fields.Field(i).Interface())
		}
	case *rlwe.SecretKey:
		f.secret = made
	default:
		panic(fmt.Sprintf("a key of unknown type %T", made))
	}
}

// hasSparseSecret counts the secret's coefficients. Of a uniform ternary one, two thirds are not zero.
func (f *family) hasSparseSecret() bool {
	size := f.secret.Value.Q.N()
	first := must(ring.NewRing(size, f.parameters.Q()[:1]))
	secret := first.NewPoly()
	first.INTT(f.secret.Value.Q, secret)
	weight := len(slices.DeleteFunc(secret.Coeffs[0], func(coefficient uint64) bool { return coefficient == 0 }))
	return weight < size/2
}

func (f *family) keys() (found []key) {
	sparse := f.hasSparseSecret()
	for name, sample := range f.samples {
		bits := 0.0
		for _, prime := range slices.Concat(f.parameters.Q()[:sample.LevelQ()+1], f.parameters.P()[:sample.LevelP()+1]) {
			bits += math.Log2(float64(prime))
		}
		logN := int(math.Log2(float64(sample.Q.N()))) + f.shift
		found = append(found, key{f.purpose + " " + name, f.purpose, logN, bits, sparse || name == "EvkDenseToSparse"})
	}
	return found
}

// Tell lists as JSON the keys that were made, in that order, under these parameters with log N less shift.
func Tell(shift int, made []any, own rlwe.ParameterProvider, refreshing ...bootstrapping.Parameters) string {
	families := []*family{{"evaluation", own.GetRLWEParameters(), shift, nil, map[string]ringqp.Poly{}}}
	for i, each := range made {
		f := families[0]
		// GenEvaluationKeys gives the bootstrapping keys, and then their secret.
		if _, ok := each.(*bootstrapping.EvaluationKeys); ok {
			parameters := refreshing[0].BootstrappingParameters.GetRLWEParameters()
			f = &family{"bootstrapping", parameters, shift, nil, map[string]ringqp.Poly{}}
			families = append(families, f)
		} else if _, ok := made[max(i-1, 0)].(*bootstrapping.EvaluationKeys); ok {
			f = families[len(families)-1]
		}
		f.add(fmt.Sprint("key ", i), each)
	}
	var found []key
	for _, f := range families {
		found = append(found, f.keys()...)
	}
	return string(must(json.Marshal(found)))
}
