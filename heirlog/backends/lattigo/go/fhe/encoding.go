package fhe

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/tuneinsight/lattigo/v6/core/rlwe"
)

// encoding is a plaintext that a plan needs: a factor that takes its operand's scale to the result's, or else a term.
type encoding struct {
	row      Numbers
	turn     int64
	negated  bool
	operand  *scale
	result   scale
	level    int
	extended bool
	position int
}

type digest = [sha256.Size]byte

func (e *encoding) exactScale() rlwe.Scale {
	if e.operand == nil {
		return e.result.value
	}
	return e.result.value.Div(e.operand.value)
}

func (e *encoding) identity() digest {
	at := e.exactScale()
	text := fmt.Appendf(nil, "%T %s %v %v %v %v %v;", e.row, at.Value.Text('p', 0), e.turn, e.negated, e.operand == nil, e.level, e.extended)
	return sha256.Sum256(must(binary.Append(text, binary.LittleEndian, e.row)))
}

// slotsOf gives the row as it is to be encoded.
func slotsOf[T Number](e *encoding) []T {
	row := as[T](e.row)
	row = Of(row, int64(len(row))).Rotate(e.turn).Elements()
	for i := range row {
		row[i] *= Choose[T](e.negated, -1, 1)
	}
	return row
}

func isUniform[T Number](row []T) bool {
	return slices.Equal(row[1:], row[:len(row)-1])
}

// encoded is in the form of a pair's factor. A row that the ring repeats has runs of equal numbers, which are kept once.
func (a *arithmetic) encoded(scheme Cryptosystem, e *encoding) *rlwe.Plaintext {
	limbs, made := scheme.embed(e, e.exactScale()), &rlwe.Plaintext{}
	made.MetaData, made.Value.Coeffs = scheme.Metadata(e.exactScale()), make([][]uint64, len(a.primes))
	for i, prime := range a.basis(e.level, e.extended) {
		limb, run := limbs[i], len(limbs[i])
		for place := 1; place < len(limb) && run > 1; place++ {
			if limb[place] != limb[place-1] {
				run = min(run, place&-place)
			}
		}
		if run < min(shortestRun, len(limb)) {
			run = 1
		}
		for place := 0; place < len(limb); place += run {
			made.Value.Coeffs[prime] = append(made.Value.Coeffs[prime], a.scalar(prime, limb[place])[0])
		}
	}
	made.Element.Value = append(made.Element.Value, made.Value)
	return made
}
