#include <ATen/core/Tensor.h>
#include <ATen/ops/empty_like.h>
#include <torch/library.h>

#include <algorithm>

at::Tensor bias_relu(const at::Tensor &input, const at::Tensor &bias) {
  TORCH_CHECK(input.dim() == 2 && bias.dim() == 1 && input.size(1) == bias.size(0),
              "expected a matrix, and a bias for each of its columns");
  const at::Tensor x = input.contiguous(), b = bias.contiguous();
  at::Tensor result = at::empty_like(x);
  const float *from = x.const_data_ptr<float>(), *add = b.const_data_ptr<float>();
  float *to = result.mutable_data_ptr<float>();
  const int64_t rows = x.size(0), columns = x.size(1);
  for (int64_t row = 0; row < rows; ++row, from += columns, to += columns) {
    for (int64_t column = 0; column < columns; ++column) {
      to[column] = std::max(from[column] + add[column], 0.0f);
    }
  }
  return result;
}

TORCH_LIBRARY(fused_ops, library) { library.def("bias_relu(Tensor x, Tensor bias) -> Tensor"); }

TORCH_LIBRARY_IMPL(fused_ops, CPU, library) { library.impl("bias_relu", &bias_relu); }
