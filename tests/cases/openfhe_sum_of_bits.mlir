// A sum of bits wraps round, so it is their exclusive or.
// Scheme: bgv. Options:
// Arguments: [[1], [1]]
// Right result: [[0]]
func.func @f(%a: i1 {secret.secret}, %b: i1 {secret.secret}) -> i1 {
  %r = arith.addi %a, %b : i1
  return %r : i1
}
