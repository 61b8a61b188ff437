// Command probe uses single files as their users would, all of them in one package.
package main

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"runtime"
	"slices"
	"sync"

	"github.com/tuneinsight/lattigo/v6/core/rlwe"
	"github.com/tuneinsight/lattigo/v6/schemes/bgv"
	"github.com/tuneinsight/lattigo/v6/schemes/ckks"

	"heirlog/mine"
)

var found = map[string]any{}

func must(err error) {
	if err != nil {
		panic(err)
	}
}

// attempt notes what work gives, or why it panics.
func attempt(name string, work func() any) {
	defer func() {
		if cause := recover(); cause != nil {
			found[name] = fmt.Sprint(cause)
		}
	}()
	found[name] = work()
}

func same(a, b []*rlwe.Ciphertext) bool {
	return slices.EqualFunc(a, b, (*rlwe.Ciphertext).Equal)
}

// exercise evaluates with the cleartexts of each variant: on one thread, and then on four, all at once.
func exercise(name string, argument []*rlwe.Ciphertext, evaluate func(variant int) []*rlwe.Ciphertext) {
	before, together := []*rlwe.Ciphertext{argument[0].CopyNew()}, make([]bool, 6)
	runtime.GOMAXPROCS(1)
	alone := [][]*rlwe.Ciphertext{evaluate(0), evaluate(1)}
	runtime.GOMAXPROCS(4)
	var calls sync.WaitGroup
	for i := range together {
		calls.Add(1)
		go func() {
			defer calls.Done()
			together[i] = same(evaluate(i%2), alone[i%2])
		}()
	}
	calls.Wait()
	found[name+" together"], found[name+" unchanged"] = together, same(before, argument)
}

func integers(encoder *bgv.Encoder, decryptor *rlwe.Decryptor, result []*rlwe.Ciphertext) []int64 {
	slots := make([]int64, result[0].Slots())
	must(encoder.Decode(decryptor.DecryptNew(result[0]), slots))
	slices.Sort(slots)
	return slices.Compact(slots)
}

// reals decodes as many slots as the ring has, whatever the ciphertext says that it holds.
func reals(param ckks.Parameters, encoder *ckks.Encoder, decryptor *rlwe.Decryptor, result []*rlwe.Ciphertext) []float64 {
	slots, plaintext := make([]float64, param.MaxSlots()), decryptor.DecryptNew(result[0])
	plaintext.LogDimensions = param.LogMaxDimensions()
	must(encoder.Decode(plaintext, slots))
	return slots
}

func total() {
	ev, param, ecd, enc, dec := mine.Total__configure()
	a := mine.Total__encrypt__arg0(ev, param, ecd, enc, []int32{1, 10, 100, 1000, 10000})
	result := mine.Total(ev, param, ecd, a)
	found["total"], found["total slots"] = mine.Total__decrypt__result0(ev, param, ecd, dec, result), integers(ecd, dec, result)
	exercise("bgv", a, func(int) []*rlwe.Ciphertext { return mine.Total(ev, param, ecd, a) })
	attempt("short", func() any { return mine.Total__encrypt__arg0(ev, param, ecd, enc, []int32{1, 2}) })
	attempt("below", func() any { return mine.Total__encrypt__arg0(ev, param, ecd, enc, []int32{0, 0, -1, 0, 0}) })
	attempt("no ciphertext", func() any { return mine.Total(ev, param, ecd, nil) })
}

func constant() {
	ev, param, ecd, enc, dec := mine.Constant__configure()
	_, _, _, _, other := mine.Constant__configure()
	result := mine.Constant(ev, param, ecd, mine.Constant__encrypt__arg0(ev, param, ecd, enc, []int32{1, 0, 1, 1}))
	found["constant"], found["constant slots"] = mine.Constant__decrypt__result0(ev, param, ecd, dec, result), integers(ecd, dec, result)
	found["constant under another key"] = mine.Constant__decrypt__result0(ev, param, ecd, other, result)
}

func dot() {
	ev, param, ecd, enc, dec := mine.Dot__configure()
	weights := [][]float32{{1, 0.5, -0.25, 0.125, 1}, {0, 1, 1, -1, 0.5}}
	a := mine.Dot__encrypt__arg0(ev, param, ecd, enc, []float32{0.5, 0.25, 1, -1, 0.125})
	result := mine.Dot__preprocessed(ev, param, ecd, a, weights[0], mine.Dot__preprocessing(param, ecd, weights[0]))
	found["dot"], found["dot slots"] = mine.Dot__decrypt__result0(ev, param, ecd, dec, result), reals(param, ecd, dec, result)
	exercise("ckks", a, func(variant int) []*rlwe.Ciphertext { return mine.Dot(ev, param, ecd, a, weights[variant]) })
	found["weights"] = weights
	odd := []float32{0, float32(math.NaN()), 0, 0, 0}
	attempt("a result again", func() any { return mine.Dot(ev, param, ecd, result, weights[0]) })
	attempt("secret NaN", func() any { return mine.Dot__encrypt__arg0(ev, param, ecd, enc, odd) })
	attempt("cleartext NaN", func() any { return mine.Dot(ev, param, ecd, a, odd) })
	attempt("cleartext above", func() any { return mine.Dot(ev, param, ecd, a, []float32{0, 0, 0, 0, 3e38}) })
	attempt("cleartext long", func() any { return mine.Dot(ev, param, ecd, a, make([]float32, 6)) })
	attempt("cleartext nil", func() any { return mine.Dot(ev, param, ecd, a, nil) })
}

func hostile() {
	ev, param, ecd, enc, dec := mine.Server__configure()
	a := mine.Server__encrypt__arg0(ev, param, ecd, enc, 3)
	found["hostile"] = mine.Server__decrypt__result0(ev, param, ecd, dec, mine.Server(ev, param, ecd, a, 2))
	exercise("bfv", a, func(variant int) []*rlwe.Ciphertext { return mine.Server(ev, param, ecd, a, int64(1+variant)) })
	attempt("index", func() any { return mine.Server(ev, param, ecd, a, 4) })
	attempt("assertion", func() any { return mine.Server(ev, param, ecd, a, 0) })
}

func main() {
	total()
	constant()
	dot()
	hostile()
	must(json.NewEncoder(os.Stdout).Encode(found))
}
