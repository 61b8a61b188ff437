package fhe

import (
	"maps"
	"slices"

	"github.com/tuneinsight/lattigo/v6/core/rlwe"
)

// KeyShape says how large one switching key is. Galois is a rotation's element, and 0 for any other key.
type KeyShape struct {
	Parameters     *rlwe.Parameters
	LevelQ, LevelP int
	Galois         uint64
}

// Refresher makes what a program needs to bootstrap.
type Refresher interface {
	shapes() []KeyShape
	generate(secret *rlwe.SecretKey) []*rlwe.EvaluationKey
	bootstrapper(keys []*rlwe.EvaluationKey) Bootstrapper
}

// Bootstrapper is Lattigo's evaluator of bootstraps.
type Bootstrapper interface {
	Bootstrap(*rlwe.Ciphertext) (*rlwe.Ciphertext, error)
}

// KeySet is the switching keys of an evaluator, with the public key.
type KeySet struct {
	*rlwe.MemEvaluationKeySet
	Encryption *rlwe.PublicKey
}

// Keys is all that a server needs of one client.
type Keys struct {
	Evaluator  *rlwe.Evaluator
	Encryption *rlwe.PublicKey
	Refreshing Bootstrapper
}

// Blank is a key of this shape in Lattigo's compressed form, where a seed stands for the random half.
func (s KeyShape) Blank() *rlwe.EvaluationKey {
	return rlwe.NewEvaluationKey(s.Parameters, rlwe.EvaluationKeyParameters{LevelQ: &s.LevelQ, LevelP: &s.LevelP, Compressed: true})
}

// own is the relinearization or rotation key of this shape.
func (s KeyShape) own(secret *rlwe.SecretKey) *rlwe.EvaluationKey {
	if s.Galois == 0 {
		key := &rlwe.RelinearizationKey{EvaluationKey: *s.Blank()}
		rlwe.NewKeyGenerator(s.Parameters).GenRelinearizationKey(secret, key)
		return &key.EvaluationKey
	}
	key := &rlwe.GaloisKey{EvaluationKey: *s.Blank()}
	rlwe.NewKeyGenerator(s.Parameters).GenGaloisKey(s.Galois, secret, key)
	return &key.EvaluationKey
}

func assembled(shapes []KeyShape, keys []*rlwe.EvaluationKey) *rlwe.MemEvaluationKeySet {
	set := rlwe.NewMemEvaluationKeySet(nil)
	for i, shape := range shapes {
		if shape.Galois == 0 {
			set.RelinearizationKey = &rlwe.RelinearizationKey{EvaluationKey: *keys[i]}
		} else {
			root := shape.Parameters.RingQ().NthRoot()
			set.GaloisKeys[shape.Galois] = &rlwe.GaloisKey{GaloisElement: shape.Galois, NthRoot: root, EvaluationKey: *keys[i]}
		}
	}
	return set
}

func (p *Program) ownShapes() (shapes []KeyShape) {
	parameters := p.Scheme().GetRLWEParameters()
	if p.Relinearization >= 0 {
		shapes = append(shapes, KeyShape{parameters, p.Relinearization, parameters.MaxLevelP(), 0})
	}
	for _, shift := range slices.Sorted(maps.Keys(p.Rotations)) {
		shapes = append(shapes, KeyShape{parameters, p.Rotations[shift], parameters.MaxLevelP(), parameters.GaloisElement(shift)})
	}
	return shapes
}

// KeyShapes lists the switching keys: for relinearization, for the rotations by rising shift, and for bootstraps.
func (p *Program) KeyShapes() []KeyShape {
	if p.Refresh == nil {
		return p.ownShapes()
	}
	return append(p.ownShapes(), p.Refresh().shapes()...)
}

// GenerateKeys gives the switching keys compressed, in the order of KeyShapes.
func (p *Program) GenerateKeys() (secret *rlwe.SecretKey, public *rlwe.PublicKey, keys []*rlwe.EvaluationKey) {
	secret, public = rlwe.NewKeyGenerator(p.Scheme()).GenKeyPairNew()
	for _, shape := range p.ownShapes() {
		keys = append(keys, shape.own(secret))
	}
	if p.Refresh != nil {
		keys = append(keys, p.Refresh().generate(secret)...)
	}
	return secret, public, keys
}

// Expand changes compressed keys in place, and gives them ready for use.
func (p *Program) Expand(public *rlwe.PublicKey, keys []*rlwe.EvaluationKey) (*KeySet, Bootstrapper) {
	for i, shape := range p.KeyShapes() {
		check(keys[i].Expand(shape.Parameters, nil))
		keys[i].Seed = nil
	}
	own := p.ownShapes()
	set := &KeySet{assembled(own, keys), public}
	if p.Refresh == nil {
		return set, nil
	}
	return set, p.Refresh().bootstrapper(keys[len(own):])
}

// KeysOf takes them from an evaluator.
func (p *Program) KeysOf(evaluator *rlwe.Evaluator, refreshing Bootstrapper) *Keys {
	p.require(evaluator)
	keys := &Keys{Evaluator: evaluator, Refreshing: refreshing}
	if set, ok := evaluator.EvaluationKeySet.(*KeySet); ok {
		keys.Encryption = set.Encryption
	}
	return keys
}

// switching gives the key of a rotation or relinearization, and for a rotation where each number of a limb comes from.
func (k *Keys) switching(p *Program, n *node) (key *rlwe.EvaluationKey, order []uint64) {
	parameters := p.Scheme().GetRLWEParameters()
	if n.kind == rotating {
		element := parameters.GaloisElement(n.number)
		key, order = &must(k.Evaluator.CheckAndGetGaloisKey(element)).EvaluationKey, k.Evaluator.AutomorphismIndex(element)
	} else {
		key = &must(k.Evaluator.CheckAndGetRelinearizationKey()).EvaluationKey
	}
	if key.LevelQ() < n.level || key.LevelP() != parameters.MaxLevelP() || key.BaseTwoDecomposition != 0 || key.IsCompressed() {
		fail("a key of %s must be expanded, reach level %d and have every prime of P", p.Name, n.level)
	}
	if n.kind == rotating && order == nil {
		fail("the evaluator was made before its rotation keys")
	}
	return key, order
}
