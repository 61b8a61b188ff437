// Command calibrate times Lattigo's ops at each level of one ring, as HEIR's code calls them, and the tasks of our runtime.
//
// It reads one request as JSON, and writes one line of JSON for each timing.
package main

import (
	"encoding/json"
	"math/rand"
	"os"
	"runtime"
	"slices"

	"github.com/tuneinsight/lattigo/v6/circuits/ckks/bootstrapping"
	"github.com/tuneinsight/lattigo/v6/circuits/ckks/lintrans"
	"github.com/tuneinsight/lattigo/v6/circuits/ckks/polynomial"
	"github.com/tuneinsight/lattigo/v6/core/rlwe"
	"github.com/tuneinsight/lattigo/v6/schemes/bgv"
	"github.com/tuneinsight/lattigo/v6/schemes/ckks"
	"github.com/tuneinsight/lattigo/v6/utils/bignum"

	"heirlog/clock"
	"heirlog/fhe"
)

type transform struct {
	Diagonals []int
	LogRatio  int
}

type request struct {
	Scheme                 string
	LogN, TopLevel, Rounds int
	Transforms             []transform
}

// trial is one op to time. Variant is the degree of its operand or of its series, or the number of its transform.
type trial struct {
	Role    string  `json:"role"`
	Level   int     `json:"level"`
	Variant int     `json:"variant"`
	Seconds float64 `json:"seconds"`

	operand *rlwe.Ciphertext
	work    func(*rlwe.Ciphertext) error
	// task names the kind of the runtime's tasks that are to be timed, which do the op so many times.
	task  string
	times int
}

type evaluator interface {
	Add(*rlwe.Ciphertext, rlwe.Operand, *rlwe.Ciphertext) error
	MulNew(*rlwe.Ciphertext, rlwe.Operand) (*rlwe.Ciphertext, error)
	Relinearize(*rlwe.Ciphertext, *rlwe.Ciphertext) error
	Rescale(*rlwe.Ciphertext, *rlwe.Ciphertext) error
}

type rotator func(*rlwe.Ciphertext, int) (*rlwe.Ciphertext, error)

const scaleBits = 45

var specialPrimeBits = []int{60, 60}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func failure[T any](_ T, err error) error { return err }

func (r request) primeBits() []int {
	return append([]int{55}, slices.Repeat([]int{scaleBits}, r.TopLevel)...)
}

func arithmetic(eval evaluator, rotate rotator, linear *rlwe.Ciphertext, plain *rlwe.Plaintext) (trials []trial) {
	add := func(role string, operand *rlwe.Ciphertext, work func(*rlwe.Ciphertext) error) {
		trials = append(trials, trial{role, operand.Level(), operand.Degree(), 0, operand, work, "", 1})
	}
	quadratic := must(eval.MulNew(linear, linear))
	add("relinearize", quadratic, func(x *rlwe.Ciphertext) error { return eval.Relinearize(x, x) })
	add("rotate", linear, func(x *rlwe.Ciphertext) error { return failure(rotate(x, 1)) })
	add("mul", linear, func(x *rlwe.Ciphertext) error { return failure(eval.MulNew(x, linear)) })
	for _, operand := range []*rlwe.Ciphertext{linear, quadratic} {
		add("add", operand, func(x *rlwe.Ciphertext) error { return eval.Add(x, operand, x) })
		add("mul_plain", operand, func(x *rlwe.Ciphertext) error { return failure(eval.MulNew(x, plain)) })
		if operand.Level() > 0 {
			add("modreduce", operand, func(x *rlwe.Ciphertext) error { return eval.Rescale(x, x) })
		}
	}
	return trials
}

func keys(parameters rlwe.ParameterProvider, elements []uint64) (*rlwe.SecretKey, rlwe.EvaluationKeySet) {
	generator := rlwe.NewKeyGenerator(parameters)
	secret := generator.GenSecretKeyNew()
	slices.Sort(elements)
	rotations := generator.GenGaloisKeysNew(slices.Compact(elements), secret)
	return secret, rlwe.NewMemEvaluationKeySet(generator.GenRelinearizationKeyNew(secret), rotations...)
}

