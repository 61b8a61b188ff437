// OpenFHE throws when it encodes an integer past the plaintext modulus, though the result fits.
// Scheme: bgv. Options: plaintext-modulus=65537
// Arguments: [[1, 0]]
// Right result: [[1, 0]]
func.func @f(%a: tensor<2xi32> {secret.secret}) -> tensor<2xi32> {
  %up = arith.constant dense<[100000, 100000]> : tensor<2xi32>
  %one = arith.constant 1 : index
  %x = arith.addi %a, %up : tensor<2xi32>
  %y = tensor_ext.rotate %x, %one : tensor<2xi32>, index
  %z = arith.subi %y, %up : tensor<2xi32>
  %r = tensor_ext.rotate %z, %one : tensor<2xi32>, index
  return %r : tensor<2xi32>
}
