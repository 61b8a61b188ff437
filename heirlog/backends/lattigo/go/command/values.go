package command

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"math"
	"strconv"
	"strings"
	"unicode/utf16"

	"heirlog/fhe"
)

// A file of JSON may have so many bytes, and so many more for each element.
const spareBytes, bytesPerElement = 1 << 20, 256

// values are the arguments on a command line, and the files that they came from. No message shows a number of theirs.
type values struct {
	numbers []fhe.Numbers
	files   []string
}

func (v *values) add(argument *fhe.Argument, word string) {
	text := []byte(word)
	if path, ok := strings.CutPrefix(word, "@"); ok {
		limit := int64(spareBytes + bytesPerElement*count(argument.Shape))
		if text = must(io.ReadAll(io.LimitReader(open(path), limit+1))); int64(len(text)) > limit {
			fail("%s: the file is too large for argument %s, past %d bytes", path, argument.Name, limit)
		}
		v.files = append(v.files, path)
	}
	v.numbers = append(v.numbers, parse(argument, text))
}

func count(shape []int64) int64 {
	elements := int64(1)
	for _, size := range shape {
		elements *= size
	}
	return elements
}

// parse gives numbers that have passed the guard.
func parse(argument *fhe.Argument, text []byte) fhe.Numbers {
	floats, integers := []float64{}, []int64{}
	for place, element := range flattened(argument, decoded(argument, withoutMark(text))) {
		if argument.Float {
			floats = append(floats, toFloat(argument, place, element))
		} else {
			integers = append(integers, toInteger(argument, place, element))
		}
	}
	numbers := fhe.Choose[fhe.Numbers](argument.Float, floats, integers)
	argument.Guard(numbers)
	return numbers
}

// withoutMark gives UTF-8 for text with a byte order mark. Windows PowerShell saves UTF-16.
func withoutMark(text []byte) []byte {
	if rest, ok := bytes.CutPrefix(text, []byte("\xff\xfe")); ok {
		units := make([]uint16, len(rest)/2)
		must(binary.Decode(rest, binary.LittleEndian, units))
		return []byte(string(utf16.Decode(units)))
	}
	return bytes.TrimPrefix(text, []byte("\ufeff"))
}

func decoded(argument *fhe.Argument, text []byte) (value any) {
	var syntax *json.SyntaxError
	if errors.As(json.Unmarshal(text, new(json.RawMessage)), &syntax) {
		if lower := bytes.ToLower(text); bytes.Contains(lower, []byte("nan")) || bytes.Contains(lower, []byte("inf")) {
			fail("argument %s must be finite numbers as JSON, with no NaN or infinity, or @FILE", argument.Name)
		}
		line := bytes.Count(text[:syntax.Offset], []byte("\n")) + 1
		fail("argument %s is not JSON at line %d, byte %d: give numbers such as [1, 2], or @FILE", argument.Name, line, syntax.Offset)
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	check(decoder.Decode(&value))
	return value
}

// flattened takes one flat list, or lists that are nested in just the argument's shape. The guard counts a flat one.
func flattened(argument *fhe.Argument, value any) []any {
	elements, isList := value.([]any)
	if !isList {
		return []any{value}
	}
	if len(elements) == 0 {
		return nil
	}
	if _, nested := elements[0].([]any); !nested {
		return elements
	}
	elements = []any{value}
	for _, size := range argument.Shape {
		var inner []any
		for _, element := range elements {
			list, isList := element.([]any)
			if !isList || int64(len(list)) != size {
				fail("argument %s must have the shape %v, or be one flat list", argument.Name, argument.Shape)
			}
			inner = append(inner, list...)
		}
		elements = inner
	}
	return elements
}

func digits(argument *fhe.Argument, place int, element any) string {
	if _, isList := element.([]any); isList {
		fail("argument %s must have the shape %v, or be one flat list", argument.Name, argument.Shape)
	}
	number, ok := element.(json.Number)
	if !ok {
		fail("element %d of argument %s is not a number", place, argument.Name)
	}
	return string(number)
}

func toFloat(argument *fhe.Argument, place int, element any) float64 {
	number, err := strconv.ParseFloat(digits(argument, place, element), argument.Bits)
	if err != nil {
		fail("element %d of argument %s is too large for f%d", place, argument.Name, argument.Bits)
	}
	return number
}

// toInteger takes 200 for the i8 -56 only if the range is all of the type's, as one from 0 to 255 is.
func toInteger(argument *fhe.Argument, place int, element any) int64 {
	if flag, ok := element.(bool); ok && argument.Bits == 1 {
		return fhe.Bit(flag)
	}
	text := digits(argument, place, element)
	if strings.ContainsAny(text, ".eE") {
		fail("element %d of argument %s must be an integer, with no point or exponent", place, argument.Name)
	}
	number, err := strconv.ParseInt(text, 10, 64)
	if numbers := math.Ldexp(1, argument.Bits); argument.High-argument.Low+1 == numbers && number >= 0 && float64(number) < numbers {
		number = fhe.Wrap(number, argument.Bits)
	}
	guarded := float64(number) < argument.Low || float64(number) > argument.High
	if err != nil || (!guarded && number != fhe.Wrap(number, argument.Bits)) {
		fail("element %d of argument %s is out of range for %d bits", place, argument.Name, argument.Bits)
	}
	return number
}
