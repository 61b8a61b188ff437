// A network of two dense layers with tanh between them, in the ops that torch-mlir writes.
#each = affine_map<(i, j) -> (i, j)>
#column = affine_map<(i, j) -> (j)>
func.func @network(%x: tensor<1x4xf32> {secret.secret}) -> tensor<1x2xf32> {
  %zero = arith.constant 0.0 : f32
  %w1 = arith.constant dense<[[0.5, -0.25, 0.0, 0.25], [0.25, 0.5, -0.5, 0.0], [-0.5, 0.0, 0.25, 0.5]]> : tensor<3x4xf32>
  %b1 = arith.constant dense<[0.1, -0.2, 0.3]> : tensor<3xf32>
  %w2 = arith.constant dense<[[1.0, -0.5], [0.5, 1.0], [-1.0, 0.25]]> : tensor<3x2xf32>
  %e0 = tensor.empty() : tensor<4x3xf32>
  %t1 = linalg.transpose ins(%w1 : tensor<3x4xf32>) outs(%e0 : tensor<4x3xf32>) permutation = [1, 0]
  %e1 = tensor.empty() : tensor<1x3xf32>
  %z1 = linalg.fill ins(%zero : f32) outs(%e1 : tensor<1x3xf32>) -> tensor<1x3xf32>
  %m1 = linalg.matmul ins(%x, %t1 : tensor<1x4xf32>, tensor<4x3xf32>) outs(%z1 : tensor<1x3xf32>) -> tensor<1x3xf32>
  %hidden = linalg.generic {indexing_maps = [#each, #column, #each], iterator_types = ["parallel", "parallel"]}
      ins(%m1, %b1 : tensor<1x3xf32>, tensor<3xf32>) outs(%e1 : tensor<1x3xf32>) {
  ^bb0(%product: f32, %bias: f32, %out: f32):
    %sum = arith.addf %product, %bias : f32
    %active = math.tanh %sum : f32
    linalg.yield %active : f32
  } -> tensor<1x3xf32>
  %e2 = tensor.empty() : tensor<1x2xf32>
  %z2 = linalg.fill ins(%zero : f32) outs(%e2 : tensor<1x2xf32>) -> tensor<1x2xf32>
  %y = linalg.matmul ins(%hidden, %w2 : tensor<1x3xf32>, tensor<3x2xf32>) outs(%z2 : tensor<1x2xf32>) -> tensor<1x2xf32>
  return %y : tensor<1x2xf32>
}
