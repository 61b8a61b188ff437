// The custom forms that HEIR prints below the secret level, and those around it that heirlog only reads and prints.
!q0 = !mod_arith.int<1095233372161 : i64>
!q1 = !mod_arith.int<1032955396097 : i64>
#high = #polynomial.ring<coefficientType = !rns.rns<!q0, !q1>, polynomialModulus = <1 + x**1024>>
#low = #polynomial.ring<coefficientType = !rns.rns<!q0>, polynomialModulus = <1 + x**1024>>
#plain = #polynomial.ring<coefficientType = f64, polynomialModulus = <1 + x**1024>>
#code = #lwe.inverse_canonical_encoding<scaling_factor = 0>
#space = #lwe.plaintext_space<ring = #plain, encoding = #code>
#top = #lwe.modulus_chain<elements = <1095233372161 : i64, 1032955396097 : i64>, current = 1>
#bottom = #lwe.modulus_chain<elements = <1095233372161 : i64, 1032955396097 : i64>, current = 0>
!pt = !lwe.lwe_plaintext<plaintext_space = #space>
!ct = !lwe.lwe_ciphertext<plaintext_space = #space, ciphertext_space = <ring = #high, encryption_type = lsb>, key = #lwe.key<>, modulus_chain = #top>
!ct3 = !lwe.lwe_ciphertext<plaintext_space = #space, ciphertext_space = <ring = #high, encryption_type = lsb, size = 3>, key = #lwe.key<>, modulus_chain = #top>
!last = !lwe.lwe_ciphertext<plaintext_space = #space, ciphertext_space = <ring = #low, encryption_type = lsb>, key = #lwe.key<>, modulus_chain = #bottom>
!key = !lwe.lwe_secret_key<key = #lwe.key<>, ring = #high>
#row = #tensor_ext.layout<"{ [i0] -> [ct, slot] : ct = 0 and slot = i0 and 0 <= i0 <= 7 }">
#swap = #tensor_ext.layout<"{ [i0, i1] -> [ct, slot] : ct = 0 and i0 = 0 and slot = 7 - i1 and 0 <= i1 <= 7 }">

func.func @ckks(%x: !ct, %p: !pt, %i: index, %keys: tensor<2x!ct>) {
  %0 = ckks.mul %x, %x : (!ct, !ct) -> !ct3
  %1 = ckks.relinearize %0 <from_basis = [0, 1, 2], to_basis = [0, 1]> : (!ct3) -> !ct
  %2 = ckks.relinearize %0, %keys <from_basis = [0, 1, 2], to_basis = [0, 1]> : (!ct3, tensor<2x!ct>) -> !ct
  %3 = ckks.rescale %1 <to_ring = #low> : !ct -> !last
  %4 = ckks.level_reduce %1 : !ct -> !last
  %5 = ckks.bootstrap %3 <targetLevel = 1> {note} : !last -> !ct
  %6 = ckks.rotate %x, %i : index {note} : !ct
  %7 = ckks.rotate %x <static_shift = -4 : index> : !ct
  %8 = ckks.negate %x : !ct
  %9 = ckks.sub_plain %x, %p : (!ct, !pt) -> !ct
  return
}

func.func @bgv(%x: !ct, %p: !pt, %i: i32) {
  %0 = bgv.mul %x, %x : (!ct, !ct) -> !ct3
  %1 = bgv.relinearize %0 <from_basis = [0, 1, 2], to_basis = [0, 1]> : !ct3 -> !ct
  %2 = bgv.modulus_switch %1 <to_ring = #low> : !ct -> !last
  %3 = bgv.rotate_cols %x, %i : i32 : !ct
  %4 = bgv.rotate_rows %x <static_shift = 1 : i64> : !ct
  %5 = bgv.add_plain %p, %x : (!pt, !ct) -> !ct
  return
}

func.func @lwe(%t: tensor<8xf32>, %key: !key, %n: i3) {
  %0 = lwe.rlwe_encode %t <encoding = #code, ring = #plain, level = 1, scale = 0> : tensor<8xf32> -> !pt
  %1 = lwe.rlwe_encrypt %0, %key : (!pt, !key) -> !ct
  %2 = lwe.trivial_encrypt %0 : !pt -> !ct
  %3 = lwe.add %1, %2 : !ct
  %4 = lwe.rnegate %3 : !ct
  %5 = lwe.mul_scalar %4, %n : (!ct, i3) -> !ct
  %6 = cggi.xor %4, %5 : !ct
  %7 = cggi.not %6 : !ct
  %8 = lwe.rlwe_decrypt %7, %key : (!ct, !key) -> !pt
  %9 = lwe.rlwe_decode %8 <encoding = #code, ring = #plain> : !pt -> tensor<8xf32>
  return
}

func.func @kernels(%x: !ct, %p: !pt, %i: index, %t: tensor<8xf32>, %rows: tensor<1x8xf32>) {
  %0 = preprocessing.empty : <!pt>
  preprocessing.store %p, %0[%i] site 3<!pt> : !pt, <!pt>
  %1 = preprocessing.load %0[] site 0<!pt> : <!pt>, !pt
  %2 = kernel.prepare_linear_transform %rows <diagonal_indices = [0]> : tensor<1x8xf32> -> <level = 1, slots = 512, log_bsgs_ratio = 0>
  %3 = kernel.apply_linear_transform %x, %2 <diagonal_indices = [0], diagonal_width = 8> : !ct, <level = 1, slots = 512, log_bsgs_ratio = 0> -> !last
  %4 = kernel.linear_transform %t, %rows <diagonal_indices = [0], bsgs_ratio = 2.0> : tensor<8xf32>, tensor<1x8xf32> -> tensor<8xf32>
  %5 = tensor_ext.assign_layout %t <layout = #row, domainSchedule = [0]> : tensor<8xf32>
  %6 = tensor_ext.convert_layout %5 <from_layout = #row, to_layout = #row, atomic = true> : tensor<8xf32>
  %7 = tensor_ext.remap %rows <permutation = #swap> : tensor<1x8xf32>
  %8 = tensor_ext.unpack %7 <layout = #row> : (tensor<1x8xf32>) -> tensor<8xf32>
  %9 = tensor_ext.rotate_and_reduce %t <period = 1, steps = 8, reduceOp = "arith.addf"> : (tensor<8xf32>) -> tensor<8xf32>
  return
}

func.func @bits(%b: i1, %n: i8, %z: i32, %i: index, %m: tensor<1x2x2xi8>, %sums: tensor<1x2x2xi32>) {
  %0 = comb.nand bin %b, %b, %b : i1
  %1 = comb.inv %0 : i1
  %2 = comb.truth_table %0, %1 -> 6 : ui4 {note}
  %3 = comb.lut %n, %n <coefficients = [1, 2], lookupTable = [0, 1]> : (i8, i8) -> i8
  %sum, %carry = arith.addui_extended %n, %n : i8, i1
  %4:2 = arith.mulsi_extended %n, %sum : i8
  %5 = bufferization.alloc_tensor(%i) : tensor<?xi8>
  %6 = linalg.quantized_batch_matmul ins(%m, %m, %n, %z : tensor<1x2x2xi8>, tensor<1x2x2xi8>, i8, i32) outs(%sums : tensor<1x2x2xi32>) -> tensor<1x2x2xi32>
  secret.separator
  secret.separator {note} %b, %n : i1, i8
  return
}
