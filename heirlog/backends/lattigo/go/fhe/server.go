package fhe

import (
	"math/big"
	"reflect"
	"runtime"
	"slices"
	"sync"

	"github.com/tuneinsight/lattigo/v6/core/rlwe"
	"github.com/tuneinsight/lattigo/v6/ring"
)

// Server evaluates a program. It may be used by many goroutines at once.
type Server struct {
	Public *Program
	// Record is the emitted function. It gets a Secret for each secret argument, and Numbers for each other.
	Record func(p *Plan, arguments []any) []Secret

	lock      sync.Mutex
	shared    *arithmetic
	cleartext []Numbers
	latest    *schedule
	encodings []*rlwe.Plaintext
	// Plaintexts are kept for as long as plans keep using them, as all do with a weight.
	recent, older map[digest]*rlwe.Plaintext
}

// plan must be called under the lock. Cleartext has an entry for each argument, which is nil unless the function reads
// it in cleartext.
func (s *Server) plan(cleartext []Numbers) *schedule {
	if s.shared == nil {
		s.shared = newArithmetic(s.Public.Scheme().GetRLWEParameters())
	}
	if s.latest != nil && reflect.DeepEqual(cleartext, s.cleartext) {
		return s.latest
	}
	p, inputs := &Plan{program: s.Public, rotated: map[rotation]Cipher{}}, 0
	arguments, kept := make([]any, len(cleartext)), make([]Numbers, len(cleartext))
	for i := range s.Public.Arguments {
		if argument := &s.Public.Arguments[i]; argument.Places != nil {
			shape := slices.Clone(argument.Places().Shape)
			shape[len(shape)-1] = 1
			at := scale{value: s.Public.Scheme().Fresh(argument.Level)}
			arguments[i] = Generate(shape, func(int) Cipher {
				inputs++
				return p.record(&node{kind: taking, level: argument.Level, degree: 1, scaled: at, number: inputs - 1})
			})
		} else if cleartext[i] != nil {
			argument.Guard(cleartext[i])
			if kept[i] = slices.Clone(as[int64](cleartext[i])); argument.Float {
				kept[i] = slices.Clone(as[float64](cleartext[i]))
			}
			arguments[i] = kept[i]
		}
	}
	var results [][]Cipher
	for i, result := range s.Record(p, arguments) {
		results = append(results, p.Drop(result, s.Public.Results[i].Level).Elements())
	}
	for _, n := range p.nodes {
		n.scaled = scale{value: n.scaled.fixed()}
		for _, t := range n.terms {
			if t.plain != nil {
				t.plain.result = n.scaled
			}
		}
	}
	s.cleartext, s.latest, s.encodings = kept, newSchedule(p.nodes, results), nil
	return s.latest
}

// Prepare encodes the plaintexts for these cleartext arguments. Their form is this package's own.
func (s *Server) Prepare(cleartext []Numbers) []*rlwe.Plaintext {
	s.lock.Lock()
	defer s.lock.Unlock()
	return s.prepared(s.plan(cleartext))
}

func (s *Server) prepared(planned *schedule) []*rlwe.Plaintext {
	if s.encodings != nil {
		return s.encodings
	}
	if s.recent == nil || len(s.recent) > 2*len(planned.plaintexts) {
		s.recent, s.older = map[digest]*rlwe.Plaintext{}, s.recent
	}
	identities, missing := make([]digest, len(planned.plaintexts)), []*encoding{}
	found := map[digest]*rlwe.Plaintext{}
	for i, e := range planned.plaintexts {
		identity := e.identity()
		if _, seen := found[identity]; !seen {
			if found[identity] = Choose(s.recent[identity] != nil, s.recent, s.older)[identity]; found[identity] == nil {
				missing = append(missing, e)
			}
		}
		identities[i] = identity
	}
	made, cores := make([]*rlwe.Plaintext, len(identities)), &machine{}
	cores.idle.Store(int64(runtime.GOMAXPROCS(0) - 1))
	cores.each(len(missing), func(i int) {
		made[missing[i].position] = s.shared.encoded(s.Public.Scheme(), missing[i])
	})
	check(cores.fault)
	for i, identity := range identities {
		if made[i] != nil {
			found[identity] = made[i]
		}
		made[i], s.recent[identity] = found[identity], found[identity]
	}
	s.encodings = made
	return made
}

