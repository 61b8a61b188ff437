// A sum of 64 products of ciphertexts, each relinearized and rescaled at once.
!t = tensor<64xf32>
module attributes {scheme.ckks} {
  func.func @dot(%a: !t {secret.secret}, %b: !t {secret.secret}) -> !t {
    %first = arith.mulf %a, %b : !t
    %first_lin = mgmt.relinearize %first : !t
    %first_low = mgmt.modreduce %first_lin : !t
    %sum = affine.for %i = 1 to 64 iter_args(%acc = %first_low) -> (!t) {
      %shifted = tensor_ext.rotate %a, %i : !t, index
      %term = arith.mulf %shifted, %b : !t
      %term_lin = mgmt.relinearize %term : !t
      %term_low = mgmt.modreduce %term_lin : !t
      %next = arith.addf %acc, %term_low : !t
      affine.yield %next : !t
    }
    return %sum : !t
  }
}
