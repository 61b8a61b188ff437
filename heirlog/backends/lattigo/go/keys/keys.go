// Package keys reads back the modulus of each key that a program makes, and the secret that it is under.
//
// It trusts nothing but the keys. One that a known secret opens gives away the secret that it switches from, so the
// program's secret leads to all the others.
package keys

import (
	"math"
	"math/bits"
	"slices"

	"heirlog/fhe"

	"github.com/tuneinsight/lattigo/v6/core/rlwe"
	"github.com/tuneinsight/lattigo/v6/ring"
	"github.com/tuneinsight/lattigo/v6/ring/ringqp"
)

const largestError = 20

// Key is under secret number Secret, where 0 is the program's own. That lies in a ring of size 2^LogN, whichever ring
// the key is stored in, and has Weight coefficients that are not 0. Spread is the deviation of the key's errors.
type Key struct {
	Secret, LogN, Weight int
	Bits, Spread         float64
}

// sample is b and a, where b + a·s is small modulo P, and near P times another secret modulo the first prime of Q.
type sample struct {
	fhe.KeyShape
	parts []ringqp.Poly
}

// centred takes a limb out of the NTT domain and out of Montgomery form.
func centred(prime *ring.SubRing, limb []uint64) (made []int64) {
	plain := make([]uint64, len(limb))
	prime.IMForm(limb, plain)
	prime.INTT(plain, plain)
	for _, residue := range plain {
		made = append(made, int64(residue)-int64(fhe.Choose(residue > prime.Modulus/2, prime.Modulus, 0)))
	}
	return made
}

// transformed takes a polynomial into the NTT domain of a ring that may be larger than its own.
func transformed(prime *ring.SubRing, coefficients []int64) []uint64 {
	limb := make([]uint64, prime.N)
	for i, coefficient := range coefficients {
		limb[i*prime.N/len(coefficients)] = uint64(coefficient+int64(prime.Modulus)) % prime.Modulus
	}
	prime.NTT(limb, limb)
	return limb
}

func within(limit int64, numbers []int64) bool {
	return slices.Min(numbers) >= -limit && slices.Max(numbers) <= limit
}

// shrunk is the polynomial in the smallest ring that holds it.
func shrunk(coefficients []int64) []int64 {
	var even []int64
	for i := 0; i < len(coefficients); i += 2 {
		if len(coefficients) == 1 || coefficients[i+1] != 0 {
			return coefficients
		}
		even = append(even, coefficients[i])
	}
	return shrunk(even)
}

// phase is b + a·s. A rotation's key is under the secret rotated back.
func (s sample) phase(prime *ring.SubRing, b, a []uint64, secret []int64) []uint64 {
	limb, made := transformed(prime, secret), make([]uint64, prime.N)
	copy(made, limb)
	if s.Galois != 0 {
		order, _ := ring.AutomorphismNTTIndex(prime.N, prime.NthRoot, s.Parameters.ModInvGaloisElement(s.Galois))
		for place, source := range order {
			made[place] = limb[source]
		}
	}
	prime.MulCoeffsBarrett(made, a, made)
	prime.Add(made, b, made)
	return made
}

// opened gives the errors and what the key switches from, or nil if it is under another secret.
func (s sample) opened(secret []int64) (errors, from []int64) {
	b, a := s.parts[0], s.parts[1]
	q, p := s.Parameters.RingQ().SubRings[0], s.Parameters.RingP().SubRings[0]
	if len(secret) > p.N {
		return nil, nil
	}
	if errors = centred(p, s.phase(p, b.P.Coeffs[0], a.P.Coeffs[0], secret)); !within(largestError, errors) {
		return nil, nil
	}
	message, noise := s.phase(q, b.Q.Coeffs[0], a.Q.Coeffs[0], secret), transformed(q, errors)
	q.MForm(noise, noise)
	q.Sub(message, noise, message)
	for _, special := range s.Parameters.P()[:b.LevelP()+1] {
		inverse := ring.ModExp(special%q.Modulus, q.Modulus-2, q.Modulus)
		q.MulScalarMontgomery(message, ring.MForm(inverse, q.Modulus, q.BRedConstant), message)
	}
	return errors, shrunk(centred(q, message))
}

func (s sample) described(number int, secret, errors []int64) Key {
	key := Key{Secret: number, LogN: bits.Len(uint(len(secret))) - 1}
	for _, prime := range slices.Concat(s.Parameters.Q()[:s.parts[0].LevelQ()+1], s.Parameters.P()[:s.parts[0].LevelP()+1]) {
		key.Bits += math.Log2(float64(prime))
	}
	for _, coefficient := range secret {
		key.Weight += int(coefficient * coefficient)
	}
	for _, each := range errors {
		key.Spread = math.Hypot(key.Spread, float64(each)/math.Sqrt(float64(len(errors))))
	}
	return key
}

// Read makes a program's keys, the public one too. It panics if it cannot open one, so that none goes unread.
func Read(program *fhe.Program) (found []Key) {
	secret, public, switching := program.GenerateKeys()
	program.Expand(public, switching)
	own := program.Scheme().GetRLWEParameters()
	unread := []sample{{fhe.KeyShape{Parameters: own}, public.Value}}
	for i, shape := range program.KeyShapes() {
		unread = append(unread, sample{shape, switching[i].Value[0][0]})
	}
	secrets := [][]int64{shrunk(centred(own.RingQ().SubRings[0], secret.Value.Q.Coeffs[0]))}
	for number := 0; number < len(secrets); number++ {
		unread = slices.DeleteFunc(unread, func(s sample) bool {
			errors, from := s.opened(secrets[number])
			if errors == nil {
				return false
			}
			found = append(found, s.described(number, secrets[number], errors))
			known := slices.ContainsFunc(secrets, func(other []int64) bool { return slices.Equal(other, from) })
			if len(from) > 1 && within(1, from) && !known {
				secrets = append(secrets, from)
			}
			return true
		})
	}
	if len(unread) > 0 {
		panic("a key is under no secret that the others lead to")
	}
	return found
}

// SentBytes is the size of a program's switching keys, with each residue in the bits of its prime, and a seed each.
func SentBytes(program *fhe.Program) (total int) {
	for _, shape := range program.KeyShapes() {
		digits := shape.Parameters.BaseRNSDecompositionVectorSize(shape.LevelQ, shape.LevelP)
		for _, prime := range slices.Concat(shape.Parameters.Q()[:shape.LevelQ+1], shape.Parameters.P()[:shape.LevelP+1]) {
			total += digits * bits.Len64(prime) * shape.Parameters.N() / 8
		}
		total += len(rlwe.EvaluationKey{}.Seed)
	}
	return total
}
