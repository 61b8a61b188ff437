package wire

import (
	"bytes"
	"crypto/sha256"
	"io"
	"math/big"
	"math/bits"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/tuneinsight/lattigo/v6/ring"
	"github.com/tuneinsight/lattigo/v6/schemes/bgv"

	"heirlog/fhe"
)

func fourPlaces() *fhe.Tensor[int64] {
	return fhe.Of([]int64{1, 2, 3, 4}, 1, 4)
}

// tiny squares four numbers and turns them by one. Its ring is far too small to be secure.
var tiny = &Program{Digest: strings.Repeat("ab", 32), Program: &fhe.Program{
	Name:      "tiny",
	Scheme:    fhe.BGV(4, bgv.ParametersLiteral{LogN: 6, Q: []uint64{35184372088961}, P: []uint64{140737488357377}, PlaintextModulus: 257}),
	Slots:     4,
	Arguments: []fhe.Argument{{Name: "%x", Shape: []int64{4}, Bits: 16, Low: -9, High: 9, Places: fourPlaces}},
	Results:   []fhe.Result{{Bits: 16, Ciphertexts: 1, Places: fourPlaces}},
	Rotations: map[int]int{1: 0},
}}

var server = &fhe.Server{Public: tiny.Program, Record: func(p *fhe.Plan, arguments []any) []fhe.Secret {
	x := arguments[0].(fhe.Secret)
	return []fhe.Secret{p.Rotate(p.Relinearize(p.Mul(x, x)), 1)}
}}

var given, wanted = []int64{1, -2, 3, 9}, []fhe.Numbers{[]int64{4, 9, 81, 1}}

// kept gives files that the first version of format 1 wrote. They must never be made again.
func kept(t testing.TB, name string) []byte {
	data, err := os.ReadFile(filepath.Join("testdata", name))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func answer(keys, asked []byte) []byte {
	var made bytes.Buffer
	tiny.Evaluate(server, tiny.ReadKeys(bytes.NewReader(keys)), bytes.NewReader(asked), &made)
	return made.Bytes()
}

func ask(keys []byte) []byte {
	var made bytes.Buffer
	tiny.Encrypt(tiny.ReadPublic(bytes.NewReader(keys)), &made, given)
	return made.Bytes()
}

func TestKeptFilesStillWork(t *testing.T) {
	secret, public := tiny.ReadSecret(bytes.NewReader(kept(t, "secret"))), kept(t, "public")
	for _, answered := range [][]byte{kept(t, "response"), answer(public, kept(t, "request")), answer(public, ask(public))} {
		if found := tiny.Decrypt(secret, bytes.NewReader(answered)); !reflect.DeepEqual(found, wanted) {
			t.Errorf("decrypted %v, not %v", found, wanted)
		}
	}
}

func TestALimbIsOneLittleEndianNumber(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for width := 2; width <= 62; width++ {
		prime, residues, whole := uint64(1)<<width-1, make([]uint64, 16), new(big.Int)
		for i := range residues {
			residues[i] = fhe.Choose(i%3 == 0, prime-1, random.Uint64N(prime))
			whole.Or(whole, new(big.Int).Lsh(new(big.Int).SetUint64(residues[i]), uint(i*bits.Len64(prime))))
		}
		right, packed, back := whole.FillBytes(make([]byte, 2*width)), &bytes.Buffer{}, ring.NewPoly(16, 0)
		slices.Reverse(right)
		(&file{sink: packed, sum: sha256.New()}).limbs([]uint64{prime}, ring.Poly{Coeffs: [][]uint64{residues}})
		(&file{source: bytes.NewReader(right), sum: sha256.New()}).limbs([]uint64{prime}, back)
		if !bytes.Equal(packed.Bytes(), right) || !slices.Equal(back.Coeffs[0], residues) {
			t.Errorf("residues of %d bits are packed or unpacked wrongly", width)
		}
	}
}

// FuzzFiles changes the kept files. With a new checksum, a change gets past that and into the arithmetic.
func FuzzFiles(f *testing.F) {
	files := [][]byte{kept(f, "secret"), kept(f, "public"), kept(f, "request"), kept(f, "response")}
	random := rand.New(rand.NewPCG(3, 4))
	for which, data := range files {
		f.Add(uint8(which), data, false)
		for trial := range 200 {
			changed, place := slices.Clone(data), random.IntN(fhe.Choose(trial%3 == 0, 70, len(data)))
			switch trial % 5 {
			case 0:
				changed = changed[:place]
			case 1:
				changed = slices.Insert(changed, place, byte(trial))
			case 2:
				copy(changed[place:], bytes.Repeat([]byte{0xff}, 12))
			default:
				changed[place] ^= 1 << random.IntN(8)
			}
			f.Add(uint8(which), changed, trial%2 == 0)
		}
	}
	secret, keys := tiny.ReadSecret(bytes.NewReader(files[0])), tiny.ReadKeys(bytes.NewReader(files[1]))
	readers := []func(io.Reader){
		func(r io.Reader) {
			tiny.Decrypt(&Secret{secret.owner, tiny.ReadSecret(r).key}, bytes.NewReader(files[3]))
		},
		func(r io.Reader) {
			tiny.Evaluate(server, &Keys{keys.owner, tiny.ReadKeys(r).keys}, bytes.NewReader(files[2]), io.Discard)
		},
		func(r io.Reader) { tiny.Evaluate(server, keys, r, io.Discard) },
		func(r io.Reader) { tiny.Decrypt(secret, r) },
	}
	f.Fuzz(func(t *testing.T, which uint8, data []byte, mended bool) {
		original, end := files[which%4], len(data)-sha256.Size
		sum := sha256.Sum256(data[:max(end, 0)])
		if mended && end >= 0 {
			data = slices.Concat(data[:end], sum[:])
		}
		err := fhe.Attempt(func() { readers[which%4](bytes.NewReader(data)) })
		switch {
		case err == nil && (len(data) != len(original) || !bytes.Equal(data[:44], original[:44]) || !bytes.HasSuffix(data, sum[:])):
			t.Error("a bad file was taken")
		case err != nil && bytes.Equal(data, original):
			t.Errorf("a good file was refused: %v", err)
		case err != nil && !strings.Contains(err.Error(), ": the file ") && !strings.Contains(err.Error(), "not a file of"):
			t.Errorf("this is no cause of ours: %v", err)
		}
	})
}
