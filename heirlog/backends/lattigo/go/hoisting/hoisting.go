// Package hoisting holds the functions that are copied into emitted code which rotates one ciphertext several times.
package hoisting

import (
	"github.com/tuneinsight/lattigo/v6/core/rlwe"
	"github.com/tuneinsight/lattigo/v6/schemes/ckks"
)

// Entry__decompose does the part of a rotation that is the same for every shift.
func Entry__decompose(evaluator *ckks.Evaluator, ct *rlwe.Ciphertext) func(int) *rlwe.Ciphertext {
	parameters, level := evaluator.GetRLWEParameters(), ct.Level()
	special := parameters.MaxLevelP()
	count := parameters.BaseRNSDecompositionVectorSize(level, special)
	digits := Entry__several(count, parameters.RingQP().AtLevel(level, special).NewPoly)
	evaluator.DecomposeNTT(level, special, special+1, ct.Value[1], ct.IsNTT, digits)
	return func(shift int) *rlwe.Ciphertext {
		rotated := rlwe.NewCiphertext(parameters, 1, level)
		if err := evaluator.AutomorphismHoisted(level, ct, digits, parameters.GaloisElement(shift), rotated); err != nil {
			panic(err)
		}
		return rotated
	}
}

// Entry__rotate does the rest.
func Entry__rotate[Shift int64 | int32 | int16 | int8](decomposed func(int) *rlwe.Ciphertext, shift Shift) *rlwe.Ciphertext {
	return decomposed(int(shift))
}

// Entry__several spares the emitted code an import for the type of a digit.
func Entry__several[T any](count int, create func() T) []T {
	made := make([]T, count)
	for i := range made {
		made[i] = create()
	}
	return made
}
