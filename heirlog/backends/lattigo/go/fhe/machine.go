package fhe

import (
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/tuneinsight/lattigo/v6/core/rlwe"
	"github.com/tuneinsight/lattigo/v6/ring"
)

// Observe, if set, is given each task to run, with the name of its kind.
var Observe func(name string, work func())

// poly has a limb for each prime of Q and then of P, in the NTT domain. Those that it lacks are nil.
type poly [][]uint64

// ciphertext is extended if it has limbs of P. The digits of a decomposition are held as one too.
type ciphertext []poly

// machine runs one evaluation.
type machine struct {
	*arithmetic
	program    *Program
	keys       *Keys
	arguments  []ciphertext
	plaintexts []*rlwe.Plaintext

	idle    atomic.Int64
	running sync.WaitGroup

	lock    sync.Mutex
	ready   []*task
	values  []ciphertext
	waiting []int
	readers []int
	fault   error
}

// borrow takes a core, if one is idle.
func (m *machine) borrow() bool {
	if m.idle.Add(-1) < 0 {
		m.idle.Add(1)
		return false
	}
	return true
}

// spawn does work on a borrowed core. Its fault ends the evaluation.
func (m *machine) spawn(group *sync.WaitGroup, work func()) {
	group.Add(1)
	go func() {
		defer group.Done()
		defer m.idle.Add(1)
		if err := Attempt(work); err != nil {
			m.lock.Lock()
			defer m.lock.Unlock()
			m.fault = err
		}
	}()
}

// each shares out the parts of one task among the idle cores.
func (m *machine) each(count int, work func(int)) {
	var next atomic.Int64
	var helpers sync.WaitGroup
	defer helpers.Wait()
	drain := func() {
		for part := int(next.Add(1)); part <= count; part = int(next.Add(1)) {
			work(part - 1)
		}
	}
	for extra := 1; extra < count && m.borrow(); extra++ {
		m.spawn(&helpers, drain)
	}
	drain()
}

func (m *machine) run(s *schedule) (outputs []ciphertext) {
	count := len(s.tasks)
	m.values, m.waiting, m.readers = make([]ciphertext, count), make([]int, count), make([]int, count)
	for i, t := range slices.Backward(s.tasks) {
		if m.waiting[i], m.readers[i] = len(t.inputs), len(t.users); t.inputs == nil {
			m.ready = append(m.ready, t)
		}
	}
	for _, t := range s.outputs {
		m.readers[t.position]++
	}
	m.idle.Store(int64(runtime.GOMAXPROCS(0) - 1))
	m.spawn(&m.running, m.work)
	m.running.Wait()
	check(m.fault)
	for _, t := range s.outputs {
		outputs = append(outputs, m.values[t.position])
	}
	return outputs
}

func (m *machine) work() {
	for t, inputs := m.next(nil, nil); t != nil; {
		var made ciphertext
		if Observe == nil || t.name == "" {
			made = t.work(m, inputs)
		} else {
			Observe(t.name, func() {
				made = t.work(m, inputs)
			})
		}
		t, inputs = m.next(t, made)
	}
}

// next notes what a task has made, and gives the earliest that is ready. So few ciphertexts are alive at once.
func (m *machine) next(done *task, made ciphertext) (t *task, inputs []ciphertext) {
	m.lock.Lock()
	defer m.lock.Unlock()
	if done != nil {
		m.values[done.position] = made
		for _, input := range done.inputs {
			m.release(input)
		}
		for _, user := range done.users {
			if m.waiting[user.position]--; m.waiting[user.position] == 0 {
				at, _ := slices.BinarySearchFunc(m.ready, user, func(a, b *task) int {
					return b.position - a.position
				})
				m.ready = slices.Insert(m.ready, at, user)
			}
		}
	}
	if len(m.ready) == 0 || m.fault != nil {
		return nil, nil
	}
	t, m.ready = m.ready[len(m.ready)-1], m.ready[:len(m.ready)-1]
	if len(m.ready) > 0 && m.borrow() {
		m.spawn(&m.running, m.work)
	}
	for _, input := range t.inputs {
		inputs = append(inputs, m.values[input.position])
	}
	return t, inputs
}

// release reuses the limbs of a value that has had its last reader. Those of an argument are the caller's.
func (m *machine) release(t *task) {
	if m.readers[t.position]--; m.readers[t.position] == 0 {
		for _, part := range m.values[t.position] {
			if t.name != "" {
				m.recycle(part...)
			}
		}
		m.values[t.position] = nil
	}
}

func (m *machine) imported(given *rlwe.Ciphertext) (made ciphertext) {
	for _, part := range given.Value {
		made = append(made, make(poly, len(m.primes)))
		copy(made[len(made)-1], part.Coeffs)
	}
	return made
}

// exported is a copy for Lattigo.
func (m *machine) exported(x ciphertext, level int, at scale) *rlwe.Ciphertext {
	made := &rlwe.Ciphertext{}
	made.MetaData = m.program.Scheme().Metadata(at.value)
	for _, part := range x {
		limbs := make([][]uint64, level+1)
		for i := range limbs {
			limbs[i] = slices.Clone(part[i])
		}
		made.Value = append(made.Value, ring.Poly{Coeffs: limbs})
	}
	return made
}

// called runs a routine of Lattigo. The node's number is the level of its operands.
func (m *machine) called(n *node, inputs []ciphertext) ciphertext {
	operands := make([]*rlwe.Ciphertext, len(inputs))
	for i, input := range inputs {
		operands[i] = m.exported(input, n.number, n.operands[i].scaled)
		if n.operands[i] == n.operands[0] {
			operands[i] = operands[0]
		}
	}
	made := n.call(m.keys, operands)
	if made.Level() < n.level || made.Degree() != n.degree {
		fail("a %s gave level %d and degree %d, not %d and %d", n.name, made.Level(), made.Degree(), n.level, n.degree)
	}
	made.Resize(n.degree, n.level)
	return m.imported(made)
}
