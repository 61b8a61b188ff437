package main

import (
	"encoding/json"
	"fmt"
	"os"

	"heirlog/fhe"
)

func texts[T any](elements ...T) []string {
	made := []string{}
	for _, element := range elements {
		made = append(made, fmt.Sprint(element))
	}
	return made
}

// flat gives the elements of each result as text, since JSON has no infinity.
func flat(results ...any) (made [][]string) {
	for _, result := range results {
		switch held := result.(type) {
		case *fhe.Tensor[int64]:
			made = append(made, texts(held.Elements()...))
		case *fhe.Tensor[float64]:
			made = append(made, texts(held.Elements()...))
		default:
			made = append(made, texts(held))
		}
	}
	return made
}

func main() {
	for _, function := range functions {
		var answer any
		if err := fhe.Attempt(func() { answer = function() }); err != nil {
			answer = err.Error()
		}
		if err := json.NewEncoder(os.Stdout).Encode(answer); err != nil {
			panic(err)
		}
	}
}
