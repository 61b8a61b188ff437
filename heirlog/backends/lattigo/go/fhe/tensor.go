package fhe

import (
	"slices"
)

// Tensor is a value: no method but Set changes what it holds.
//
// So that a loop which inserts an element a trip does not copy the whole each trip, the newest result of an insertion
// owns its elements and hands them on. An older one then keeps what was overwritten, in case it is read again.
type Tensor[T any] struct {
	Shape []int64

	elements    []T
	owned       bool
	newer       *Tensor[T]
	overwritten []change[T]
}

type change[T any] struct {
	place   int
	element T
}

// Window is the offsets, sizes and strides of a slice.
type Window [3][]int64

func product(shape []int64) int {
	count := 1
	for _, size := range shape {
		if size < 0 {
			fail("a dimension has the negative size %d", size)
		}
		count *= int(size)
	}
	return count
}

// Of is a tensor of these elements, which must not be changed afterwards.
func Of[T any](elements []T, shape ...int64) *Tensor[T] {
	if len(elements) != product(shape) {
		fail("%d elements do not make a tensor of shape %v", len(elements), shape)
	}
	return &Tensor[T]{Shape: shape, elements: elements}
}

// Filled has one element everywhere.
func Filled[T any](element T, shape ...int64) *Tensor[T] {
	return Of(slices.Repeat([]T{element}, product(shape)), shape...)
}

// Generate asks for each element by its place in row-major order.
func Generate[T any](shape []int64, element func(int) T) *Tensor[T] {
	elements := make([]T, product(shape))
	for place := range elements {
		elements[place] = element(place)
	}
	return Of(elements, shape...)
}

// current is good until the next insertion.
func (t *Tensor[T]) current() []T {
	if t.newer != nil {
		var line []*Tensor[T]
		newest := t
		for ; newest.newer != nil; newest = newest.newer {
			line = append(line, newest)
		}
		t.elements = slices.Clone(newest.elements)
		for _, version := range slices.Backward(line) {
			for _, old := range slices.Backward(version.overwritten) {
				t.elements[old.place] = old.element
			}
		}
		t.newer, t.overwritten = nil, nil
	}
	return t.elements
}

// Elements are in row-major order, and stay as they are.
func (t *Tensor[T]) Elements() []T {
	if t.owned {
		t.owned = false
	}
	return t.current()
}

// Flat is the element at this place in row-major order.
func (t *Tensor[T]) Flat(place int) T {
	return t.current()[place]
}

func (t *Tensor[T]) offset(index []int64) (place int) {
	for axis, position := range index {
		if position < 0 || position >= t.Shape[axis] {
			fail("index %d is out of range for a dimension of size %d", position, t.Shape[axis])
		}
		place = place*int(t.Shape[axis]) + int(position)
	}
	return place
}

// At is the element at this index.
func (t *Tensor[T]) At(index ...int64) T {
	return t.Flat(t.offset(index))
}

// Set writes to a memref.
func (t *Tensor[T]) Set(element T, index ...int64) {
	t.elements[t.offset(index)] = element
}

func (t *Tensor[T]) changed(changes []change[T]) *Tensor[T] {
	made := &Tensor[T]{Shape: t.Shape, elements: t.current(), owned: true}
	if t.owned {
		t.owned, t.newer, t.overwritten = false, made, changes
	} else {
		made.elements = slices.Clone(made.elements)
	}
	for i := range changes {
		cell := &made.elements[changes[i].place]
		*cell, changes[i].element = changes[i].element, *cell
	}
	return made
}

// With has another element at this index.
func (t *Tensor[T]) With(element T, index ...int64) *Tensor[T] {
	return t.changed([]change[T]{{t.offset(index), element}})
}

func (t *Tensor[T]) places(window Window) []int {
	found := []int{0}
	for axis, extent := range t.Shape {
		first, size, stride := window[0][axis], window[1][axis], window[2][axis]
		if last := first + (size-1)*stride; size > 0 && (min(first, last) < 0 || max(first, last) >= extent) {
			fail("a slice from %d to %d is out of range for a dimension of size %d", first, last, extent)
		}
		longer := make([]int, 0, len(found)*product([]int64{size}))
		for _, outer := range found {
			for step := range size {
				longer = append(longer, outer*int(extent)+int(first+step*stride))
			}
		}
		found = longer
	}
	return found
}

// Slice has the window's sizes.
func (t *Tensor[T]) Slice(window Window) *Tensor[T] {
	places := t.places(window)
	return Generate(window[1], func(i int) T {
		return t.Flat(places[i])
	})
}

// WithSlice has the elements of part in the window.
func (t *Tensor[T]) WithSlice(part *Tensor[T], window Window) *Tensor[T] {
	places := t.places(window)
	changes := make([]change[T], len(places))
	for i, place := range places {
		changes[i] = change[T]{place, part.Flat(i)}
	}
	return t.changed(changes)
}

// Reshape keeps the order of the elements.
func (t *Tensor[T]) Reshape(shape ...int64) *Tensor[T] {
	return Of(t.Elements(), shape...)
}

// Concat joins tensors along an axis.
func Concat[T any](axis int, parts ...*Tensor[T]) *Tensor[T] {
	shape, elements := slices.Clone(parts[0].Shape), []T{}
	for _, part := range parts[1:] {
		shape[axis] += part.Shape[axis]
	}
	for outer := range product(shape[:axis]) {
		for _, part := range parts {
			length := product(part.Shape[axis:])
			elements = append(elements, part.current()[outer*length:][:length]...)
		}
	}
	return Of(elements, shape...)
}

// Rotate turns the last axis to the left.
func (t *Tensor[T]) Rotate(shift int64) *Tensor[T] {
	length := max(int(t.Shape[len(t.Shape)-1]), 1)
	elements, by := make([]T, 0, len(t.current())), modulo(shift, length)
	for row := range slices.Chunk(t.current(), length) {
		elements = append(append(elements, row[by:]...), row[:by]...)
	}
	return Of(elements, t.Shape...)
}

func modulo(number int64, modulus int) int {
	return (int(number%int64(modulus)) + modulus) % modulus
}
