// A loop reads its arguments on every trip.
// Scheme: ckks. Options:
// Arguments: [[0.5], [0.25]]
// Right result: [[1.25]]
func.func @f(%a: f32 {secret.secret}, %b: f32 {secret.secret}) -> f32 {
  %r = affine.for %i = 0 to 7 iter_args(%x = %a) -> (f32) {
    %t = arith.addf %b, %a : f32
    %u = arith.subf %b, %x : f32
    %p = arith.addf %t, %u : f32
    %s = arith.addf %p, %t : f32
    affine.yield %s : f32
  }
  return %r : f32
}
