#include "backends/cpu/linear/chain.hpp"

#include <numeric>

#include "backends/cpu/linear/layer.hpp"
#include "passes/constants.hpp"

namespace besra::cpu {
namespace {

int64_t row_count(const Graph& graph, const Node& conv) {
  return extent_between(graph.shape(conv.output()), 0, 3);
}

/// Strassen's algorithm and Winograd's inner product add channels to each other, so a huge channel
/// would drown its partner. Faint weights are what allows a channel to be huge.
bool has_faint_channel(const Tensor& weights) {
  constexpr float kFaintShare = 1.0F / 128;
  const int64_t channels = weights.shape()[1];
  std::vector<float> shares(channels);
  for (int64_t first = 0; first < weights.size(); first += channels) {
    const std::span<const float> filter = weights.values<const float>().subspan(first, channels);
    const float size = std::transform_reduce(filter.begin(), filter.end(), 0.0F, std::plus(),
                                             [](float x) { return std::abs(x); });
    if (!std::isnormal(size)) continue;
    for (int64_t c = 0; c < channels; ++c) shares[c] += std::abs(filter[c]) * (1 / size);
  }
  const float mean = std::reduce(shares.begin(), shares.end()) / static_cast<float>(channels);
  return std::ranges::min(shares) < kFaintShare * mean;
}

bool is_large_linear(const Graph& graph, const Machine& machine, const Node& node) {
  if (machine.bf16 || !is_linear_layer(graph, node) || graph.constant(node.inputs[0])) return false;
  const Shape& weights = graph.shape(node.inputs[1]);
  return std::min({row_count(graph, node), weights[0], weights[1]}) >=
             machine.least_linear_extent &&
         !has_faint_channel(graph.constant(node.inputs[1]));
}

/// The node whose rows only `reader` takes, perhaps through reshapes; or null.
const Node* sole_source(const Graph& graph, const std::vector<int>& uses, const Node& reader) {
  const int64_t channels = graph.shape(reader.inputs[0]).back();
  for (ValueId id = reader.inputs[0]; uses[id] == 1;) {
    const Node* node = graph.producer(id);
    if (node == nullptr) break;
    if (node->as<op::Reshape>() == nullptr) {
      return graph.shape(id).back() == channels ? node : nullptr;
    }
    id = node->inputs[0];
  }
  return nullptr;
}

/// Packed weights are a copy beside the model's and the optimised graph's. A large model does
/// without a quarter of it, in the layers with the fewest rows, which have the fewest tasks to pack
/// them again.
void limit_packed_weights(const Graph& graph, const Machine& machine,
                          std::span<LinearChain> chains) {
  const auto bytes_of = [&](const LinearChain& chain) {
    const int64_t hidden = chain.hidden ? graph.type(chain.hidden->inputs[1]).size() : 0;
    return (hidden + graph.type(chain.last->inputs[1]).size()) * kFloatBytes;
  };
  std::vector<LinearChain*> by_rows;
  int64_t bytes = 0;
  for (LinearChain& chain : chains) {
    if (chain.last == nullptr) continue;
    by_rows.push_back(&chain);
    bytes += bytes_of(chain);
  }
  std::ranges::stable_sort(
      by_rows, {}, [&](const LinearChain* chain) { return row_count(graph, *chain->last); });
  const int64_t budget = std::max(machine.linear_weight_budget, bytes * 3 / 4);
  for (LinearChain* chain : by_rows) {
    if (bytes <= budget) break;
    chain->keeps_tiles = false;
    bytes -= bytes_of(*chain);
  }
}

class LinearStep {
 public:
  LinearStep(const StepContext& context, const LinearChain& chain)
      : last_(context, chain.hidden != nullptr ? nullptr : chain.norm, *chain.last,
              chain.keeps_tiles),
        input_(chain.first().inputs[0]),
        in_stride_(context.storage.views[input_].row_stride),
        out_stride_(context.output_stride()),
        residual_stride_(context.node.inputs.size() > 3 ? context.input_stride(3) : 0),
        rows_(row_count(context.graph, *chain.last)) {
    if (chain.hidden != nullptr)
      hidden_.emplace(context, chain.norm, *chain.hidden, chain.keeps_tiles);
    divide(context.pool.size());
    const int64_t block_rows = most_block_rows(blocks_);
    worker_bytes_ = last_.reserve(block_rows);
    if (!hidden_) return;
    hidden_rows_ = std::max(worker_bytes_, hidden_->reserve(block_rows));
    worker_bytes_ = hidden_rows_ + block_rows * hidden_stride() * sizeof(float);
  }

  std::size_t worker_bytes() const { return worker_bytes_; }
  bool is_strassen() const { return last_.layout().halves() == 2; }

  void operator()(const Frame& frame) const {
    frame.parallel_for(blocks_ * parts_,
                       [&](int64_t task, Worker& worker) { run_task(frame, task, worker); });
  }

 private:
  const LinearLayer& first() const { return hidden_ ? *hidden_ : last_; }
  int64_t row_step() const { return std::max(first().row_step(), last_.row_step()); }
  int64_t row_steps() const { return ceil_div(rows_, row_step()); }
  int64_t most_block_rows(int64_t blocks) const {
    return ceil_div(row_steps(), blocks) * row_step();
  }
  /// An odd number of cache lines spreads the rows over all sets of the cache.
  int64_t hidden_stride() const { return round_up(last_.layout().channels(), 32) + 16; }

