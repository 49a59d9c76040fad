#pragma once

// Attention on the GPU: one launch, which never stores the scores. It has the convolutions'
// tactics, of the families kPlain, kMma and kWgmma, and their tuner.

#include "backends/cuda/conv/launchers/family.hpp"

namespace besra::cuda {

/// Rows in device memory.
struct AttentionOperand {
  DType dtype = DType::kF16;  ///< kF16 or kF32.
  int64_t row_stride = 0;
  int64_t alignment = 8;  ///< In elements, of the first one's address: a power of two up to 8.
  bool operator==(const AttentionOperand&) const = default;
};

/// A bias is always FP32.
struct AttentionBias {
  Shape shape;  ///< Empty if there is none.
  int64_t row_stride = 0;
  int64_t image_stride = 0;
  bool is_packed = false;  ///< It is a constant, and lies in the tables.
  bool operator==(const AttentionBias&) const = default;
};

struct AttentionProblem {
  op::Attention attention;
  int64_t images = 1;  ///< Each has an alarm.
  int64_t batch = 1;   ///< In one image.
  int queries = 0;     ///< In one window, like the keys.
  int keys = 0;
  int depth = 0;  ///< Of one head, like the columns.
  int columns = 0;
  AttentionOperand query;
  AttentionOperand key;
  AttentionOperand value;
  AttentionOperand output;
  AttentionBias bias;

  int64_t all_windows() const { return images * batch * attention.windows; }
  int64_t all_heads() const { return all_windows() * attention.heads; }
  int padded_depth() const { return static_cast<int>(round_up(depth, 16)); }
  int padded_columns() const { return static_cast<int>(round_up(columns, 16)); }
  bool has_halves() const;
  /// In elements: what every head's share of the queries, the keys and the values is aligned to.
  int64_t input_alignment() const;
  int64_t output_alignment() const;
  bool operator==(const AttentionProblem&) const = default;
};

/// Names everything in the problem but the order itself, so it serves as a key.
std::string to_string(const AttentionProblem& problem);

/// Whether a constant bias of this shape is worth packing.
bool packs_bias(const Shape& shape);

/// The order, if there is one. For a packed bias, then the place of each of its matrices, and the
/// distinct ones among them, in the order in which warps read them. It is never empty.
std::vector<std::byte> pack_attention_tables(const AttentionProblem& problem, const Tensor& bias);

struct AttentionAddresses {
  Address queries = 0;
  Address keys = 0;
  Address values = 0;
  Address output = 0;
  Address bias = 0;  ///< Unless it is packed.
  Address tables = 0;
  Address alarms = 0;
};

/// Of every family but the plain one.
std::vector<conv::Candidate> attention_candidates(const AttentionProblem& problem,
                                                  const DeviceInfo& device);
/// The launch without its arguments.
Launch attention_kernel(const AttentionProblem& problem, const ConvTactic& tactic);
Launch attention_launch(const AttentionProblem& problem, const ConvTactic& tactic,
                        const AttentionAddresses& addresses);
/// Raises the first alarm unless a sample of the output is what the plain kernel would give.
Launch verify_attention(const AttentionProblem& problem, const AttentionAddresses& addresses);

}  // namespace besra::cuda
