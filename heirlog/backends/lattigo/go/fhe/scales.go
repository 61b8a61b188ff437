package fhe

import (
	"github.com/tuneinsight/lattigo/v6/core/rlwe"
)

// scale is a value times an unknown, if it has one. The scale of a plaintext factor is ours to choose, so it is left
// unknown until the product meets another term. The two then have exactly the same scale.
type scale struct {
	value rlwe.Scale
	free  *unknown
}

// unknown is 1 unless it comes to be bound.
type unknown struct {
	bound *scale
}

func (s scale) resolved() scale {
	if s.free == nil || s.free.bound == nil {
		return s
	}
	*s.free.bound = s.free.bound.resolved()
	return scale{s.value.Mul(s.free.bound.value), s.free.bound.free}
}

// meet makes s equal to other, if it is still free to be.
func (s scale) meet(other scale) bool {
	s, other = s.resolved(), other.resolved()
	if s.free == nil || s.free == other.free {
		return false
	}
	s.free.bound = &scale{other.value.Div(s.value), other.free}
	return true
}

// fixed gives up the freedom.
func (s scale) fixed() rlwe.Scale {
	value := s.resolved().value
	s.meet(scale{value: value})
	return value
}
