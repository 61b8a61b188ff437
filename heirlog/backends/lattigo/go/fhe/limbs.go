package fhe

import (
	"math/bits"
	"slices"
	"sync"

	"github.com/tuneinsight/lattigo/v6/core/rlwe"
	"github.com/tuneinsight/lattigo/v6/ring"
)

// mostSpareBytes bounds the memory that is kept for later evaluations.
const mostSpareBytes = 1 << 28

// arithmetic is shared by all evaluations of a program. Its primes are those of Q, and from firstOfP on those of P.
type arithmetic struct {
	primes   []*ring.SubRing
	firstOfP int
	size     int
	ones     []uint64

	spareLock sync.Mutex
	spare     [][]uint64
}

// pair is a limb with its factor, which is in Montgomery form. Each number of a shorter factor serves a run of the
// limb's, so that one of length 1 is a scalar.
type pair struct {
	limb, factor []uint64
}

func newArithmetic(parameters *rlwe.Parameters) *arithmetic {
	primes := slices.Clone(parameters.RingQ().SubRings)
	if parameters.RingP() != nil {
		primes = append(primes, parameters.RingP().SubRings...)
	}
	ones := slices.Repeat([]uint64{1}, parameters.N())
	return &arithmetic{primes: primes, firstOfP: parameters.QCount(), size: len(ones), ones: ones}
}

// buffer is a limb with any content.
func (a *arithmetic) buffer() (limb []uint64) {
	a.spareLock.Lock()
	if last := len(a.spare) - 1; last >= 0 {
		limb, a.spare = a.spare[last], a.spare[:last]
	}
	a.spareLock.Unlock()
	if limb == nil {
		return make([]uint64, a.size)
	}
	return limb
}

func (a *arithmetic) recycle(limbs ...[]uint64) {
	a.spareLock.Lock()
	defer a.spareLock.Unlock()
	for _, limb := range limbs {
		if limb != nil && 8*a.size*len(a.spare) < mostSpareBytes {
			a.spare = append(a.spare, limb)
		}
	}
}

// basis lists the primes of a level, with those of P if it is extended.
func (a *arithmetic) basis(level int, extended bool) (found []int) {
	for i := range a.primes {
		if i <= level || (extended && i >= a.firstOfP) {
			found = append(found, i)
		}
	}
	return found
}

func (a *arithmetic) isExtended(x poly) bool {
	return a.firstOfP < len(x) && x[a.firstOfP] != nil
}

func (a *arithmetic) empty(polynomials int) ciphertext {
	made := make(ciphertext, polynomials)
	for i := range made {
		made[i] = make(poly, len(a.primes))
	}
	return made
}

func mulMod(first, second, modulus uint64) uint64 {
	high, low := bits.Mul64(first, second)
	return bits.Rem64(high, low, modulus)
}

// residue is that of the product of these primes, less the one to skip.
func (a *arithmetic) residue(prime int, factors []int, skip int) uint64 {
	made := uint64(1)
	for _, factor := range factors {
		if factor != skip {
			made = mulMod(made, a.primes[factor].Modulus, a.primes[prime].Modulus)
		}
	}
	return made
}

func (a *arithmetic) inverse(prime int, number uint64) uint64 {
	modulus := a.primes[prime].Modulus
	return ring.ModExp(number, modulus-2, modulus)
}

// scalar is a factor of a pair.
func (a *arithmetic) scalar(prime int, number uint64) []uint64 {
	return []uint64{bits.Rem64(number, 0, a.primes[prime].Modulus)}
}

// special is P modulo this prime.
func (a *arithmetic) special(prime int) uint64 {
	return a.residue(prime, a.basis(-1, true), -1)
}

// dot gives the sum of the pairs' products modulo a prime. It adds them in 128 bits, and reduces once.
// A limb's numbers may be up to 2^62, or eight times the prime.
func (a *arithmetic) dot(prime int, pairs ...pair) []uint64 {
	made, modulus := a.buffer(), a.primes[prime]
	length := bits.Len64(modulus.Modulus)
	most := 1 << max(min(128-max(length+3, 62)-length, 6), 2)
	for len(pairs) > most {
		dotInto(made, modulus, pairs[:most])
		pairs = append([]pair{{made, a.scalar(prime, 1)}}, pairs[most:]...)
	}
	dotInto(made, modulus, pairs)
	return made
}

const block = 256

func dotInto(made []uint64, prime *ring.SubRing, pairs []pair) {
	var sums [block][2]uint64
	if len(pairs) == 0 {
		clear(made)
		return
	}
	for start := 0; start < len(made); start += block {
		part := sums[:min(block, len(made))]
		clear(part)
		for _, p := range pairs {
			if run := len(made) / len(p.factor); run == 1 {
				addProducts(part, p.limb[start:], p.factor[start:])
			} else if run >= len(part) {
				addMultiples(part, p.limb[start:], p.factor[start/run])
			} else {
				addRuns(part, p.limb[start:], p.factor[start/run:], uint(bits.TrailingZeros(uint(run))))
			}
		}
		reduceInto(made[start:], part, prime)
	}
}

func addProduct(sum *[2]uint64, first, second uint64) {
	high, low := bits.Mul64(first, second)
	low, carry := bits.Add64(low, sum[0], 0)
	high, _ = bits.Add64(high, sum[1], carry)
	sum[0], sum[1] = low, high
}

//go:noinline
func addProducts(sums [][2]uint64, limb, factor []uint64) {
	limb, factor = limb[:len(sums)], factor[:len(sums)]
	for i := range sums {
		addProduct(&sums[i], limb[i], factor[i])
	}
}

//go:noinline
func addMultiples(sums [][2]uint64, limb []uint64, factor uint64) {
	limb = limb[:len(sums)]
	for i := range sums {
		addProduct(&sums[i], limb[i], factor)
	}
}

//go:noinline
func addRuns(sums [][2]uint64, limb, factor []uint64, logRun uint) {
	limb = limb[:len(sums)]
	for i := range sums {
		addProduct(&sums[i], limb[i], factor[i>>(logRun&63)])
	}
}

// reduceInto is Montgomery's reduction.
//
//go:noinline
func reduceInto(made []uint64, sums [][2]uint64, prime *ring.SubRing) {
	made = made[:len(sums)]
	modulus, inverse, barrett := prime.Modulus, prime.MRedConstant, prime.BRedConstant
	for i, sum := range sums {
		high := sum[1]
		if high >= modulus {
			high = ring.BRedAdd(high, modulus, barrett)
		}
		excess, _ := bits.Mul64(sum[0]*inverse, modulus)
		difference, borrow := bits.Sub64(high, excess, 0)
		made[i] = difference + modulus&-borrow
	}
}
