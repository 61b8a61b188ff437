// Command probe gives each op a ciphertext of degree 2 on Lattigo, and prints what came of it as JSON.
package main

import (
	"encoding/json"
	"math"
	"os"
	"slices"

	"github.com/tuneinsight/lattigo/v6/core/rlwe"
	"github.com/tuneinsight/lattigo/v6/schemes/bgv"
	"github.com/tuneinsight/lattigo/v6/schemes/ckks"
)

type ciphertext = *rlwe.Ciphertext

type evaluator interface {
	AddNew(ciphertext, rlwe.Operand) (ciphertext, error)
	SubNew(ciphertext, rlwe.Operand) (ciphertext, error)
	MulNew(ciphertext, rlwe.Operand) (ciphertext, error)
	RelinearizeNew(ciphertext) (ciphertext, error)
	Rescale(ciphertext, ciphertext) error
	DropLevel(ciphertext, int)
	Automorphism(ciphertext, uint64, ciphertext) error
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func probe(parameters rlwe.Parameters, secret *rlwe.SecretKey, eval evaluator, three *rlwe.Plaintext, decode func(*rlwe.Plaintext) float64) map[string]string {
	x := must(rlwe.NewEncryptor(parameters, secret).EncryptNew(three))
	square := must(eval.MulNew(x, x))
	linear := must(eval.RelinearizeNew(square))
	outcomes := map[string]string{}
	try := func(name string, expected float64, op func(ciphertext) (ciphertext, error)) {
		if result, err := op(square.CopyNew()); err != nil {
			outcomes[name] = "error"
		} else if math.Abs(decode(rlwe.NewDecryptor(parameters, secret).DecryptNew(result))-expected) < 1e-3 {
			outcomes[name] = "right"
		} else {
			outcomes[name] = "wrong"
		}
	}
	try("add", 18, func(q ciphertext) (ciphertext, error) { return eval.AddNew(q, square) })
	try("sub", 0, func(q ciphertext) (ciphertext, error) { return eval.SubNew(q, square) })
	try("1 + 2", 18, func(q ciphertext) (ciphertext, error) { return eval.AddNew(linear, q) })
	try("2 - 1", 0, func(q ciphertext) (ciphertext, error) { return eval.SubNew(q, linear) })
	try("1 - 2", 0, func(q ciphertext) (ciphertext, error) { return eval.SubNew(linear, q) })
	try("add_plain", 12, func(q ciphertext) (ciphertext, error) { return eval.AddNew(q, three) })
	try("mul_plain", 27, func(q ciphertext) (ciphertext, error) { return eval.MulNew(q, three) })
	try("mul", 27, func(q ciphertext) (ciphertext, error) { return eval.MulNew(q, x) })
	try("modreduce", 9, func(q ciphertext) (ciphertext, error) { return q, eval.Rescale(q, q) })
	try("rotate", 9, func(q ciphertext) (ciphertext, error) { return q, eval.Automorphism(q, parameters.GaloisElement(1), q) })
	try("level_reduce", 9, func(q ciphertext) (ciphertext, error) { eval.DropLevel(q, 1); return q, nil })
	try("negate", -9, func(q ciphertext) (ciphertext, error) {
		for _, polynomial := range q.Value {
			parameters.RingQ().Neg(polynomial, polynomial)
		}
		return q, nil
	})
	return outcomes
}

func keys(parameters rlwe.Parameters) (*rlwe.SecretKey, rlwe.EvaluationKeySet) {
	generator := rlwe.NewKeyGenerator(parameters)
	secret := generator.GenSecretKeyNew()
	rotation := generator.GenGaloisKeyNew(parameters.GaloisElement(1), secret)
	return secret, rlwe.NewMemEvaluationKeySet(generator.GenRelinearizationKeyNew(secret), rotation)
}

func main() {
	q, p := []int{55, 40, 40, 40}, []int{60}
	found := map[string]map[string]string{}

	integers := must(bgv.NewParametersFromLiteral(bgv.ParametersLiteral{LogN: 10, LogQ: q, LogP: p, PlaintextModulus: 65537}))
	secret, keySet := keys(integers.Parameters)
	three := bgv.NewPlaintext(integers, 3)
	must(0, bgv.NewEncoder(integers).Encode(slices.Repeat([]int64{3}, integers.MaxSlots()), three))
	for _, scheme := range []string{"bgv", "bfv"} {
		eval := bgv.NewEvaluator(integers, keySet, scheme == "bfv")
		found[scheme] = probe(integers.Parameters, secret, eval, three, func(plain *rlwe.Plaintext) float64 {
			slots := make([]int64, 1)
			must(0, bgv.NewEncoder(integers).Decode(plain, slots))
			return float64(slots[0])
		})
	}

	reals := must(ckks.NewParametersFromLiteral(ckks.ParametersLiteral{LogN: 10, LogQ: q, LogP: p, LogDefaultScale: 40}))
	secret, keySet = keys(reals.Parameters)
	three = ckks.NewPlaintext(reals, 3)
	must(0, ckks.NewEncoder(reals).Encode(slices.Repeat([]float64{3}, reals.MaxSlots()), three))
	found["ckks"] = probe(reals.Parameters, secret, ckks.NewEvaluator(reals, keySet), three, func(plain *rlwe.Plaintext) float64 {
		slots := make([]float64, reals.MaxSlots())
		must(0, ckks.NewEncoder(reals).Decode(plain, slots))
		return slots[0]
	})
	must(0, json.NewEncoder(os.Stdout).Encode(found))
}
