package fhe

import (
	"slices"
)

const (
	// mostTerms bounds the ciphertexts that one sum keeps alive.
	mostTerms = 32
	// These are parts of the time of one division by P: for the one polynomial that a rotation needs divided, and for
	// a plaintext product in the primes of P.
	halfDivision, widerProduct = 0.5, 0.03
)

// task is a step of an evaluation.
type task struct {
	name     string
	position int
	inputs   []*task
	users    []*task
	work     func(m *machine, inputs []ciphertext) ciphertext
}

// schedule is a plan as tasks, each after its inputs, with the plaintexts that they read.
type schedule struct {
	tasks      []*task
	plaintexts []*encoding
	results    [][]Cipher
	outputs    []*task
}

// scheduler merges sums, and decides which ciphertexts stay extended.
//
// A key switch gives P times its result, over the primes of both Q and P. Sums, plaintext products and the first
// polynomial of a rotation can work on that. So one division by P serves many switches, and merges with a rescale.
type scheduler struct {
	out       *schedule
	users     map[*node][]*node
	leaves    map[*node]bool
	switched  map[*node]bool
	extended  map[*node]bool
	made      map[*node]*task
	decompose map[Cipher]*task
}

func (n *node) reads() []*node {
	found := slices.Clone(n.operands)
	for _, t := range n.terms {
		for _, operand := range []*node{t.first, t.second} {
			if operand != nil {
				found = append(found, operand)
			}
		}
	}
	return found
}

func newSchedule(nodes []*node, results [][]Cipher) *schedule {
	s := scheduler{leaves: map[*node]bool{}, switched: map[*node]bool{}, extended: map[*node]bool{}}
	s.out, s.made, s.decompose = &schedule{results: results}, map[*node]*task{}, map[Cipher]*task{}
	for _, result := range slices.Concat(results...) {
		s.leaves[result.of] = true
	}
	for _, n := range s.needed(nodes) {
		s.merge(n)
	}
	nodes = s.needed(nodes)
	for _, n := range nodes {
		s.switched[n] = n.kind == rotating || n.kind == relinearizing || s.switchedTerms(n) > 0
	}
	for _, n := range nodes {
		s.lower(n)
	}
	for _, result := range slices.Concat(results...) {
		s.out.outputs = append(s.out.outputs, s.made[result.of])
	}
	return s.out
}

// needed gives the nodes on which the results depend, and notes their users.
func (s *scheduler) needed(nodes []*node) (found []*node) {
	s.users = map[*node][]*node{}
	for _, n := range slices.Backward(nodes) {
		if s.leaves[n] || s.users[n] != nil {
			found = append(found, n)
			for _, operand := range n.reads() {
				s.users[operand] = append(s.users[operand], n)
			}
		}
	}
	slices.Reverse(found)
	return found
}

// merge takes into a sum the terms of each sum that nothing else reads.
func (s *scheduler) merge(n *node) {
	var terms []term
	for i, t := range n.terms {
		inner := t.first
		single := t.factor != 0 && inner.kind == summing && len(s.users[inner]) == 1 && !s.leaves[inner]
		if !single || len(terms)+len(inner.terms)+len(n.terms)-i-1 > mostTerms || !canScale(inner.terms, t.factor) {
			terms = append(terms, t)
			continue
		}
		for _, each := range inner.terms {
			each.factor *= t.factor
			terms = append(terms, each)
		}
	}
	n.terms = terms
}

func canScale(terms []term, factor int64) bool {
	return factor == 1 || (factor == -1 && !slices.ContainsFunc(terms, func(t term) bool {
		return t.factor == 0
	}))
}

func (s *scheduler) switchedTerms(n *node) (count int) {
	for _, t := range n.terms {
		if n.degree == 1 && s.switched[t.first] {
			count++
		}
	}
	return count
}

func (s *scheduler) mustDivide(n *node) bool {
	return s.leaves[n] || slices.ContainsFunc(s.users[n], func(user *node) bool {
		return user.kind == calling || user.degree > 1
	})
}

// staysExtended weighs one division of n against its share of those that its users would then need.
func (s *scheduler) staysExtended(n *node) bool {
	cost, levels := 0.0, map[int]bool{}
	for _, user := range s.users[n] {
		switch {
		case user.kind == summing:
			cost += Choose(s.mustDivide(user), 1, halfDivision)/float64(max(s.switchedTerms(user), 1)) + widerProduct
		case user.kind == rescaling || !levels[user.level]:
			cost += halfDivision
			levels[user.level] = user.kind == rotating
		}
	}
	return !s.mustDivide(n) && (cost <= 1 || len(s.users[n]) == 1)
}

func (s *scheduler) add(name string, work func(*machine, []ciphertext) ciphertext, inputs ...*task) *task {
	made := &task{name: name, position: len(s.out.tasks), inputs: inputs, work: work}
	for _, input := range inputs {
		input.users = append(input.users, made)
	}
	s.out.tasks = append(s.out.tasks, made)
	return made
}

func (s *scheduler) lower(n *node) {
	var inputs []*task
	extended := n.kind == rotating || n.kind == relinearizing
	for _, operand := range n.reads() {
		inputs = append(inputs, s.made[operand])
		extended = extended || (n.kind == summing && s.extended[operand])
	}
	made := s.computed(n, extended, inputs)
	if s.extended[n] = extended && s.staysExtended(n); extended && !s.extended[n] {
		made = s.add("divide", func(m *machine, x []ciphertext) ciphertext {
			return m.divided(x[0], n.level, n.level)
		}, made)
	}
	s.made[n] = made
}

func (s *scheduler) computed(n *node, extended bool, inputs []*task) *task {
	switch n.kind {
	case taking:
		return s.add("", func(m *machine, _ []ciphertext) ciphertext {
			return m.arguments[n.number]
		})
	case summing:
		for _, t := range n.terms {
			if t.plain != nil {
				t.plain.level, t.plain.extended, t.plain.position = n.level, s.extended[t.first], len(s.out.plaintexts)
				s.out.plaintexts = append(s.out.plaintexts, t.plain)
			}
		}
		return s.add("sum", func(m *machine, x []ciphertext) ciphertext {
			return m.sum(n, extended, x)
		}, inputs...)
	case rescaling:
		return s.add("modreduce", func(m *machine, x []ciphertext) ciphertext {
			return m.divided(x[0], n.level+1, n.level)
		}, inputs...)
	case calling:
		return s.add(n.name, func(m *machine, x []ciphertext) ciphertext {
			return m.called(n, x)
		}, inputs...)
	}
	source := Cipher{n.operands[0], n.level}
	if s.decompose[source] == nil {
		s.decompose[source] = s.add("decompose", func(m *machine, x []ciphertext) ciphertext {
			return m.digits(x[0][len(x[0])-1], n.level)
		}, inputs...)
	}
	return s.add(Choose(n.kind == rotating, "rotate", "relinearize"), func(m *machine, x []ciphertext) ciphertext {
		return m.switchKey(n, x[0], x[1])
	}, inputs[0], s.decompose[source])
}
