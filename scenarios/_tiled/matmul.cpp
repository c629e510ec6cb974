// C = A B, row-major. The generator puts the types, the shape and the tile ahead of this text.

#include <algorithm>

namespace {

// Tiles are padded with zeros, so the inner loops have fixed lengths and are vectorised.
template <int Rows, int Columns>
void load(Sum (&tile)[Rows][Columns], const Value *from, long stride, long rows, long columns) {
  for (long i = 0; i < Rows; ++i) {
    const long filled = i < rows ? std::min<long>(Columns, columns) : 0;
    for (long j = 0; j < filled; ++j)
      tile[i][j] = from[i * stride + j];
    std::fill(tile[i] + filled, tile[i] + Columns, Sum(0));
  }
}

} // namespace

extern "C" void matmul(const Value *a, const Value *b, Value *c, int threads) {
#pragma omp parallel for collapse(2) num_threads(threads)
  for (long row = 0; row < M; row += TileM) {
    for (long column = 0; column < N; column += TileN) {
      alignas(64) Sum left[TileM][TileK], right[TileK][TileN], sums[TileM][TileN] = {};
      for (long depth = 0; depth < K; depth += TileK) {
        load(left, a + row * K + depth, K, M - row, K - depth);
        load(right, b + depth * N + column, N, K - depth, N - column);
        for (int i = 0; i < TileM; ++i)
          for (int k = 0; k < TileK; ++k)
            for (int j = 0; j < TileN; ++j)
              sums[i][j] += left[i][k] * right[k][j];
      }
      for (long i = 0; i < std::min<long>(TileM, M - row); ++i)
        for (long j = 0; j < std::min<long>(TileN, N - column); ++j)
          c[(row + i) * N + column + j] = Value(sums[i][j]);
    }
  }
}
