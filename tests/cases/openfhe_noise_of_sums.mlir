// Sums alone multiply the noise by a million, which OpenFHE's count of additions does not allow for.
// Scheme: bgv. Options:
// Arguments: [[1], [-1]]
// Right result: [[514229]]
func.func @f(%a: i32 {secret.secret}, %b: i32 {secret.secret}) -> i32 {
  %r:2 = affine.for %i = 0 to 30 iter_args(%x = %a, %y = %b) -> (i32, i32) {
    %s = arith.addi %x, %y : i32
    affine.yield %s, %x : i32, i32
  }
  return %r#0 : i32
}
