// Package user calls two emitted modules from outside, as their READMEs show. test_package.py makes them.
package user

import (
	"bytes"
	"encoding/json"
	"io"
	"math"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	mixedclient "mixed_fhe/client"
	mixedserver "mixed_fhe/server"
	"network_fhe/client"
	"network_fhe/server"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read[T any](t *testing.T, reader func(io.Reader) (T, error), file *bytes.Buffer) T {
	made, err := reader(bytes.NewReader(file.Bytes()))
	check(t, err)
	return made
}

func eightAtOnce(t *testing.T, request func(t *testing.T, i int)) {
	var all sync.WaitGroup
	for i := range 8 {
		all.Add(1)
		go func() {
			defer all.Done()
			t.Run("request", func(t *testing.T) { request(t, i) })
		}()
	}
	all.Wait()
}

func TestOneServerAndTwoClients(t *testing.T) {
	var numpy struct{ Inputs, Outputs [8][]float32 }
	check(t, json.Unmarshal([]byte(os.Getenv("NUMPY")), &numpy))
	var publics [2]*client.PublicKey
	var secrets [2]*client.SecretKey
	var keys [2]*server.Keys
	for c := range 2 {
		secret, public := &bytes.Buffer{}, &bytes.Buffer{}
		check(t, client.GenerateKeys(secret, public))
		publics[c], secrets[c] = read(t, client.ReadPublicKey, public), read(t, client.ReadSecretKey, secret)
		keys[c] = read(t, server.ReadKeys, public)
	}
	s := server.New()
	eightAtOnce(t, func(t *testing.T, i int) {
		var request, response bytes.Buffer
		check(t, client.Encrypt(publics[i%2], &request, numpy.Inputs[i]))
		check(t, s.Evaluate(keys[i%2], &request, &response))
		found, err := client.Decrypt(secrets[i%2], &response)
		check(t, err)
		if !slices.EqualFunc(found, numpy.Outputs[i], func(a, b float32) bool { return math.Abs(float64(a-b)) < 1e-3 }) {
			t.Errorf("decrypted %v, not %v", found, numpy.Outputs[i])
		}
	})
}

func TestEachRequestHasItsOwnCleartext(t *testing.T) {
	secret, public := &bytes.Buffer{}, &bytes.Buffer{}
	check(t, mixedclient.GenerateKeys(secret, public))
	encrypting, decrypting := read(t, mixedclient.ReadPublicKey, public), read(t, mixedclient.ReadSecretKey, secret)
	s, keys, x := mixedserver.New(), read(t, mixedserver.ReadKeys, public), []int16{1, 2, 3, 4, 5, 6, 7, -8}
	eightAtOnce(t, func(t *testing.T, i int) {
		var request, response bytes.Buffer
		check(t, mixedclient.Encrypt(encrypting, &request, x, i%2 == 0))
		check(t, s.Evaluate(keys, &request, &response, int16(i), x, 0))
		moved, flag, squares, err := mixedclient.Decrypt(decrypting, &response)
		check(t, err)
		for place, number := range x {
			if moved[place] != number*int16(i+1) || flag != (i%2 == 0) || squares[place] != number*number {
				t.Fatalf("decrypted %v, %v and %v", moved, flag, squares)
			}
		}
	})

	var request, untouched bytes.Buffer
	check(t, mixedclient.Encrypt(encrypting, &request, x, true))
	_, _, _, empty := mixedclient.Decrypt(decrypting, &untouched)
	for cause, err := range map[string]error{
		"%unused is outside": s.Evaluate(keys, &request, &untouched, 1, x, 10),
		"%offsets has 0":     s.Evaluate(keys, &request, &untouched, 1, nil, 0),
		"%x has 7":           mixedclient.Encrypt(encrypting, &untouched, x[1:], true),
		"there are no keys":  s.Evaluate(nil, &request, &untouched, 1, x, 0),
		"from their file":    mixedclient.Encrypt(&mixedclient.PublicKey{}, &untouched, x, true),
		"writer is nil":      mixedclient.Encrypt(encrypting, nil, x, true),
		"cut short":          empty,
	} {
		if err == nil || !strings.Contains(err.Error(), cause) || untouched.Len() > 0 {
			t.Errorf("got %v, not %q", err, cause)
		}
	}
}
