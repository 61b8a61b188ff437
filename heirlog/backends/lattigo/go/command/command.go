// Package command is the command line of a program's client and server. A fault is a panic with an error, as in
// package fhe, and ends the command with status 1.
package command

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"heirlog/fhe"
	"heirlog/wire"
)

// action is one command. Its words are the paths, and then a value for each of these arguments of the program.
type action struct {
	name      string
	paths     []string
	arguments []int
	run       func(paths []string, given *values)
}

// Client runs keygen, encrypt or decrypt.
func Client(p *wire.Program) {
	keygen := func(paths []string, _ *values) {
		writeKeys(paths[0], p.WriteKeys)
	}
	encrypt := func(paths []string, given *values) {
		writeMessage(paths[1], append(given.files, paths[0]), func(request io.Writer) {
			p.Encrypt(p.ReadPublic(open(paths[0])), request, given.numbers...)
		})
	}
	decrypt := func(paths []string, _ *values) {
		results := p.Decrypt(p.ReadSecret(open(paths[0])), open(paths[1]))
		must(fmt.Printf("{\"results\": [%s]}\n", shown(p.Results, results)))
	}
	dispatch("client", p,
		action{"keygen", []string{"KEYS"}, nil, keygen},
		action{"encrypt", []string{"KEYS/" + publicName, "REQUEST"}, p.Indices(true), encrypt},
		action{"decrypt", []string{"KEYS/" + secretName, "RESPONSE"}, nil, decrypt},
	)
}

// Server runs evaluate, with a function that takes the cleartext arguments.
func Server(p *wire.Program, answer func(keys *wire.Keys, request io.Reader, response io.Writer, arguments []fhe.Numbers) error) {
	evaluate := func(paths []string, given *values) {
		writeMessage(paths[2], append(given.files, paths[:2]...), func(response io.Writer) {
			request := open(paths[1])
			check(answer(p.ReadKeys(open(paths[0])), request, response, given.numbers))
		})
	}
	dispatch("server", p, action{"evaluate", []string{"KEYS/" + publicName, "REQUEST", "RESPONSE"}, p.Indices(false), evaluate})
}

func dispatch(side string, p *wire.Program, actions ...action) {
	words, usage := os.Args[1:], "usage:"
	for _, a := range actions {
		line := slices.Concat([]string{side, a.name}, a.paths)
		for _, index := range a.arguments {
			line = append(line, p.Arguments[index].Name)
		}
		usage += "\n  " + strings.Join(line, " ")
	}
	usage += "\nGive each argument as JSON, nested or flat, or as @FILE."
	if slices.Contains(words, "--help") || slices.Contains(words, "-h") {
		fmt.Println(usage)
		return
	}
	removeDraftsOnSignal()
	err := fhe.Attempt(func() {
		chosen := slices.IndexFunc(actions, func(a action) bool {
			return len(words) > 0 && a.name == words[0]
		})
		if chosen < 0 {
			fail("the first word must name a command\n%s", usage)
		}
		a, words := actions[chosen], words[1:]
		if wanted := len(a.paths) + len(a.arguments); len(words) != wanted {
			fail("%s takes %d arguments, not %d\n%s", a.name, wanted, len(words), usage)
		}
		given := &values{}
		for i, index := range a.arguments {
			given.add(&p.Arguments[index], words[len(a.paths)+i])
		}
		a.run(words, given)
	})
	if err != nil {
		removeDrafts()
		fmt.Fprintf(os.Stderr, "%s: %v\n", side, err)
		os.Exit(1)
	}
}

// shown gives an f32 the fewest digits that read back as it.
func shown(kinds []fhe.Result, results []fhe.Numbers) []byte {
	var lists [][]byte
	for i, numbers := range results {
		if kinds[i].Float && kinds[i].Bits == 32 {
			numbers = fhe.Convert[float32](numbers.([]float64))
		}
		lists = append(lists, must(json.Marshal(numbers)))
	}
	return bytes.ReplaceAll(bytes.Join(lists, []byte(",")), []byte(","), []byte(", "))
}

func fail(format string, values ...any) {
	panic(fmt.Errorf(format, values...))
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](made T, err error) T {
	check(err)
	return made
}
