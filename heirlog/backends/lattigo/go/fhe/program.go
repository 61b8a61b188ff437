// Package fhe is what all emitted programs share.
//
// Emitted code records its operations in a Plan, which depends on the cleartext arguments alone. The plan is then
// turned into tasks, its plaintexts are encoded, and each evaluation runs those tasks on all cores.
//
// Inside the package a fault is a panic with an error. Attempt turns that into a returned error.
//
// A single emitted file holds a copy of these files, with a suffix on each top-level name. So no field or method may
// have the name of one.
package fhe

import (
	"fmt"
	"math"

	"github.com/tuneinsight/lattigo/v6/core/rlwe"
)

// Program is what both a client and a server know of a compiled function. It holds no weights.
type Program struct {
	Name      string
	Scheme    func() Cryptosystem
	Slots     int
	Arguments []Argument
	Results   []Result
	// Relinearization is the highest level at which that key is used, or -1.
	Relinearization int
	// Rotations gives that level for each shift.
	Rotations map[int]int
	// Refresh is nil unless the program bootstraps.
	Refresh func() Refresher
}

// Argument describes one of the source's. Only numbers from Low to High are accepted.
type Argument struct {
	Name      string
	Shape     []int64
	Float     bool
	Bits      int
	Low, High float64
	// Remedy names the option of heirlog that widens the range.
	Remedy string
	// Level is that at which it is encrypted.
	Level int
	// Places has the number of the element in each slot, from 1, or 0 for none. It is nil for a cleartext argument.
	Places func() *Tensor[int64]
}

// Result describes one of the source's. A float is rounded to so many bits of Precision after the point.
type Result struct {
	Float     bool
	Bits      int
	Precision float64
	// Limit, unless it is 0, is a size that no float reaches on inputs like the program's samples.
	Limit float64
	// Level and Ciphertexts say what the server gives for it.
	Level, Ciphertexts int
	// Places has the number of the slot that holds each element, from 1, or 0 for an element that is always 0.
	Places func() *Tensor[int64]
}

// Numbers is a flat []float64 or []int64.
type Numbers any

// Cryptosystem is CKKS, BGV or BFV with one set of parameters.
type Cryptosystem interface {
	rlwe.ParameterProvider
	// Fresh is the scale of an argument at this level.
	Fresh(level int) rlwe.Scale
	// raised is the scale to which a plaintext takes an operand, unless a later sum needs another.
	raised(level int, operand rlwe.Scale) rlwe.Scale
	// alike says whether a plaintext's scale may be changed to make these two equal.
	alike(first, second rlwe.Scale) bool
	// matched gives whole factors that take two scales to a third.
	matched(first, second rlwe.Scale) (int64, int64, rlwe.Scale)
	// multiply records a product of two ciphertexts.
	multiply(first, second *node, level int) *node
	// embed gives a row times its scale in the NTT domain, for these primes of Q and then of P.
	embed(e *encoding, at rlwe.Scale) poly
	encode(row Numbers, level int) *rlwe.Plaintext
	decode(plaintext *rlwe.Plaintext, precision float64) Numbers
	// Metadata is that of a ciphertext with this scale.
	Metadata(at rlwe.Scale) *rlwe.MetaData
}

// Attempt gives the fault that stopped work, if any did.
func Attempt(work func()) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			if err, _ = cause.(error); err == nil {
				err = fmt.Errorf("%v", cause)
			}
		}
	}()
	work()
	return nil
}

func fail(format string, values ...any) {
	panic(fmt.Errorf(format, values...))
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](made T, err error) T {
	check(err)
	return made
}

// Guard refuses numbers that the program was not compiled for. It does not show them, since they may be secret.
func (a *Argument) Guard(numbers Numbers) {
	given := as[float64](numbers)
	if wanted := product(a.Shape); len(given) != wanted {
		fail("argument %s has %d elements, and needs %d", a.Name, len(given), wanted)
	}
	for place, number := range given {
		if math.IsNaN(number) || number < a.Low || number > a.High {
			ends := []any{a.Low, a.High}
			if a.Float && a.Bits == 32 {
				ends = []any{float32(a.Low), float32(a.High)}
			}
			const cause = "element %d of argument %s is outside [%g, %g], the range that the program is right for"
			fail(cause+": compile it with %s", place, a.Name, ends[0], ends[1], a.Remedy)
		}
	}
}

// Encrypt guards and packs argument number index, and gives a ciphertext for each row of its layout.
func (p *Program) Encrypt(encryptor *rlwe.Encryptor, index int, numbers Numbers) (made []*rlwe.Ciphertext) {
	argument := &p.Arguments[index]
	argument.Guard(numbers)
	p.require(encryptor)
	packed := gathered(numbers, argument.Places())
	for row := range product(argument.Places().Shape) / p.Slots {
		plaintext := p.Scheme().encode(rowOf(packed, row, p.Slots), argument.Level)
		made = append(made, must(encryptor.EncryptNew(plaintext)))
	}
	return made
}

// Decrypt gives the elements of result number index.
func (p *Program) Decrypt(decryptor *rlwe.Decryptor, index int, ciphertexts []*rlwe.Ciphertext) Numbers {
	result := &p.Results[index]
	p.require(decryptor)
	if len(ciphertexts) != result.Ciphertexts {
		fail("result %d has %d ciphertexts, and needs %d", index, len(ciphertexts), result.Ciphertexts)
	}
	floats, integers := []float64{}, []int64{}
	for _, ciphertext := range ciphertexts {
		row := p.Scheme().decode(decryptor.DecryptNew(ciphertext), result.Precision)
		if result.Float {
			floats = append(floats, as[float64](row)...)
		} else {
			for _, number := range as[int64](row) {
				integers = append(integers, Wrap(number, result.Bits))
			}
		}
	}
	for _, number := range floats {
		if result.Limit > 0 && !(math.Abs(number) <= result.Limit) {
			const cause = "result %d is beyond ±%g, far from any that the samples gave, so it cannot be trusted"
			fail(cause+": check the keys, or compile with --samples that have inputs like this one", index, result.Limit)
		}
	}
	if result.Float {
		return gathered(floats, result.Places())
	}
	return gathered(integers, result.Places())
}

func (p *Program) require(given rlwe.ParameterProvider) {
	if !given.GetRLWEParameters().Equal(p.Scheme().GetRLWEParameters()) {
		fail("these keys have other parameters than %s was compiled for", p.Name)
	}
}

func gathered(numbers Numbers, places *Tensor[int64]) Numbers {
	if floats, ok := numbers.([]float64); ok {
		return gather(floats, places)
	}
	return gather(numbers.([]int64), places)
}

func gather[T any](from []T, places *Tensor[int64]) []T {
	made := make([]T, product(places.Shape))
	for i, place := range places.Elements() {
		if place > 0 {
			made[i] = from[place-1]
		}
	}
	return made
}

func rowOf(numbers Numbers, index, length int) Numbers {
	if floats, ok := numbers.([]float64); ok {
		return floats[index*length:][:length]
	}
	return numbers.([]int64)[index*length:][:length]
}
