// A source program, as HEIR takes it: ab + bc + ca, on three secret vectors.
!t = tensor<64xf32>
func.func @pairs(%a: !t {secret.secret}, %b: !t {secret.secret}, %c: !t {secret.secret}) -> !t {
  %ab = arith.mulf %a, %b : !t
  %bc = arith.mulf %b, %c : !t
  %ca = arith.mulf %c, %a : !t
  %pairs = arith.addf %ab, %bc : !t
  %sum = arith.addf %pairs, %ca : !t
  return %sum : !t
}
