// Package wire reads and writes the keys, requests and responses of a program, as files of format 1.
//
// No size is ever taken from a file: all follow from the program. As in package fhe, a fault is a panic with an error,
// which fhe.Attempt turns into a returned one.
package wire

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"math/bits"
	"slices"

	"github.com/tuneinsight/lattigo/v6/core/rlwe"
	"github.com/tuneinsight/lattigo/v6/ring"
	"github.com/tuneinsight/lattigo/v6/ring/ringqp"

	"heirlog/fhe"
)

const (
	format = 1
	mark   = "heirlog"
)

type kind byte

const (
	secretKey  kind = 'S'
	publicKeys kind = 'P'
	request    kind = 'Q'
	response   kind = 'R'
)

var kindNames = map[kind]string{secretKey: "a secret key", publicKeys: "public keys", request: "a request", response: "a response"}

// Program is a compiled function, with the SHA-256 of all that its client and its server must agree on, in hexadecimal.
type Program struct {
	*fhe.Program
	Digest string
}

// owner is a random name for one client's keys.
type owner [16]byte

// opening is the same in every format, so that any file can be told apart.
type opening struct {
	Format uint32
	Mark   [len(mark)]byte
	Kind   kind
}

type header struct {
	Program [sha256.Size]byte
	Owner   owner
}

// file has a source or a sink. Its methods fill their arguments from the one, or write them to the other, so each
// layout is stated once.
type file struct {
	source io.Reader
	sink   io.Writer
	name   string
	owner  owner
	sum    hash.Hash
	packed []byte
}

// IsKey says whether a file starts as a secret key or public keys do, of any program and format.
func IsKey(source io.Reader) bool {
	var start opening
	err := binary.Read(source, binary.LittleEndian, &start)
	return err == nil && string(start.Mark[:]) == mark && (start.Kind == secretKey || start.Kind == publicKeys)
}

func newFile(stream any, of kind) *file {
	f := &file{name: kindNames[of], sum: sha256.New()}
	if stream == nil {
		f.fail("the reader or writer is nil")
	}
	if named, ok := stream.(interface{ Name() string }); ok {
		f.name = named.Name()
	}
	return f
}

func (p *Program) digest() [sha256.Size]byte {
	digest, _ := hex.DecodeString(p.Digest)
	return [sha256.Size]byte(digest)
}

func (p *Program) create(sink io.Writer, of kind, keys owner) *file {
	f := newFile(sink, of)
	f.sink, f.owner = sink, keys
	f.fields(&opening{format, [len(mark)]byte([]byte(mark)), of})
	f.fields(&header{p.digest(), keys})
	return f
}

// open takes a file of any keys if keys is nil.
func (p *Program) open(source io.Reader, of kind, keys *owner) *file {
	f, start, head := newFile(source, of), opening{}, header{}
	f.source = source
	switch f.fields(&start); {
	case string(start.Mark[:]) != mark:
		f.fail("this is not a file of heirlog's, so it cannot be %s", kindNames[of])
	case start.Format != format:
		f.fail("the file has format %d, and this program reads only format %d", start.Format, format)
	case kindNames[start.Kind] == "":
		f.fail("the file is of an unknown kind, not %s", kindNames[of])
	case start.Kind != of:
		f.fail("the file holds %s, not %s", kindNames[start.Kind], kindNames[of])
	}
	switch f.fields(&head); {
	case head.Program != p.digest():
		f.fail("the file was made for another program (%.6x), not for this %s (%.12s)", head.Program, p.Name, p.Digest)
	case keys != nil && head.Owner != *keys:
		f.fail("the file belongs to other keys (%.6x), not to these (%.6x)", head.Owner, *keys)
	}
	f.owner = head.Owner
	return f
}

// finish writes or checks the checksum. Nothing that was read may be used before it returns.
func (f *file) finish() {
	right := f.sum.Sum(nil)
	found := slices.Clone(right)
	if f.bytes(found); !bytes.Equal(found, right) {
		f.fail("the file is damaged: its checksum is wrong")
	}
	if f.source == nil {
		return
	}
	if _, err := io.ReadFull(f.source, found[:1]); err == nil {
		f.fail("the file is too large: it goes on after its checksum")
	} else if err != io.EOF {
		f.fail("%w", err)
	}
}

func (f *file) fail(cause string, values ...any) {
	panic(fmt.Errorf("%s: %w", f.name, fmt.Errorf(cause, values...)))
}

func (f *file) bytes(data []byte) {
	var err error
	if f.source == nil {
		_, err = f.sink.Write(data)
	} else if _, err = io.ReadFull(f.source, data); err == io.EOF || err == io.ErrUnexpectedEOF {
		err = errors.New("the file is cut short")
	}
	if err != nil {
		f.fail("%w", err)
	}
	f.sum.Write(data)
}

// fields takes a pointer to data of a fixed size, for which encoding cannot fail.
func (f *file) fields(value any) {
	data, _ := binary.Append(nil, binary.LittleEndian, value)
	f.bytes(data)
	binary.Decode(data, binary.LittleEndian, value)
}

func (f *file) polynomial(parameters *rlwe.Parameters, x ringqp.Poly) {
	f.limbs(parameters.Q(), x.Q)
	f.limbs(parameters.P(), x.P)
}

// limbs gives each residue the bits of its prime, from the lowest bit of the first byte on.
func (f *file) limbs(primes []uint64, x ring.Poly) {
	for i, residues := range x.Coeffs {
		prime, width := primes[i], bits.Len64(primes[i])
		size := len(residues) * width / 8
		// A residue reaches into nine bytes at most, and the last one's may lie past the end.
		f.packed = append(f.packed[:0], make([]byte, size+9)...)
		if f.source == nil {
			for place, residue := range residues {
				at, shift := f.packed[place*width/8:], place*width%8
				if residue >= prime {
					residue %= prime
				}
				binary.LittleEndian.PutUint64(at, uint64(at[0])|residue<<shift)
				at[8] = byte(residue >> (64 - shift))
			}
			f.bytes(f.packed[:size])
			continue
		}
		f.bytes(f.packed[:size])
		for place := range residues {
			at, shift := f.packed[place*width/8:], place*width%8
			residues[place] = (binary.LittleEndian.Uint64(at)>>shift | uint64(at[8])<<(64-shift)) & (1<<width - 1)
			if residues[place] >= prime {
				f.fail("the file is damaged: a residue is out of range for its prime")
			}
		}
	}
}
