package fhe

import (
	"bytes"
	"compress/zlib"
	"encoding/base64"
	"encoding/binary"
	"io"
	"math"
	"math/bits"
	"sync"
)

// Number is a type in which users give and get elements. Inside, every integer is an int64 that is wrapped to its
// width, and every float a float64 that is rounded to its own.
type Number interface {
	int8 | int16 | int32 | int64 | float32 | float64
}

// Convert gives each number as another type.
func Convert[To, From Number](numbers []From) []To {
	made := make([]To, len(numbers))
	for i, number := range numbers {
		made[i] = To(number)
	}
	return made
}

// FromBools gives 1 for true and 0 for false.
func FromBools(flags []bool) []int64 {
	made := make([]int64, len(flags))
	for i, flag := range flags {
		made[i] = Bit(flag)
	}
	return made
}

// ToBools is the reverse of FromBools.
func ToBools(numbers []int64) []bool {
	made := make([]bool, len(numbers))
	for i, number := range numbers {
		made[i] = number != 0
	}
	return made
}

func as[T Number](numbers Numbers) []T {
	switch given := numbers.(type) {
	case []T:
		return given
	case []float64:
		return Convert[T](given)
	}
	return Convert[T](numbers.([]int64))
}

// Bit is a condition as an i1.
func Bit(condition bool) int64 {
	return Choose[int64](condition, 1, 0)
}

// Choose is yes if the condition holds, and otherwise no.
func Choose[T any](condition bool, yes, no T) T {
	if condition {
		return yes
	}
	return no
}

// Wrap gives a number as a signed integer of this width. An i1 is 0 or 1.
func Wrap(number int64, width int) int64 {
	if width == 1 {
		return number & 1
	}
	return number << (64 - width) >> (64 - width)
}

// Unsigned reads an integer of this width without its sign.
func Unsigned(number int64, width int) uint64 {
	return uint64(number) << (64 - width) >> (64 - width)
}

// FloorDiv rounds down.
func FloorDiv(a, b int64) int64 {
	return a/b - Bit(a%b != 0 && (a < 0) != (b < 0))
}

// CeilDiv rounds up.
func CeilDiv(a, b int64) int64 {
	return a/b + Bit(a%b != 0 && (a < 0) == (b < 0))
}

// Shift refuses an amount by which an integer of this width cannot be shifted.
func Shift[T int64 | uint64](amount T, width int) T {
	if uint64(amount) >= uint64(width) {
		fail("a shift by %d is out of range for %d bits", amount, width)
	}
	return amount
}

// Power wraps round. A negative exponent divides, and rounds toward 0.
func Power(base, exponent int64) int64 {
	if exponent < 0 {
		base = 1 / base
		return Choose(exponent&1 == 0, base*base, base)
	}
	result := int64(1)
	for ; exponent > 0; exponent, base = exponent>>1, base*base {
		result *= Choose(exponent&1 == 1, base, 1)
	}
	return result
}

// Counts gives the leading zeros, the trailing zeros and the ones of an integer of this width.
func Counts(number uint64, width int) [3]int {
	return [3]int{width - bits.Len64(number), min(bits.TrailingZeros64(number), width), bits.OnesCount64(number)}
}

// Trips gives each value of a loop's counter, which never overflows.
func Trips[T int64 | uint64](lower, upper, step T) func(func(int64) bool) {
	if step <= 0 {
		fail("a loop's step must be positive, but this is %d", step)
	}
	return func(trip func(int64) bool) {
		for counter := lower; counter < upper && trip(int64(counter)); counter += step {
			if uint64(upper-counter) <= uint64(step) {
				return
			}
		}
	}
}

// Assert is cf.assert.
func Assert(message string, condition int64) {
	if condition == 0 {
		fail("assertion failed: %s", message)
	}
}

// Single rounds to an f32.
func Single(number float64) float64 {
	return float64(float32(number))
}

// Truncated refuses a float that no integer from low up to the limit stands for.
func Truncated(number, low, limit float64) int64 {
	if whole := math.Trunc(number); !(low <= whole && whole < limit) {
		fail("%g is out of range for its integer type", number)
	}
	if number >= 1<<63 {
		return int64(uint64(number))
	}
	return int64(number)
}

// Data gives the bytes of a zlib stream, which it inflates once.
func Data(compressed []byte) func() []byte {
	return sync.OnceValue(func() []byte {
		return must(io.ReadAll(must(zlib.NewReader(bytes.NewReader(compressed)))))
	})
}

// Base64 decodes text that the emitter wrote.
func Base64(text string) []byte {
	return must(base64.StdEncoding.DecodeString(text))
}

// Constant is a tensor whose elements are stored in little-endian order from this offset on. They are read once.
func Constant[Held, Stored Number](data func() []byte, offset int, shape ...int64) func() *Tensor[Held] {
	return sync.OnceValue(func() *Tensor[Held] {
		elements := make([]Stored, product(shape))
		must(binary.Decode(data()[offset:][:binary.Size(elements)], binary.LittleEndian, elements))
		return Of(Convert[Held](elements), shape...)
	})
}