// Evaluate leaves its arguments as they are. Encrypted has an entry for each argument, which is nil unless it is secret.
// With no plaintexts from Prepare, it uses its own.
func (s *Server) Evaluate(keys *Keys, encrypted [][]*rlwe.Ciphertext, cleartext []Numbers, plaintexts []*rlwe.Plaintext) (results [][]*rlwe.Ciphertext) {
	var planned *schedule
	func() {
		s.lock.Lock()
		defer s.lock.Unlock()
		if planned = s.plan(cleartext); plaintexts == nil {
			plaintexts = s.prepared(planned)
		}
	}()
	if len(plaintexts) != len(planned.plaintexts) {
		fail("the plaintexts were prepared for other arguments")
	}
	m := &machine{arithmetic: s.shared, program: s.Public, keys: keys, plaintexts: plaintexts}
	for i := range s.Public.Arguments {
		if argument := &s.Public.Arguments[i]; argument.Places != nil {
			s.Public.requireFresh(argument, encrypted[i])
			for _, given := range encrypted[i] {
				m.arguments = append(m.arguments, m.imported(given))
			}
		}
	}
	outputs := m.run(planned)
	for _, rows := range planned.results {
		var result []*rlwe.Ciphertext
		for _, row := range rows {
			result, outputs = append(result, m.sealed(m.exported(outputs[0], row.level, row.of.scaled))), outputs[1:]
		}
		results = append(results, result)
	}
	for _, t := range planned.outputs {
		m.release(t)
	}
	return results
}

func (p *Program) requireFresh(argument *Argument, given []*rlwe.Ciphertext) {
	if wanted := product(argument.Places().Shape) / p.Slots; len(given) != wanted {
		fail("argument %s has %d ciphertexts, and needs %d", argument.Name, len(given), wanted)
	}
	for _, c := range given {
		fits := c != nil && c.Degree() == 1 && c.Level() >= argument.Level && c.IsNTT
		if !fits || c.Value[0].N() != p.Scheme().GetRLWEParameters().N() || !c.Scale.Equal(p.Scheme().Fresh(argument.Level)) {
			fail("argument %s must be a fresh ciphertext of %s, at level %d", argument.Name, p.Name, argument.Level)
		}
	}
}

// sealed adds an encryption of zero to a result that anyone could read, as when its terms cancel.
func (m *machine) sealed(result *rlwe.Ciphertext) *rlwe.Ciphertext {
	parameters := m.program.Scheme().GetRLWEParameters()
	atLevel := parameters.RingQ().AtLevel(result.Level())
	if m.isSpread(atLevel, result.Value[1]) {
		return result
	}
	if m.keys.Encryption == nil {
		fail("this result depends on no secret, so it needs the public key that %s's own keys have", m.program.Name)
	}
	zero := rlwe.NewEncryptor(parameters, m.keys.Encryption).EncryptZeroNew(result.Level())
	for i, part := range zero.Value {
		atLevel.Add(result.Value[i], part, result.Value[i])
	}
	return result
}

// isSpread says whether a polynomial has coefficients of the modulus's size. Without them, the key hardly counts.
// It looks at so many that a uniform polynomial is taken for a small one once in 2^64 times.
func (m *machine) isSpread(atLevel *ring.Ring, x ring.Poly) bool {
	const looks = 64
	limbs, modulus := make([][]uint64, atLevel.Level()+1), atLevel.ModulusAtLevel[atLevel.Level()]
	defer m.recycle(limbs...)
	for i := range limbs {
		limbs[i] = m.buffer()
	}
	atLevel.INTT(x, ring.Poly{Coeffs: limbs})
	coefficients := make([]*big.Int, looks)
	for i := range coefficients {
		coefficients[i] = new(big.Int)
	}
	atLevel.PolyToBigintCentered(ring.Poly{Coeffs: limbs}, m.size/looks, coefficients)
	return slices.ContainsFunc(coefficients, func(coefficient *big.Int) bool {
		return coefficient.Lsh(coefficient, 2).CmpAbs(modulus) > 0
	})
}
