// 1 / (1 + exp(-x)) on a secret, for the approximate pass. See docs/polynomials.md.
func.func @sigmoid(%x: tensor<8xf64> {secret.secret}) -> tensor<8xf64> {
  %one = arith.constant dense<1.0> : tensor<8xf64>
  %negated = arith.negf %x : tensor<8xf64>
  %power = math.exp %negated : tensor<8xf64>
  %sum = arith.addf %one, %power : tensor<8xf64>
  %y = arith.divf %one, %sum : tensor<8xf64>
  return %y : tensor<8xf64>
}
