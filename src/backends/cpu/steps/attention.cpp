// Tiled attention with an online softmax, as in FlashAttention. A thread packs one head's keys and
// values, and takes blocks of queries through them a tile of keys at a time.
#include "backends/cpu/kernels/attention.hpp"

#include <numbers>

#include "backends/cpu/conv/conv.hpp"

namespace besra::cpu {
namespace {

/// The FP32 or the BF16 product kernel. A depth counts words of 32 bits.
class WordProduct {
 public:
  explicit WordProduct(const Machine& machine) : gemm_(machine.gemm), bf16_(machine.bf16) {}

  bool is_bf16() const { return static_cast<bool>(bf16_); }
  const DotKernel& bf16() const { return bf16_; }
  int64_t lanes() const { return bf16_ ? bf16_.lanes : gemm_.lanes; }
  int64_t panel_width() const {
    return lanes() * (bf16_ ? bf16_.panel_vectors : gemm_.panel_vectors);
  }
  int64_t tile_rows() const { return bf16_ ? bf16_.tile_rows : kStripRows; }
  int64_t words(int64_t numbers) const {
    return bf16_ ? round_up(numbers, kPairGroup) / 2 : numbers;
  }

  /// The BF16 kernels start from zero whatever `p.start` is, and round the rows up to whole tiles.
  void multiply(const Product& p, int64_t rows, int64_t width) const {
    if (!bf16_) return gemm_.multiply[width / gemm_.lanes](p, static_cast<int>(rows));
    static constexpr int64_t kNoOffset = 0;
    bf16_.multiply[width / bf16_.lanes]({.a = reinterpret_cast<const std::byte*>(p.a),
                                         .row_bytes = p.a_stride * kWordBytes,
                                         .rows = rows,
                                         .segment_offsets = &kNoOffset,
                                         .segments = 1,
                                         .words = p.depth,
                                         .b = reinterpret_cast<const std::byte*>(p.b),
                                         .sums = reinterpret_cast<std::byte*>(p.c),
                                         .sums_row_bytes = p.c_stride * kWordBytes});
  }

 private:
  GemmKernels gemm_;
  DotKernel bf16_;
};

class TiledAttention {
 public:
  TiledAttention(const StepContext& context, const op::Attention& attention)
      : op_(attention),
        product_(context.machine),
        kernels_(attention_kernels(context.machine.isa)),
        operands_(product_.is_bf16() ? kernels_.bf16 : kernels_.fp32),
        add_(context.machine.rows.binary(op::Binary::kAdd)),
        inputs_{layout_of(context.input(0), context.input_stride(0)),
                layout_of(context.input(1), context.input_stride(1)),
                layout_of(context.input(2), context.input_stride(2))},
        output_(layout_of(context.output(), context.output_stride())),
        bias_strides_(context.node.inputs.size() > 3 ? context.input_strides(3) : Shape{}),
        heads_(context.output().shape[0] * op_.windows * op_.heads),
        keys_(inputs_[1].count),
        depth_(product_.words(inputs_[0].columns)),
        query_stride_(round_up(depth_, kPairDistance)),
        sums_stride_(round_up(output_.columns, kPairDistance)),
        tile_keys_(round_up(ceil_div(keys_, ceil_div(keys_, kMostTileKeys)), kWidestPanel)) {
    const int64_t queries = output_.count;
    // With several tasks for each thread, the threads finish at about the same time.
    const int64_t wanted = ceil_div(int64_t{4} * context.pool.size(), heads_);
    const int64_t blocks = std::max(ceil_div(queries, kMostBlockRows), wanted);
    block_rows_ = round_up(ceil_div(queries, blocks), product_.tile_rows());
    blocks_ = ceil_div(queries, block_rows_);

    packed_keys_ = scratch_.add<float>(round_up(keys_, product_.lanes()) * depth_);
    packed_values_ = scratch_.add<float>(product_.words(keys_) * sums_stride_);
    packed_queries_ =
        scratch_.add<float>(std::max<int64_t>(block_rows_, kWidestPanel) * query_stride_);
    scores_ = scratch_.add<float>(block_rows_ * scores_stride());
    maxima_ = scratch_.add<float>(block_rows_);
    totals_ = scratch_.add<float>(block_rows_ * kPairDistance);
    sums_ = scratch_.add<float>(2 * block_rows_ * sums_stride_);
  }

