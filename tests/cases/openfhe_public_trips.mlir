// A cleartext argument gives the trips of a loop.
// Scheme: ckks. Options:
// Arguments: [[0.5], [3]]
// Right result: [[2.0]]
func.func @f(%a: f32 {secret.secret}, %n: index) -> f32 {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %r = scf.for %i = %zero to %n step %one iter_args(%x = %a) -> f32 {
    %s = arith.addf %x, %a : f32
    scf.yield %s : f32
  }
  return %r : f32
}
