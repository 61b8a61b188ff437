// A cleartext branch gives a tensor, from its second side.
// Scheme: ckks. Options:
// Arguments: [[0.5, 1.0], [0.25, -0.5], [0]]
// Right result: [[0.03125, 0.25]]
func.func @f(%a: tensor<2xf32> {secret.secret}, %k: tensor<2xf32>, %c: i1) -> tensor<2xf32> {
  %w = scf.if %c -> tensor<2xf32> {
    %s = arith.addf %k, %k : tensor<2xf32>
    scf.yield %s : tensor<2xf32>
  } else {
    %p = arith.mulf %k, %k : tensor<2xf32>
    scf.yield %p : tensor<2xf32>
  }
  %r = arith.mulf %a, %w : tensor<2xf32>
  return %r : tensor<2xf32>
}