  std::size_t worker_bytes() const { return scratch_.bytes(); }

  void operator()(const Frame& frame) const {
    frame.parallel_for(heads_ * blocks_, [&](int64_t task, Worker& worker) {
      const int64_t head = task / blocks_;
      if (std::exchange(worker.prepared, head) != head) pack_head(frame, head, worker);
      product_.bf16().begin();
      attend(frame, head, task % blocks_ * block_rows_, worker);
      product_.bf16().end();
    });
  }

 private:
  static constexpr int64_t kMostBlockRows = 120;
  static constexpr int64_t kMostTileKeys = 256;
  static constexpr std::array<float, kWidestPanel> kZeros{};

  /// The extents of one head of one window.
  TokenRows layout_of(const TensorType& type, int64_t stride) const {
    return {nullptr, stride, nullptr, type.shape[1] / op_.windows, type.shape[2] / op_.heads};
  }

  /// `head` counts through all images and windows.
  TokenRows rows_of(TokenRows layout, float* data, int64_t head) const {
    const int64_t window = head / op_.heads % op_.windows;
    const int64_t image = head / op_.heads / op_.windows;
    layout.data = data + image * op_.windows * layout.count * layout.stride +
                  head % op_.heads * layout.columns;
    layout.order = op_.order.empty() ? nullptr : op_.order.data();
    return layout.rows(window * layout.count, layout.count);
  }

  /// Rows that are a power of two apart would share a few sets of the cache.
  int64_t scores_stride() const { return tile_keys_ + kPairDistance; }

  /// Calls visit(first column, used columns, width) for each panel of a matrix.
  template <class Visit>
  void for_each_panel(int64_t columns, const Visit& visit) const {
    for (int64_t first = 0; first < columns; first += product_.panel_width()) {
      const int64_t used = std::min(product_.panel_width(), columns - first);
      visit(first, used, round_up(used, product_.lanes()));
    }
  }

  void pack_head(const Frame& frame, int64_t head, const Worker& worker) const {
    const TokenRows keys = rows_of(inputs_[1], frame.input(1), head);
    for_each_panel(keys_, [&](int64_t first, int64_t used, int64_t width) {
      TokenRows some = keys.rows(first, used);
      if (product_.is_bf16()) {
        auto* pairs = worker.at<float>(packed_queries_);
        operands_.pack_rows(some, 1, pairs, query_stride_);
        some = {pairs, query_stride_, nullptr, used, depth_};
      }
      kernels_.pack_transposed(some, worker.at<float>(packed_keys_) + first * depth_, width);
    });
    const TokenRows values = rows_of(inputs_[2], frame.input(2), head);
    for_each_panel(values.columns, [&](int64_t first, int64_t used, int64_t width) {
      operands_.pack_panel({values.data + first, values.stride, values.order, keys_, used},
                           worker.at<float>(packed_values_) + first * product_.words(keys_), width);
    });
  }

  void attend(const Frame& frame, int64_t head, int64_t first_row, const Worker& worker) const {
    ScoreTile tile{.rows = std::min(block_rows_, output_.count - first_row),
                   .scores = worker.at<float>(scores_),
                   .stride = scores_stride(),
                   .maxima = worker.at<float>(maxima_),
                   .totals = worker.at<float>(totals_),
                   .sums = worker.at<float>(sums_),
                   .sums_stride = sums_stride_};
    if (!bias_strides_.empty()) {
      const Shape& strides = bias_strides_;
      tile.bias = frame.input(3) + head / op_.heads / op_.windows * strides[0] +
                  head / op_.heads % op_.windows * strides[1] + head % op_.heads * strides[2] +
                  first_row * strides[3];
      tile.bias_row_stride = strides[3];
      tile.bias_key_stride = strides[4];
    }
    operands_.pack_rows(rows_of(inputs_[0], frame.input(0), head).rows(first_row, tile.rows),
                        tile.bias != nullptr ? op_.scale : op_.scale * std::numbers::log2e_v<float>,
                        worker.at<float>(packed_queries_), query_stride_);
    for (int64_t first_key = 0; first_key < keys_; first_key += tile_keys_) {
      tile.keys = std::min(tile_keys_, keys_ - first_key);
      tile.is_first = first_key == 0;
      prefetch_next(inputs_[1], frame.input(1), head);
      compute_scores(tile, first_key, worker);
      prefetch_next(inputs_[2], frame.input(2), head);
      operands_.softmax(tile);
      prefetch_next(inputs_[0], frame.input(0), head);
      prefetch_next(output_, frame.output(), head - 1);
      add_values(tile, first_key, worker);
      if (tile.bias != nullptr) tile.bias += tile.keys * tile.bias_key_stride;
    }
    kernels_.normalize(tile, rows_of(output_, frame.output(), head).rows(first_row, tile.rows));
  }