func (r request) integerTrials() (trials []trial) {
	literal := bgv.ParametersLiteral{LogN: r.LogN, LogQ: r.primeBits(), LogP: specialPrimeBits, PlaintextModulus: 786433}
	parameters := must(bgv.NewParametersFromLiteral(literal))
	secret, keySet := keys(parameters, []uint64{parameters.GaloisElement(1)})
	eval := bgv.NewEvaluator(parameters, keySet, r.Scheme == "bfv")
	for level := range r.TopLevel + 1 {
		plain := bgv.NewPlaintext(parameters, level)
		linear := must(rlwe.NewEncryptor(parameters, secret).EncryptNew(plain))
		trials = append(trials, arithmetic(eval, eval.RotateColumnsNew, linear, plain)...)
	}
	return append(trials, runtimeTrials(fhe.Choose(r.Scheme == "bfv", fhe.BFV, fhe.BGV)(1<<(r.LogN-1), literal), r.Scheme == "bfv")...)
}

func (r request) ckksTrials() (trials []trial) {
	literal := ckks.ParametersLiteral{LogN: r.LogN, LogQ: r.primeBits(), LogP: specialPrimeBits, LogDefaultScale: scaleBits}
	parameters := must(ckks.NewParametersFromLiteral(literal))
	newTransform := func(shape transform, level int) lintrans.LinearTransformation {
		return lintrans.NewTransformation(parameters, lintrans.Parameters{
			DiagonalsIndexList:        shape.Diagonals,
			LevelQ:                    level,
			LevelP:                    parameters.MaxLevelP(),
			Scale:                     parameters.DefaultScale(),
			LogDimensions:             parameters.LogMaxDimensions(),
			LogBabyStepGiantStepRatio: shape.LogRatio,
		})
	}
	elements := []uint64{parameters.GaloisElement(1)}
	for _, shape := range r.Transforms {
		elements = append(elements, newTransform(shape, 0).GaloisElements(parameters)...)
	}
	secret, keySet := keys(parameters, elements)
	eval := ckks.NewEvaluator(parameters, keySet)
	for level := range r.TopLevel + 1 {
		plain := ckks.NewPlaintext(parameters, level)
		linear := must(rlwe.NewEncryptor(parameters, secret).EncryptNew(plain))
		trials = append(trials, arithmetic(eval, eval.RotateNew, linear, plain)...)
		if level == 0 {
			trials = append(trials, bootstrapTrial(parameters, secret, linear))
			continue
		}
		for number, shape := range r.Transforms {
			prepared := newTransform(shape, level)
			trials = append(trials, trial{"linear_transform", level, number, 0, linear, func(x *rlwe.Ciphertext) error {
				return failure(lintrans.NewEvaluator(eval).EvaluateNew(x, prepared))
			}, "", 1})
		}
		degree := 1<<min(level, 4) - 1
		series := bignum.NewPolynomial(bignum.Chebyshev, slices.Repeat([]float64{0.1}, degree+1), [2]float64{-1, 1})
		trials = append(trials, trial{"chebyshev", level, degree, 0, linear, func(x *rlwe.Ciphertext) error {
			return failure(polynomial.NewEvaluator(parameters, eval).Evaluate(x, series, parameters.DefaultScale()))
		}, "", 1})
	}
	return append(trials, runtimeTrials(fhe.CKKS(1<<(r.LogN-1), literal), false)...)
}

// bootstrapTrial bootstraps in the program's own ring, as HEIR's code does.
func bootstrapTrial(parameters ckks.Parameters, secret *rlwe.SecretKey, operand *rlwe.Ciphertext) trial {
	logN := parameters.LogN()
	settings := must(bootstrapping.NewParametersFromLiteral(parameters, bootstrapping.ParametersLiteral{LogN: &logN}))
	keySet, _, err := settings.GenEvaluationKeys(secret)
	eval := must(bootstrapping.NewEvaluator(settings, must(keySet, err)))
	work := func(x *rlwe.Ciphertext) error { return failure(eval.Bootstrap(x)) }
	return trial{"bootstrap", parameters.MaxLevel(), 1, 0, operand, work, "", 1}
}

func main() {
	var asked request
	must(0, json.NewDecoder(os.Stdin).Decode(&asked))
	fhe.Observe = clock.Observe
	makeTrials := asked.integerTrials
	if asked.Scheme == "ckks" {
		makeTrials = asked.ckksTrials
	}
	trials, order, output := makeTrials(), rand.New(rand.NewSource(0)), json.NewEncoder(os.Stdout)
	for range asked.Rounds {
		order.Shuffle(len(trials), func(i, j int) { trials[i], trials[j] = trials[j], trials[i] })
		for _, t := range trials {
			runtime.GC()
			operand := t.operand.CopyNew()
			clear(clock.Tallies)
			if t.Seconds = clock.Seconds(func() { must(0, t.work(operand)) }); t.task != "" {
				t.Seconds = clock.Tallies[t.task].Seconds / float64(t.times)
			}
			must(0, output.Encode(t))
		}
	}
}
