package wire

import (
	"crypto/rand"
	"io"

	"github.com/tuneinsight/lattigo/v6/core/rlwe"
	"github.com/tuneinsight/lattigo/v6/ring/ringqp"
	"github.com/tuneinsight/lattigo/v6/utils/sampling"

	"heirlog/fhe"
)

type seed = [32]byte

// Secret decrypts the responses of one client.
type Secret struct {
	owner owner
	key   *rlwe.SecretKey
}

// Public encrypts the requests of one client.
type Public struct {
	owner owner
	key   *rlwe.PublicKey
}

// Keys is what a server has of one client. Many goroutines may use it at once.
type Keys struct {
	owner owner
	keys  *fhe.Keys
}

func (p *Program) parameters() *rlwe.Parameters {
	return p.Scheme().GetRLWEParameters()
}

// decrypting is the part of the ring that results reach.
func (p *Program) decrypting() ringqp.Ring {
	level := 0
	for _, result := range p.Results {
		level = max(level, result.Level)
	}
	return p.parameters().RingQP().AtLevel(level, -1)
}

// encrypting is the part that arguments reach too. Lattigo encrypts with only the first prime of P.
func (p *Program) encrypting() ringqp.Ring {
	level := p.decrypting().LevelQ()
	for _, argument := range p.Arguments {
		level = max(level, argument.Level)
	}
	return p.parameters().RingQP().AtLevel(level, min(p.parameters().MaxLevelP(), 0))
}

// uniform is the random half of the public key.
func (p *Program) uniform(from seed) ringqp.Poly {
	stream, err := sampling.NewKeyedPRNG(from[:])
	if err != nil {
		panic(err)
	}
	within := p.encrypting()
	made := within.NewPoly()
	ringqp.NewUniformSampler(stream, *p.parameters().RingQP()).AtLevel(within.LevelQ(), within.LevelP()).Read(made)
	return made
}

// WriteKeys makes new keys. Each switching key goes to the writer a limb at a time.
func (p *Program) WriteKeys(secretSink, publicSink io.Writer) {
	var name owner
	var from seed
	rand.Read(name[:])
	rand.Read(from[:])
	secret, public, switching := p.GenerateKeys()

	// Lattigo's key is (e - a s, a). This keeps its error e, and puts what the seed gives in the place of a.
	within := p.encrypting()
	half := within.NewPoly()
	within.Sub(public.Value[1], p.uniform(from), half)
	within.MulCoeffsMontgomery(half, secret.Value, half)
	within.Add(half, public.Value[0], half)

	f := p.create(publicSink, publicKeys, name)
	f.bytes(from[:])
	f.polynomial(p.parameters(), half)
	for i, shape := range p.KeyShapes() {
		f.switching(shape, switching[i])
	}
	f.finish()

	f = p.create(secretSink, secretKey, name)
	secret.Value.Q.Resize(p.decrypting().LevelQ())
	f.limbs(p.parameters().Q(), secret.Value.Q)
	f.finish()
}

func (f *file) switching(shape fhe.KeyShape, key *rlwe.EvaluationKey) {
	f.bytes(key.Seed[:])
	for _, digit := range key.Value {
		f.polynomial(shape.Parameters, digit[0][0])
	}
}

// ReadSecret reads a secret key.
func (p *Program) ReadSecret(source io.Reader) *Secret {
	f, key := p.open(source, secretKey, nil), &rlwe.SecretKey{Value: p.decrypting().NewPoly()}
	f.polynomial(p.parameters(), key.Value)
	f.finish()
	return &Secret{f.owner, key}
}

// ReadPublic checks all of the public keys, and keeps only the one that encrypts.
func (p *Program) ReadPublic(source io.Reader) *Public {
	return p.readPublic(source, func(*rlwe.EvaluationKey) {})
}

// ReadKeys reads the public keys, and makes them ready to evaluate with.
func (p *Program) ReadKeys(source io.Reader) *Keys {
	var switching []*rlwe.EvaluationKey
	public := p.readPublic(source, func(key *rlwe.EvaluationKey) {
		switching = append(switching, key)
	})
	set, bootstrapper := p.Expand(public.key, switching)
	return &Keys{public.owner, p.KeysOf(rlwe.NewEvaluator(p.parameters(), set), bootstrapper)}
}

func (p *Program) readPublic(source io.Reader, keep func(*rlwe.EvaluationKey)) *Public {
	f, from, half := p.open(source, publicKeys, nil), seed{}, p.encrypting().NewPoly()
	f.bytes(from[:])
	f.polynomial(p.parameters(), half)
	for _, shape := range p.KeyShapes() {
		key := shape.Blank()
		key.Seed = new(seed)
		f.switching(shape, key)
		keep(key)
	}
	f.finish()
	return &Public{f.owner, &rlwe.PublicKey{Value: rlwe.VectorQP{half, p.uniform(from)}}}
}