  /// A small window would spend much of its time waiting for its rows.
  void prefetch_next(const TokenRows& layout, float* data, int64_t head) const {
    if (blocks_ > 1 || keys_ > tile_keys_ || head + 1 == heads_) return;
    const TokenRows rows = rows_of(layout, data, head + 1);
    for (int64_t row = 0; row < rows.count; ++row) {
      for (int64_t i = 0; i < rows.columns; i += kCacheLine / kFloatBytes) {
        __builtin_prefetch(rows[row] + i, 0, 2);
      }
    }
  }

  void compute_scores(const ScoreTile& tile, int64_t first_key, const Worker& worker) const {
    for_each_panel(tile.keys, [&](int64_t first, int64_t, int64_t width) {
      product_.multiply({.a = worker.at<float>(packed_queries_),
                         .a_stride = query_stride_,
                         .depth = depth_,
                         .b = worker.at<float>(packed_keys_) + (first_key + first) * depth_,
                         .start = kZeros.data(),
                         .c = tile.scores + first,
                         .c_stride = tile.stride},
                        tile.rows, width);
    });
  }

  void add_values(const ScoreTile& tile, int64_t first_key, const Worker& worker) const {
    const bool adds_later = product_.is_bf16() && !tile.is_first;
    float* sums = tile.sums + (adds_later ? block_rows_ * sums_stride_ : 0);
    for_each_panel(output_.columns, [&](int64_t first, int64_t, int64_t width) {
      const float* panel = worker.at<float>(packed_values_) + first * product_.words(keys_);
      product_.multiply({.a = tile.scores,
                         .a_stride = tile.stride,
                         .depth = product_.words(tile.keys),
                         .b = panel + product_.words(first_key) * width,
                         .start = tile.is_first ? kZeros.data() : sums + first,
                         .start_stride = tile.is_first ? 0 : sums_stride_,
                         .c = sums + first,
                         .c_stride = sums_stride_},
                        tile.rows, width);
    });
    if (!adds_later) return;
    const Block::Operand all{tile.sums, 0, 1};
    add_({1, tile.rows * sums_stride_, all, {all, {sums, 0, 1}}});
  }

  op::Attention op_;
  WordProduct product_;
  AttentionKernels kernels_;
  AttentionKernels::Operands operands_;
  RowKernels::BlockKernel add_;
  std::array<TokenRows, 3> inputs_;
  TokenRows output_;
  Shape bias_strides_;
  int64_t heads_;  ///< Of all images and windows.
  int64_t keys_;   ///< Of a window.
  int64_t depth_;
  int64_t query_stride_;
  int64_t sums_stride_;
  int64_t tile_keys_;
  int64_t block_rows_ = 0;
  int64_t blocks_ = 0;  ///< Of a head.
  ScratchLayout scratch_;
  std::size_t packed_keys_ = 0;
  std::size_t packed_values_ = 0;
  std::size_t packed_queries_ = 0;
  std::size_t scores_ = 0;
  std::size_t maxima_ = 0;
  std::size_t totals_ = 0;
  std::size_t sums_ = 0;
};

}  // namespace

Step make_step(const StepContext& context, const op::Attention& attention) {
  const TiledAttention tiled(context, attention);
  const DotKernel& bf16 = context.machine.bf16;
  return {bf16 ? fmt::format("attention {}", bf16.name) : "attention", tiled, tiled.worker_bytes()};
}

}  // namespace besra::cpu
