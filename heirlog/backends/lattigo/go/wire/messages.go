package wire

import (
	"errors"
	"fmt"
	"io"
	"math"
	"math/big"

	"github.com/tuneinsight/lattigo/v6/core/rlwe"

	"heirlog/fhe"
)

// Indices lists the secret arguments, or else the cleartext ones.
func (p *Program) Indices(secret bool) (found []int) {
	for i, argument := range p.Arguments {
		if (argument.Places != nil) == secret {
			found = append(found, i)
		}
	}
	return found
}

// Encrypt writes a request, once all of the secret arguments have passed their guards.
func (p *Program) Encrypt(public *Public, sink io.Writer, arguments ...fhe.Numbers) {
	requireKeys(public)
	encryptor, ciphertexts := rlwe.NewEncryptor(p.parameters(), public.key), []*rlwe.Ciphertext{}
	for i, index := range p.Indices(true) {
		ciphertexts = append(ciphertexts, p.Program.Encrypt(encryptor, index, arguments[i])...)
	}
	f := p.create(sink, request, public.owner)
	for _, c := range ciphertexts {
		p.ciphertext(f, c)
	}
	f.finish()
}

// Evaluate writes the response to a request, once it has all of the results. It guards each cleartext argument.
func (p *Program) Evaluate(server *fhe.Server, keys *Keys, source io.Reader, sink io.Writer, arguments ...fhe.Numbers) {
	requireKeys(keys)
	cleartext := make([]fhe.Numbers, len(p.Arguments))
	for i, index := range p.Indices(false) {
		p.Arguments[index].Guard(arguments[i])
		cleartext[index] = arguments[i]
	}
	results := server.Evaluate(keys.keys, p.readRequest(source, keys.owner), cleartext, nil)
	f := p.create(sink, response, keys.owner)
	for i, result := range results {
		for _, c := range result {
			if c.Degree() != 1 || c.Level() != p.Results[i].Level {
				panic(fmt.Errorf("result %d has degree %d and level %d, which no response holds", i, c.Degree(), c.Level()))
			}
			word := c.Scale.Uint64()
			if c.Scale.Mod == nil {
				word = math.Float64bits(c.Scale.Float64())
			}
			f.fields(&word)
			p.ciphertext(f, c)
		}
	}
	f.finish()
}

// Decrypt gives the elements of each result.
func (p *Program) Decrypt(secret *Secret, source io.Reader) (results []fhe.Numbers) {
	requireKeys(secret)
	f, encrypted := p.open(source, response, &secret.owner), make([][]*rlwe.Ciphertext, len(p.Results))
	for i, result := range p.Results {
		for range result.Ciphertexts {
			encrypted[i] = append(encrypted[i], p.read(f, result.Level, f.scale(p.Scheme().Fresh(result.Level).Mod)))
		}
	}
	f.finish()
	decryptor := rlwe.NewDecryptor(p.parameters(), secret.key)
	for i, ciphertexts := range encrypted {
		results = append(results, p.Program.Decrypt(decryptor, i, ciphertexts))
	}
	return results
}

func requireKeys[T comparable](keys *T) {
	if keys == nil || *keys == *new(T) {
		panic(errors.New("there are no keys: read them from their file first"))
	}
}

func (p *Program) readRequest(source io.Reader, keys owner) [][]*rlwe.Ciphertext {
	f, encrypted := p.open(source, request, &keys), make([][]*rlwe.Ciphertext, len(p.Arguments))
	for _, i := range p.Indices(true) {
		level := p.Arguments[i].Level
		for range len(p.Arguments[i].Places().Elements()) / p.Slots {
			encrypted[i] = append(encrypted[i], p.read(f, level, p.Scheme().Fresh(level)))
		}
	}
	f.finish()
	return encrypted
}

// scale reads a result's, which may depend on the cleartext arguments. The modulus is nil under CKKS.
func (f *file) scale(modulus *big.Int) rlwe.Scale {
	var word uint64
	f.fields(&word)
	if size := math.Float64frombits(word); modulus == nil && size >= 1 && size <= math.MaxFloat64 {
		return rlwe.NewScale(size)
	}
	if modulus == nil || word == 0 || word >= modulus.Uint64() {
		f.fail("the file is damaged: a scale is out of range")
	}
	return rlwe.NewScaleModT(word, modulus.Uint64())
}

func (p *Program) read(f *file, level int, at rlwe.Scale) *rlwe.Ciphertext {
	c := rlwe.NewCiphertext(p.parameters(), 1, level)
	c.MetaData = p.Scheme().Metadata(at)
	p.ciphertext(f, c)
	return c
}

func (p *Program) ciphertext(f *file, c *rlwe.Ciphertext) {
	for _, half := range c.Value {
		f.limbs(p.parameters().Q(), half)
	}
}
