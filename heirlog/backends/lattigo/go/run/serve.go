package main

import (
	"encoding/json"
	"reflect"

	"heirlog/clock"
)

// question has the arguments of one more evaluation. Prepare says that its cleartext arguments are new.
type question struct {
	Arguments map[int]json.RawMessage
	Prepare   bool
}

// serve makes keys once, and then answers each question until the input ends. A panic spoils only its own answer.
func (p *program) serve(input *json.Decoder, output *json.Encoder) {
	p.values = map[int]reflect.Value{}
	p.attempt(func() { p.run(p.Setup[:1]) })
	must(output.Encode(p.outcome))
	for input.More() {
		var asked question
		must(input.Decode(&asked))
		p.Arguments, p.outcome = asked.Arguments, outcome{Ops: map[string]clock.Tally{}}
		for number := range p.Arguments {
			delete(p.values, number)
		}
		p.attempt(func() {
			if asked.Prepare {
				p.run(p.Setup[1:])
			}
			p.evaluate()
			p.decrypt()
		})
		must(output.Encode(p.outcome))
	}
}
