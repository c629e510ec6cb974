// `op_runner host|gpu SIZE` times a matrix product in libtorch, with no Python in the way.
#include <ATen/core/Tensor.h>
#include <ATen/ops/mm.h>
#include <ATen/ops/ones.h>

#include <chrono>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <string>

int main(int count, char **words) {
  const std::string where = count == 3 ? words[1] : "";
  const int64_t size = count == 3 ? std::atoll(words[2]) : 0;
  if ((where != "host" && where != "gpu") || size < 1) {
    std::cerr << "usage: op_runner host|gpu SIZE\n";
    return 2;
  }
  const at::Tensor ones = at::ones({size, size}, at::device(where == "gpu" ? at::kCUDA : at::kCPU));
  // Reading a value waits for the device.
  const auto multiply = [&](int times) {
    at::Tensor product;
    for (int done = 0; done < times; ++done) {
      product = at::mm(ones, ones);
    }
    return product[0][0].item<float>();
  };
  if (multiply(5) != static_cast<float>(size)) {
    std::cerr << "the product is wrong\n";
    return 1;
  }
  constexpr int calls = 50;
  const auto started = std::chrono::steady_clock::now();
  multiply(calls);
  const std::chrono::duration<double> took = std::chrono::steady_clock::now() - started;
  const char *report = std::getenv("BENCHENV_METRICS");
  std::ofstream(report ? report : "/dev/stdout")
      << "{\"seconds\": " << took.count() / calls << ", \"flops\": " << 2 * size * size * size
      << "}\n";
}
