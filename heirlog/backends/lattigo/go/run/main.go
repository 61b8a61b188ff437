// Command run encrypts, evaluates and decrypts with emitted programs, by the calls that its input lists.
//
// It reads one request as JSON, and writes one line of JSON for each program, in order.
package main

import (
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"os"
	"reflect"
	"runtime"
	"runtime/debug"

	"github.com/tuneinsight/lattigo/v6/core/rlwe"
	"github.com/tuneinsight/lattigo/v6/schemes/bgv"

	"heirlog/clock"
	"heirlog/fhe"
)

const headroomBytes = 1 << 30

// functions holds the emitted functions of each program by name. A generated file fills it.
var functions map[int]map[string]any

// call applies a function to numbered values, and numbers its results.
type call struct {
	Function        string
	Inputs, Outputs []int
}

type program struct {
	Number                            int
	Arguments                         map[int]json.RawMessage
	Setup, Encrypt, Evaluate, Decrypt []call
	Results                           []int

	values  map[int]reflect.Value
	outcome outcome
}

type outcome struct {
	Results     [][]string             `json:"results"`
	Seconds     []float64              `json:"seconds"`
	NoiseBudget *float64               `json:"noise_budget"`
	Ops         map[string]clock.Tally `json:"ops"`
	Panic       string                 `json:"panic"`
}

// request lists groups of programs. Those of one group take turns, for Rounds rounds or until Seconds are used.
// A program to Serve gets its arguments from the rest of the input.
type request struct {
	Groups          [][]*program
	Serve           *program
	Rounds, Threads int
	Seconds         float64
	Profile         bool
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}

func (p *program) run(calls []call) {
	for _, c := range calls {
		function := reflect.ValueOf(functions[p.Number][c.Function])
		inputs := make([]reflect.Value, len(c.Inputs))
		for i, number := range c.Inputs {
			inputs[i] = p.value(number, function.Type().In(i))
		}
		for i, result := range function.Call(inputs) {
			p.values[c.Outputs[i]] = result
		}
	}
}

func (p *program) value(number int, wanted reflect.Type) reflect.Value {
	if _, known := p.values[number]; !known {
		argument := reflect.New(wanted)
		must(json.Unmarshal(p.Arguments[number], argument.Interface()))
		p.values[number] = argument.Elem()
	}
	return p.values[number]
}

// attempt does work unless the program has panicked, and records a panic.
func (p *program) attempt(work func()) {
	defer func() {
		if cause := recover(); cause != nil {
			p.outcome.Panic = fmt.Sprint(cause)
		}
	}()
	if p.outcome.Panic == "" {
		work()
	}
}

func (p *program) evaluate() float64 {
	clock.Tallies = map[string]clock.Tally{}
	p.run(p.Encrypt)
	runtime.GC()
	clock.Tallies = p.outcome.Ops
	seconds := clock.Seconds(func() { p.run(p.Evaluate) })
	p.outcome.Seconds = append(p.outcome.Seconds, seconds)
	return seconds
}

// decrypt writes numbers as text, since JSON has no infinity.
func (p *program) decrypt() {
	p.run(p.Decrypt)
	for _, number := range p.Results {
		result, elements := p.values[number], []string{}
		if result.Kind() != reflect.Slice {
			result = reflect.ValueOf([]any{result.Interface()})
		}
		for i := range result.Len() {
			elements = append(elements, fmt.Sprint(result.Index(i).Interface()))
		}
		p.outcome.Results = append(p.outcome.Results, elements)
	}
}

func find[T any](p *program, numbers []int) (found []T) {
	for _, number := range numbers {
		if value, ok := p.values[number].Interface().(T); ok {
			found = append(found, value)
		}
	}
	return found
}

// measureNoise records the fewest bits by which the noise of a BGV or BFV result could still grow.
func (p *program) measureNoise() {
	context := p.Setup[0].Outputs
	for _, parameters := range find[bgv.Parameters](p, context) {
		decryptor := find[*rlwe.Decryptor](p, context)[0]
		for _, result := range find[[]*rlwe.Ciphertext](p, p.Evaluate[0].Outputs) {
			for _, ciphertext := range result {
				budget := noiseBudget(parameters, decryptor.DecryptNew(ciphertext))
				if p.outcome.NoiseBudget == nil || budget < *p.outcome.NoiseBudget {
					p.outcome.NoiseBudget = &budget
				}
			}
		}
	}
}

// noiseBudget uses that a plaintext holds m/t + e modulo Q, so that t times it is m + t*e.
func noiseBudget(parameters bgv.Parameters, plaintext *rlwe.Plaintext) float64 {
	ring := parameters.RingQ().AtLevel(plaintext.Level())
	ring.INTT(plaintext.Value, plaintext.Value)
	ring.MulScalar(plaintext.Value, parameters.PlaintextModulus(), plaintext.Value)
	coefficients := make([]*big.Int, ring.N())
	for i := range coefficients {
		coefficients[i] = new(big.Int)
	}
	ring.PolyToBigintCentered(plaintext.Value, 1, coefficients)
	largest := big.NewInt(1)
	for _, coefficient := range coefficients {
		if coefficient.CmpAbs(largest) > 0 {
			largest.Abs(coefficient)
		}
	}
	return log2(ring.ModulusAtLevel[plaintext.Level()]) - 1 - log2(largest)
}

func log2(number *big.Int) float64 {
	mantissa := new(big.Float)
	exponent := new(big.Float).SetInt(number).MantExp(mantissa)
	fraction, _ := mantissa.Float64()
	return float64(exponent) + math.Log2(fraction)
}

func runGroup(group []*program, rounds int, limit float64) {
	// Bootstrapping keys take gigabytes, and by default Go lets its heap grow to twice what is live.
	debug.SetGCPercent(20)
	for _, p := range group {
		p.values, p.outcome.Ops = map[int]reflect.Value{}, map[string]clock.Tally{}
		p.attempt(func() { p.run(p.Setup) })
	}
	var memory runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&memory)
	debug.SetGCPercent(int(min(100, 1+100*headroomBytes/memory.HeapAlloc)))
	used := 0.0
	for round := 0; round < rounds && (round == 0 || used < limit); round++ {
		for turn := range group {
			p := group[(round+turn)%len(group)]
			p.attempt(func() { used += p.evaluate() })
		}
	}
	for _, p := range group {
		p.attempt(p.decrypt)
		p.attempt(p.measureNoise)
		p.values = nil
	}
}

func main() {
	debug.SetTraceback("none")
	var asked request
	input := json.NewDecoder(os.Stdin)
	must(input.Decode(&asked))
	runtime.GOMAXPROCS(asked.Threads)
	if asked.Profile {
		fhe.Observe = clock.Observe
	}
	output := json.NewEncoder(os.Stdout)
	if asked.Serve != nil {
		asked.Serve.serve(input, output)
	}
	for _, group := range asked.Groups {
		runGroup(group, asked.Rounds, asked.Seconds)
		for _, p := range group {
			must(output.Encode(p.outcome))
		}
	}
}
