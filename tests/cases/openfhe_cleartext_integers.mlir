// Cleartext ops whose C++ HEIR gets wrong: widenings of a tensor and of a bit, and bitwise and and or.
// Scheme: bfv. Options:
// Arguments: [[2, 3], [-1, 5], [6], [3], [1]]
// Right result: [[-507, -14]]
func.func @f(%a: tensor<2xi32> {secret.secret}, %k: tensor<2xi8>, %m: i32, %n: i32, %b: i1) -> tensor<2xi32> {
  %unsigned = arith.extui %k : tensor<2xi8> to tensor<2xi32>
  %signed = arith.extsi %k : tensor<2xi8> to tensor<2xi32>
  %and = arith.andi %m, %n : i32
  %or = arith.ori %m, %n : i32
  %minus = arith.extsi %b : i1 to i32
  %sum = arith.addi %or, %minus : i32
  %v = tensor.from_elements %and, %sum : tensor<2xi32>
  %x = arith.muli %a, %unsigned : tensor<2xi32>
  %y = arith.addi %x, %signed : tensor<2xi32>
  %r = arith.subi %v, %y : tensor<2xi32>
  return %r : tensor<2xi32>
}
