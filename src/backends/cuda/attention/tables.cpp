// The constants of one attention, as kernels/operands.cuh reads them.
#include <bit>
#include <unordered_map>

#include "backends/cuda/attention/attention.hpp"

namespace besra::cuda {
namespace {

/// Appends blocks of 16 rows and 8 columns, each in the order of the lanes that hold it.
void append_fragments(std::vector<int>& words, std::span<const float> matrix, int64_t columns) {
  const int64_t rows = std::ssize(matrix) / columns;
  for (int64_t top = 0; top < rows; top += 16) {
    for (int64_t left = 0; left < columns; left += 8) {
      for (int i = 0; i < 128; ++i) {
        const int64_t row = top + i / 16 + i / 2 % 2 * 8;
        const int64_t column = left + i / 4 % 4 * 2 + i % 2;
        const bool is_inside = row < rows && column < columns;
        words.push_back(is_inside ? std::bit_cast<int>(matrix[row * columns + column]) : 0);
      }
    }
  }
}

}  // namespace

bool packs_bias(const Shape& shape) {
  // Padded to whole blocks, its places must still fit an int.
  return shape[3] >= 8 && shape[4] >= 8 && element_count(shape) < (1 << 28);
}

std::vector<std::byte> pack_attention_tables(const AttentionProblem& problem, const Tensor& bias) {
  std::vector<int> words = problem.attention.order;
  const std::size_t places = words.size();
  const int64_t matrices = problem.bias.is_packed ? extent_between(bias.shape(), 0, 3) : 0;
  words.resize(round_up(std::ssize(words) + matrices + 1, 4));

  // The windows of a shifted map have only four masks among them, which then stay in the cache.
  std::unordered_map<std::string_view, int> distinct;
  const int64_t size = int64_t{problem.queries} * problem.keys;
  for (int64_t i = 0; i < matrices; ++i) {
    const std::span<const float> matrix = bias.values<const float>().subspan(i * size, size);
    const auto [found, is_new] = distinct.emplace(
        std::string_view(reinterpret_cast<const char*>(matrix.data()), matrix.size_bytes()),
        static_cast<int>(words.size()));
    if (is_new) append_fragments(words, matrix, problem.keys);
    words[places + i] = found->second;
  }
  const std::span<const std::byte> bytes = std::as_bytes(std::span(words));
  return {bytes.begin(), bytes.end()};
}

}  // namespace besra::cuda