  /// Chooses the blocks of rows and the parts of the filters with which the last thread ends first.
  void divide(int threads) {
    // Each task reads its weights, which takes about as long as this many rows, and packs its rows.
    constexpr int64_t kRowsForWeights = 12;
    constexpr int64_t kFiltersForPacking = 24;
    const int64_t panels = std::ssize(last_.layout().panels());
    const int64_t panel_filters = ceil_div(last_.layout().filters(), panels);
    const int64_t most_rows = std::min(first().most_rows(), last_.most_rows());
    const int64_t fewest = ceil_div(row_steps(), ceil_div(most_rows, row_step()));
    int64_t shortest = std::numeric_limits<int64_t>::max();
    for (int64_t blocks = fewest; blocks < fewest + threads && blocks <= row_steps(); ++blocks) {
      for (int64_t parts = 1; parts <= (hidden_ ? 1 : std::min<int64_t>(panels, threads));
           ++parts) {
        const int64_t rows = ceil_div(row_steps() * row_step(), blocks);
        const int64_t time = ceil_div(blocks * parts, threads) * (rows + kRowsForWeights) *
                             (ceil_div(panels, parts) * panel_filters + kFiltersForPacking);
        if (time >= shortest) continue;
        shortest = time;
        blocks_ = blocks;
        parts_ = parts;
      }
    }
  }

  Interval rows_of(int64_t block) const {
    return {std::min(rows_, block * row_steps() / blocks_ * row_step()),
            std::min(rows_, (block + 1) * row_steps() / blocks_ * row_step())};
  }

  MatrixRows input_of(const Frame& frame, int64_t task) const {
    const Interval rows = rows_of(task / parts_);
    return {static_cast<const float*>(frame.addresses[input_]) + rows.first * in_stride_,
            in_stride_, rows.size(), first().layout().channels()};
  }

  void run_task(const Frame& frame, int64_t task, const Worker& worker) const {
    const int64_t first_row = rows_of(task / parts_).first;
    LinearLayer::Rows rows{
        .in = input_of(frame, task),
        .next_in = input_of(frame, task + 1),
        .out = frame.output() + first_row * out_stride_,
        .out_stride = out_stride_,
        .residual = residual_stride_ == 0 ? nullptr : frame.input(3) + first_row * residual_stride_,
        .residual_stride = residual_stride_};
    if (hidden_) {
      auto* buffer = worker.at<float>(hidden_rows_);
      const MatrixRows hidden{buffer, hidden_stride(), rows.in.rows, last_.layout().channels()};
      hidden_->run({rows.in, hidden, buffer, hidden.stride},
                   {0, std::ssize(hidden_->layout().panels())}, worker);
      rows.in = hidden;
    }
    const int64_t panels = std::ssize(last_.layout().panels());
    const int64_t part = task % parts_;
    last_.run(rows, {part * panels / parts_, (part + 1) * panels / parts_}, worker);
  }

  std::optional<LinearLayer> hidden_;
  LinearLayer last_;
  ValueId input_;
  int64_t in_stride_;
  int64_t out_stride_;
  int64_t residual_stride_;  ///< 0 without a residual.
  int64_t rows_;
  int64_t blocks_ = 1;
  int64_t parts_ = 1;
  std::size_t hidden_rows_ = 0;
  std::size_t worker_bytes_ = 0;
};

}  // namespace

std::vector<LinearChain> find_linear_chains(const Graph& graph, const Machine& machine, int threads,
                                            const std::vector<bool>& runs_whole) {
  const std::vector<int> uses = graph.use_counts();
  const auto index_of = [&](const Node* node) { return node - graph.nodes().data(); };
  const auto is_linear = [&](const Node* node) {
    return node != nullptr && runs_whole[index_of(node)] && is_large_linear(graph, machine, *node);
  };
  std::vector<LinearChain> chains(graph.nodes().size());
  std::vector<bool> is_hidden(graph.nodes().size());
  for (auto i = std::ssize(chains) - 1; i >= 0; --i) {
    const Node& node = graph.nodes()[i];
    if (is_hidden[i] || !is_linear(&node)) continue;
    LinearChain chain{.last = &node};
    const int64_t rows = row_count(graph, node);
    const Node* source = sole_source(graph, uses, node);
    // An MLP's filters cannot be shared out, so each thread needs rows of its own.
    if (is_linear(source) && source->inputs.size() == 3 &&
        rows >= threads * machine.least_linear_extent) {
      chain.hidden = source;
      is_hidden[index_of(source)] = true;
      source = sole_source(graph, uses, *source);
    }
    // The output may overwrite its residual, which may be the norm's input. A task of an MLP has
    // read all of its rows by then, and no other task reads them.
    if (source != nullptr && is_plain_norm(graph, *source) && !graph.constant(source->inputs[0]) &&
        (chain.hidden != nullptr || node.inputs.size() == 3)) {
      chain.norm = source;
    }
    const Shape& weights = graph.shape(node.inputs[1]);
    if (machine.linear.pairs || &chain.first() != &node ||
        strassen_pays(machine, rows, weights[1], weights[0])) {
      chains[i] = chain;
    }
  }
  limit_packed_weights(graph, machine, chains);
  return chains;
}

Step make_linear_step(const StepContext& context, const LinearChain& chain) {
  const LinearStep step(context, chain);
  return {fmt::format("{}{}{}{}", chain.norm != nullptr ? "layer norm + " : "",
                      chain.hidden != nullptr ? "mlp" : "linear",
                      step.is_strassen() ? " strassen" : "", chain.keeps_tiles ? "" : ", per task"),
          step, step.worker_bytes()};
}

}  // namespace besra::cpu
