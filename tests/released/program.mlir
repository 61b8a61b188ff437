// Two counted loops, a call and a branch: enough to give most relations a row.
!t = tensor<8xi16>
module attributes {scheme.bgv} {
  func.func private @product(%x: !t, %y: !t) -> !t {
    %p = arith.muli %x, %y : !t
    %linear = mgmt.relinearize %p : !t
    return %linear : !t
  }
  func.func @main(%a: !t {secret.secret}, %b: !t {secret.secret}, %flag: i1) -> !t {
    %zero = arith.constant 0 : index
    %two = arith.constant 2 : index
    %five = arith.constant 5 : index
    %sum = scf.for %i = %zero to %five step %two iter_args(%acc = %a) -> !t {
      %turned = tensor_ext.rotate %a, %i : !t, index
      %term = func.call @product(%turned, %b) : (!t, !t) -> !t
      %next = arith.addi %acc, %term : !t
      scf.yield %next : !t
    }
    %total = affine.for %j = 0 to 4 iter_args(%rest = %sum) -> !t {
      %chosen = scf.if %flag -> !t {
        %less = arith.subi %rest, %b : !t
        scf.yield %less : !t
      } else {
        scf.yield %rest : !t
      }
      affine.yield %chosen : !t
    }
    %low = mgmt.modreduce %total : !t
    return %low : !t
  }
}
