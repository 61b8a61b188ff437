// Custom forms that the cases do not use.
#set = affine_set<(d0)[s0] : (d0 - 2 >= 0, s0 - d0 >= 0)>
#m = affine_map<(d0) -> (d0 + 2)>
func.func private @ext(i32, f32 {a.b}) -> i32
func.func @f(%x: f32, %n: index, %t: tensor<8xf32>, %m: memref<4xf32>, %c: i1, %s: !secret.secret<f32>) -> f32 {
  %c0 = arith.constant 0 : index
  %tr = arith.constant true
  %r = affine.for %i = max affine_map<()[s0] -> (s0, 1)>()[%n] to #m(%n) step 2 iter_args(%a = %x) -> f32 {
    %k = affine.apply #m(%i)
    %k2 = affine.min affine_map<(d0)[s0] -> (d0, s0)>(%i)[%n]
    %q = affine.if #set(%i)[%n] -> f32 { affine.yield %a : f32 } else { affine.yield %x : f32 }
    affine.yield %q : f32
  }
  affine.for %i = %n to 10 { %l = affine.load %m[%i + 1] : memref<4xf32>
  affine.store %l, %m[%i] : memref<4xf32> }
  scf.for unsigned %i = %c0 to %n step %n { %l = memref.load %m[%i] : memref<4xf32>
   memref.store %l, %m[%i] : memref<4xf32> }
  %al = memref.alloc() : memref<4xf32>
  %z = arith.select %c, %x, %x : f32
  memref.copy %m, %al : memref<4xf32> to memref<4xf32>
  %bits = secret.cast %s : !secret.secret<f32> to !secret.secret<tensor<32xi1>>
  %up = arith.addf %x, %x upward : f32
  %half = arith.truncf %x toward_zero fastmath<fast> : f32 to f16
  %cc = arith.cmpf ogt, %t, %t fastmath<fast> : tensor<8xf32>
  %z2 = arith.select %cc, %t, %t : tensor<8xi1>, tensor<8xf32>
  %z3 = arith.addi %n, %n overflow<nsw> : index
  %z4 = arith.negf %x fastmath<nnan,ninf> : f32
  %z5 = math_ext.sigmoid %x : f32
  %z6 = math.fpowi %x, %c : f32, i1
  %z7 = arith.divsi %n, %n exact : index
  %z8 = tensor.splat %x : tensor<4xf32>
  %z9 = tensor.concat dim(0) %z8, %z8 : (tensor<4xf32>, tensor<4xf32>) -> tensor<8xf32>
  %za = tensor.cast %z8 : tensor<4xf32> to tensor<?xf32>
  %zb = tensor.dim %za, %c0 : tensor<?xf32>
  %zc = math_ext.sign %x : f32
  %zd = arith.extf %x : f32 to f64
  %g = secret.generic(%s: !secret.secret<f32>, %x: f32) attrs = {foo = 1} { ^bb0(%y: f32, %w: f32): secret.yield %y : f32 } -> !secret.secret<f32>
  %h = secret.generic() { secret.yield %x : f32 } -> !secret.secret<f32>
  %cn = secret.conceal %x {trivial} : f32 -> !secret.secret<f32>
  scf.if %c { }
  %w = scf.while (%a = %x) : (f32) -> f32 { scf.condition(%c) {q} %a : f32 } do { ^bb0(%b: f32): scf.yield {z} %b : f32 } attributes {x.y}
  return %r : f32
}
