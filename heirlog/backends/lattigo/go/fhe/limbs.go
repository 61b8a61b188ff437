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
	zeros    []uint64

	spareLock sync.Mutex
	spare     [][]uint64
}

// pair is a limb with its factor, which is in Montgomery form. Each number of a shorter factor serves a run of the
// limb's, so that one of length 1 is a scalar. With no factor, the limb is added as it is, and must be reduced.
type pair struct {
	limb, factor []uint64
}

func newArithmetic(parameters *rlwe.Parameters) *arithmetic {
	primes := slices.Clone(parameters.RingQ().SubRings)
	if parameters.RingP() != nil {
		primes = append(primes, parameters.RingP().SubRings...)
	}
	ones := slices.Repeat([]uint64{1}, parameters.N())
	return &arithmetic{primes: primes, firstOfP: parameters.QCount(), size: len(ones), ones: ones, zeros: make([]uint64, len(ones))}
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

// residue is that of the product of these primes.
func (a *arithmetic) residue(prime int, factors []int) uint64 {
	made := uint64(1)
	for _, factor := range factors {
		made = mulMod(made, a.primes[factor].Modulus, a.primes[prime].Modulus)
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

// multiple is a pair of a reduced limb and a number.
func (a *arithmetic) multiple(limb []uint64, prime int, number uint64) pair {
	return pair{limb, Choose(number == 1, nil, a.scalar(prime, number))}
}

// special is P modulo this prime.
func (a *arithmetic) special(prime int) uint64 {
	return a.residue(prime, a.basis(-1, true))
}

// dot gives the sum of the pairs' products modulo a prime. A limb's numbers may be up to 2^63.
func (a *arithmetic) dot(prime int, pairs ...pair) []uint64 {
	made, total, modulus := a.buffer(), a.zeros, a.primes[prime]
	var plain, long, short []pair
	for _, p := range pairs {
		switch len(p.factor) {
		case 0:
			plain = append(plain, p)
		case a.size:
			long = append(long, p)
		default:
			short = append(short, p)
		}
	}
	if len(long)%2 == 1 {
		modulus.MulCoeffsMontgomery(long[0].limb, long[0].factor, made)
		total, long = made, long[1:]
	} else if len(short)%2 == 1 && len(short[0].factor) == 1 && plain == nil {
		modulus.MulScalarMontgomery(short[0].limb, short[0].factor[0], made)
		total, short = made, short[1:]
	} else if plain != nil {
		total, plain = plain[0].limb, plain[1:]
	}
	for two := range slices.Chunk(long, 2) {
		addTwoLong(made, total, two[0], two[1], modulus)
		total = made
	}
	if len(short)%2 == 1 {
		short = append(short, pair{short[0].limb, a.zeros[:1]})
	}
	for two := range slices.Chunk(short, 2) {
		addTwoShort(made, total, two[0], two[1], modulus)
		total = made
	}
	for _, p := range plain {
		modulus.Add(total, p.limb, made)
		total = made
	}
	if &total[0] != &made[0] {
		copy(made, total)
	}
	return made
}

// shortestRun is that of a short factor. The loops below are written out for so many numbers, which Go does not do.
const shortestRun = 4

type stretch = [shortestRun]uint64

// twoProducts adds them in 128 bits, and reduces once by Montgomery's method. It is above -modulus and below modulus.
func twoProducts(a, b, c, d, modulus, inverse uint64) uint64 {
	high, low := bits.Mul64(a, b)
	otherHigh, otherLow := bits.Mul64(c, d)
	low, carry := bits.Add64(low, otherLow, 0)
	high, _ = bits.Add64(high, otherHigh, carry)
	excess, _ := bits.Mul64(low*inverse, modulus)
	return high - excess
}

// reduced takes a number that is above -modulus and below twice that.
func reduced(number, modulus uint64) uint64 {
	return min(number, number+modulus, number-modulus)
}

func addTwoLong(made, total []uint64, x, y pair, prime *ring.SubRing) {
	q, inverse := prime.Modulus, prime.MRedConstant
	total, a, b, c, d := total[:len(made)], x.limb[:len(made)], x.factor[:len(made)], y.limb[:len(made)], y.factor[:len(made)]
	for i := range made {
		made[i] = reduced(total[i]+twoProducts(a[i], b[i], c[i], d[i], q, inverse), q)
	}
}

func addTwoShort(made, total []uint64, x, y pair, prime *ring.SubRing) {
	q, inverse := prime.Modulus, prime.MRedConstant
	first, second := bits.TrailingZeros(uint(len(made)/len(x.factor))), bits.TrailingZeros(uint(len(made)/len(y.factor)))
	for i := 0; i < len(made); i += shortestRun {
		end, b, d := i+shortestRun, x.factor[i>>(first&63)], y.factor[i>>(second&63)]
		out, in, a, c := (*stretch)(made[i:end]), (*stretch)(total[i:end]), (*stretch)(x.limb[i:end]), (*stretch)(y.limb[i:end])
		out[0] = reduced(in[0]+twoProducts(a[0], b, c[0], d, q, inverse), q)
		out[1] = reduced(in[1]+twoProducts(a[1], b, c[1], d, q, inverse), q)
		out[2] = reduced(in[2]+twoProducts(a[2], b, c[2], d, q, inverse), q)
		out[3] = reduced(in[3]+twoProducts(a[3], b, c[3], d, q, inverse), q)
	}
}
