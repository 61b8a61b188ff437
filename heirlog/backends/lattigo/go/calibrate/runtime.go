package main

import (
	"github.com/tuneinsight/lattigo/v6/core/rlwe"

	"heirlog/fhe"
)

// Each trial has so many terms, with a key and a plaintext of their own, as a program's are not all in the cache.
const terms = 4

// runtimeTrials times each kind of task inside a small program that has it.
func runtimeTrials(scheme func() fhe.Cryptosystem, bfv bool) (trials []trial) {
	parameters := scheme().GetRLWEParameters()
	slots, top := parameters.N()/2, parameters.MaxLevel()
	places := func() *fhe.Tensor[int64] {
		return fhe.Filled[int64](1, 1, int64(slots))
	}
	program := &fhe.Program{Scheme: scheme, Slots: slots, Relinearization: -1, Rotations: map[int]int{}}
	program.Arguments = []fhe.Argument{{Level: top, Places: places}}
	program.Results = []fhe.Result{{Level: top}}
	for shift := range terms {
		program.Rotations[shift+1] = top
	}
	_, public, compressed := program.GenerateKeys()
	set, _ := program.Expand(public, compressed)
	keys := program.KeysOf(rlwe.NewEvaluator(parameters, set), nil)
	fresh := program.Encrypt(rlwe.NewEncryptor(parameters, public), 0, []int64{0})
	weights := func(term int64) fhe.Rows {
		return fhe.Generate([]int64{1, int64(slots)}, func(slot int) int64 {
			return int64(slot) * (term + 1) % 7
		})
	}
	for level := range top + 1 {
		add := func(row, task string, times int, term func(*fhe.Plan, fhe.Secret, int64) fhe.Secret) {
			server := &fhe.Server{Public: program, Record: func(p *fhe.Plan, arguments []any) []fhe.Secret {
				x := p.Drop(arguments[0].(fhe.Secret), level)
				total := term(p, x, 0)
				for i := range int64(times - 1) {
					total = p.Add(total, term(p, x, i+1))
				}
				return []fhe.Secret{total}
			}}
			work := func(*rlwe.Ciphertext) error {
				return fhe.Attempt(func() {
					server.Evaluate(keys, [][]*rlwe.Ciphertext{fresh}, []fhe.Numbers{nil}, nil)
				})
			}
			trials = append(trials, trial{row, level, 1, 0, fresh[0], work, task, times})
		}
		rotated := func(p *fhe.Plan, x fhe.Secret, i int64) fhe.Secret {
			return p.Rotate(x, i+1)
		}
		add("digits", "decompose", 1, rotated)
		add("key_product", "rotate", terms, rotated)
		add("division", "divide", 1, rotated)
		add("term", "sum", terms, func(p *fhe.Plan, x fhe.Secret, i int64) fhe.Secret {
			return p.MulPlain(x, weights(i))
		})
		add("wide_term", "sum", terms, func(p *fhe.Plan, x fhe.Secret, i int64) fhe.Secret {
			return p.MulPlain(rotated(p, x, i), weights(i))
		})
		add("product", fhe.Choose(bfv, "mul", "sum"), 1, func(p *fhe.Plan, x fhe.Secret, _ int64) fhe.Secret {
			return p.Mul(x, p.Negate(x))
		})
		if level > 0 && !bfv {
			add("rescale", "modreduce", 1, func(p *fhe.Plan, x fhe.Secret, _ int64) fhe.Secret {
				return p.Rescale(x)
			})
		}
	}
	return trials
}
