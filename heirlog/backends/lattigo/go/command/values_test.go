package command

import (
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"

	"heirlog/fhe"
)

var (
	matrix = &fhe.Argument{Name: "%m", Shape: []int64{2, 2}, Float: true, Bits: 32, Low: -1, High: 1}
	small  = &fhe.Argument{Name: "%n", Bits: 8, Low: -9, High: 9}
	pixel  = &fhe.Argument{Name: "%p", Bits: 8, Low: -128, High: 127}
	flags  = &fhe.Argument{Name: "%f", Shape: []int64{2}, Bits: 1, High: 1}
	wide   = &fhe.Argument{Name: "%w", Bits: 64, Low: -1e30, High: 1e30}
)

// A string is part of the cause of a refusal.
var cases = []struct {
	argument *fhe.Argument
	text     string
	wanted   any
}{
	{matrix, "[[1, 0.1], [-1, 5e-1]]", []float64{1, float64(float32(0.1)), -1, 0.5}},
	{matrix, "\ufeff[1,\r\n0, 0, 1]\r\n", []float64{1, 0, 0, 1}},
	{small, "\xff\xfe-\x003\x00\r\x00\n\x00", []int64{-3}},
	{small, "[4]", []int64{4}},
	{pixel, "200", []int64{-56}},
	{flags, "[true, 0]", []int64{1, 0}},
	{wide, "9007199254740993", []int64{9007199254740993}},
	{matrix, "[1, 1, 1]", "has 3 elements, and needs 4"},
	{matrix, "1", "has 1 elements, and needs 4"},
	{matrix, "[]", "has 0 elements"},
	{matrix, "[[1, 1, 1], [1]]", "shape [2 2]"},
	{matrix, "[[1, 1, 1, 1]]", "shape [2 2]"},
	{matrix, "[1, [1], 1, 1]", "shape [2 2]"},
	{matrix, "[[[1], [1]], [[1], [1]]]", "shape [2 2]"},
	{matrix, "[1, NaN, 1, 1]", "NaN"},
	{matrix, "[1, null, 1, 1]", "element 1 of argument %m is not a number"},
	{matrix, `[1, "1", 1, 1]`, "not a number"},
	{matrix, "[1, true, 1, 1]", "not a number"},
	{matrix, "[1, 1, 1e39, 1]", "too large for f32"},
	{matrix, "[1, 1, 1, 1.001]", "element 3 of argument %m is outside [-1, 1]"},
	{matrix, "[1, 1,\n1, 1] 1", "not JSON at line 2"},
	{matrix, "", "not JSON"},
	{small, "1.5", "must be an integer"},
	{small, "255", "outside [-9, 9]"},
	{pixel, "256", "outside [-128, 127]"},
	{flags, "[2, 0]", "outside [0, 1]"},
	{flags, "[-1, 0]", "outside [0, 1]"},
	{wide, "99999999999999999999", "out of range for 64 bits"},
}

func TestArguments(t *testing.T) {
	for _, c := range cases {
		var found fhe.Numbers
		err := fhe.Attempt(func() { found = parse(c.argument, []byte(c.text)) })
		if cause, bad := c.wanted.(string); bad && (err == nil || !strings.Contains(err.Error(), cause)) || !bad && !reflect.DeepEqual(found, c.wanted) {
			t.Errorf("%q gives %v and %v, not %v", c.text, found, err, c.wanted)
		}
	}
}

func TestResultsAreAsShortAsIsExact(t *testing.T) {
	kinds := []fhe.Result{{Float: true, Bits: 32}, {Float: true, Bits: 64}, {Bits: 1}}
	single := []float64{float64(float32(0.1)), 2}
	if found := string(shown(kinds, []fhe.Numbers{single, single, []int64{1}})); found != "[0.1, 2], [0.10000000149011612, 2], [1]" {
		t.Error(found)
	}
}

func FuzzArguments(f *testing.F) {
	const alphabet = "[],-.e019 \"{}tn\xff"
	random := rand.New(rand.NewPCG(5, 6))
	for _, c := range cases {
		for range 10 {
			text := []byte(c.text + " ")
			text[random.IntN(len(text))] = alphabet[random.IntN(len(alphabet))]
			f.Add(text)
		}
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		for _, argument := range []*fhe.Argument{matrix, small, pixel, flags, wide} {
			err := fhe.Attempt(func() { parse(argument, text) })
			if err != nil && !strings.Contains(err.Error(), "argument "+argument.Name) {
				t.Errorf("this is no cause of ours: %v", err)
			}
		}
	})
}
