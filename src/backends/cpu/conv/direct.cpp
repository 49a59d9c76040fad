// Convolution as a matrix product whose rows are output pixels. The input is read where it lies,
// through a table of each pixel's taps.
#include <cstring>

#include "backends/cpu/conv/conv.hpp"

namespace besra::cpu {
namespace {

/// Where the taps of output pixels lie. A segment is one tap's channels, or a whole row of taps
/// where those follow each other in memory, which is what makes a stem of three channels fast.
class Taps {
 public:
  explicit Taps(const Site& site)
      : window_(site.node.as<op::Conv>()->window),
        in_(site.input(0), site.input_stride(0)),
        out_(site.output(), site.output_stride()),
        channels_(site.input(1).shape[1]),
        joined_(in_.stride == channels_ && window_.dilation[1] == 1 &&
                        channels_ * window_.size[1] <= kLongestJoinedRow
                    ? window_.size[1]
                    : 1),
        zeros_(DType::kF32, {depth()}) {}

  bool is_pointwise() const { return window_ == op::Window{}; }
  int64_t segments() const { return int64_t{window_.size[0]} * window_.size[1] / joined_; }
  int64_t depth() const { return channels_ * joined_; }
  /// The floats that fill() may need for `rows` pixels.
  int64_t patch_floats(int64_t rows) const { return joined_ > 1 ? rows * segments() * depth() : 0; }

  /// Writes table[segment * pixels.size() + i]. Joined taps that cross the image's edge are copied
  /// to `patches` with their padding.
  void fill(const float* x, Interval pixels, const float** table, float* patches) const {
    for (int64_t pixel = pixels.first; pixel < pixels.end;) {
      const int64_t column = pixel % out_.width;
      const int64_t count = std::min(out_.width - column, pixels.end - pixel);
      const int64_t image = pixel / out_.width / out_.height;
      const int64_t top =
          pixel / out_.width % out_.height * window_.stride[0] - window_.pad_before[0];
      const int64_t left = column * window_.stride[1] - window_.pad_before[1];
      const float** entries = table + (pixel - pixels.first);
      for (int64_t ky = 0; ky < window_.size[0]; ++ky) {
        const int64_t y = top + ky * window_.dilation[0];
        for (int64_t kx = 0; kx < window_.size[1]; kx += joined_, entries += pixels.size()) {
          if (y < 0 || y >= in_.height) {
            std::fill_n(entries, count, zeros());
          } else {
            const float* row = x + (image * in_.height + y) * in_.width * in_.stride;
            fill_row(row, left + kx * window_.dilation[1], count, entries, patches);
          }
        }
      }
      pixel += count;
    }
  }

  /// About the part of the input that `pixels` are the first to read.
  Region new_input(const float* x, Interval pixels) const {
    const int64_t area = int64_t{window_.stride[0]} * window_.stride[1];
    if (area > int64_t{window_.size[0]} * window_.size[1]) return {};
    const int64_t lead_rows =
        int64_t{window_.size[0] - 1} * window_.dilation[0] - window_.pad_before[0];
    return in_.region(x, pixels.first * area + std::max<int64_t>(lead_rows, 0) * in_.width,
                      pixels.size() * area);
  }

 private:
  static constexpr int64_t kLongestJoinedRow = 128;

  const float* zeros() const { return static_cast<const float*>(zeros_.data()); }

  void fill_row(const float* row, int64_t left, int64_t count, const float** entries,
                float*& patches) const {
    const int64_t step = window_.stride[1];
    const Interval inside = steps_inside(left, step, count, in_.width - joined_ + 1);
    for (int64_t i = 0; i < inside.first; ++i) entries[i] = padded(row, left + i * step, patches);
    int64_t offset = (left + inside.first * step) * in_.stride;
    const int64_t advance = step * in_.stride;
    for (int64_t i = inside.first; i < inside.end; ++i, offset += advance)
      entries[i] = row + offset;
    for (int64_t i = inside.end; i < count; ++i) entries[i] = padded(row, left + i * step, patches);
  }

  const float* padded(const float* row, int64_t x, float*& patches) const {
    const Interval inside = steps_inside(x, 1, joined_, in_.width);
    if (inside.size() == 0) return zeros();
    std::fill_n(patches, depth(), 0.0F);
    std::copy_n(row + (x + inside.first) * channels_, inside.size() * channels_,
                patches + inside.first * channels_);
    return std::exchange(patches, patches + depth());
  }

  op::Window window_;
  Image in_;
  Image out_;
  int64_t channels_;  ///< Of a group.
  int64_t joined_;    ///< The taps in a segment.
  Tensor zeros_;
};

class DirectConv {
 public:
  explicit DirectConv(const Site& site)
      : groups_(site.node.as<op::Conv>()->groups),
        in_(site.input(0), site.input_stride(0)),
        pixels_(Image(site.output(), 0).pixels()),
        taps_(site),
        depth_(taps_.segments() * taps_.depth()),
        panels_(site.output().shape[3] / groups_, site.machine.gemm),
        bands_(groups_ * std::ssize(panels_.bands())),
        weights_(pack_panels(site, panels_, groups_)),
        epilogue_(site) {
    cut_depth(site.machine);
    cut_pixels(site.machine, site.pool.size());
    const int64_t rows = ceil_div(ceil_div(pixels_, granule_), blocks_) * granule_;
    sums_ = scratch_.add<float>((chunks_.size() > 1 ? rows : 2 * kStripRows) * panels_.widest());
    table_ = scratch_.add<const float*>(taps_.is_pointwise() ? 0 : rows * taps_.segments());
    patches_ = scratch_.add<float>(taps_.patch_floats(rows));
  }

  std::size_t worker_bytes() const { return scratch_.bytes(); }

  void operator()(const Frame& frame) const {
    const float* weights = weights_.get(frame);
    frame.parallel_for(blocks_ * bands_, [&](int64_t index, Worker& worker) {
      run_task(frame, weights, index, worker);
    });
  }

 private:
  /// A part of the product's depth, whose weights stay in L2 while a block of pixels passes.
  struct Chunk {
    Interval segments;
    Interval depth;
  };

  struct Task {
    int64_t block = 0;
    int64_t group = 0;
    const Band* band = nullptr;
  };

  void cut_depth(const Machine& machine) {
    const int64_t longest = machine.l2_bytes / 8 / (panels_.widest() * kFloatBytes);
    const int64_t segments = taps_.segments();
    const int64_t parts = ceil_div(taps_.depth(), longest);
    const int64_t runs = std::min(segments, ceil_div(depth_, longest));
    for (int64_t run = 0; run < runs; ++run) {
      for (int64_t part = 0; part < parts; ++part) {
        chunks_.push_back({{run * segments / runs, (run + 1) * segments / runs},
                           {part * taps_.depth() / parts, (part + 1) * taps_.depth() / parts}});
      }
    }
  }

  void cut_pixels(const Machine& machine, int threads) {
    const int64_t weights = groups_ * panels_.padded_columns() * depth_;
    const int64_t input = in_.pixels() * in_.channels;
    weights_lead_ = weights > input;
    // A block's input and output stay in L2, and weights that do not must meet many pixels.
    const int64_t pixel_bytes = (input / pixels_ + groups_ * panels_.columns()) * kFloatBytes;
    const bool weights_stay = weights * kFloatBytes <= machine.l2_bytes / 4;
    const int64_t room = machine.l2_bytes / (weights_stay ? 16 : 4);
    const int64_t strips =
        std::clamp<int64_t>(room / pixel_bytes / kStripRows, weights_stay ? 2 : 4, 16);
    blocks_ = ceil_div(pixels_, strips * kStripRows);
    // Several tasks for each thread even out their ends.
    const int64_t wanted = threads == 1 ? 1 : ceil_div(int64_t{4} * threads, bands_);
    blocks_ = std::max(blocks_, std::min(wanted, ceil_div(pixels_, kStripRows)));
    if (blocks_ * bands_ >= 16 * threads) {
      granule_ = kStripRows;
    } else {
      while (blocks_ * bands_ % threads != 0 && blocks_ * kStripRows / 2 < pixels_) ++blocks_;
    }
  }

  Interval pixels_of(int64_t block) const {
    const int64_t granules = ceil_div(pixels_, granule_);
    return {std::min(pixels_, block * granules / blocks_ * granule_),
            std::min(pixels_, (block + 1) * granules / blocks_ * granule_)};
  }

  /// A thread's tasks follow each other, so threads share out the larger of weights and input.
  Task task_at(int64_t index) const {
    const int64_t band = weights_lead_ ? index / blocks_ % bands_ : index % bands_;
    const int64_t per_group = std::ssize(panels_.bands());
    return {weights_lead_ ? index % blocks_ : index / bands_, band / per_group,
            &panels_.bands()[band % per_group]};
  }

  int64_t column_of(int64_t group, const Panel& panel) const {
    return group * panels_.padded_columns() + panel.column;
  }

  Region weights_of(const float* weights, int64_t group, const Panel& panel,
                    const Chunk& chunk) const {
    const int64_t first = chunk.segments.first * taps_.depth() + chunk.depth.first;
    return {weights + column_of(group, panel) * depth_ + first * panel.width,
            chunk.segments.size() * chunk.depth.size() * panel.width * kFloatBytes};
  }

  /// Those that the product after the one for `panel` and `chunk` of task `index` needs.
  Region weights_after(const float* weights, int64_t index, const Task& task, int64_t panel,
                       std::size_t chunk) const {
    if (chunk + 1 < chunks_.size()) {
      return weights_of(weights, task.group, panels_[panel], chunks_[chunk + 1]);
    }
    if (panel + 1 < task.band->end_panel) {
      return weights_of(weights, task.group, panels_[panel + 1], chunks_[0]);
    }
    const Task next = task_at(index + 1);
    if (next.band == task.band && next.group == task.group && chunks_.size() == 1) return {};
    return weights_of(weights, next.group, panels_[next.band->first_panel], chunks_[0]);
  }

  void run_task(const Frame& frame, const float* weights, int64_t index, Worker& worker) const {
    const Task task = task_at(index);
    const Interval pixels = pixels_of(task.block);
    const float* x = frame.input(0) + task.group * (in_.channels / groups_);
    const float** table = taps_.is_pointwise() ? nullptr : worker.at<const float*>(table_);
    const int64_t input_id = task.block * groups_ + task.group;
    if (table != nullptr && std::exchange(worker.prepared, input_id) != input_id) {
      taps_.fill(x, pixels, table, worker.at<float>(patches_));
    }

    // The last strip takes a short remainder too.
    const int64_t strips = std::max<int64_t>((pixels.size() + kStripRows / 2) / kStripRows, 1);
    const int64_t chunks = std::ssize(chunks_);
    const bool looks_ahead = !weights_lead_ && groups_ == 1;
    const Interval next = looks_ahead ? pixels_of(task.block + 1) : Interval{};
    const Region next_input = taps_.new_input(x, next);
    const Region next_output = epilogue_.region(frame, next);
    const int64_t input_share = ceil_div(next_input.bytes, panels_.size() * chunks * strips);
    const int64_t output_share = ceil_div(next_output.bytes, panels_.size() * chunks * strips);

    const float* biases = weights + groups_ * panels_.padded_columns() * depth_;
    for (int64_t p = task.band->first_panel; p < task.band->end_panel; ++p) {
      const Panel& panel = panels_[p];
      const int64_t channel = task.group * panels_.columns() + panel.column;
      for (int64_t c = 0; c < chunks; ++c) {
        const Chunk& chunk = chunks_[c];
        const Region next_weights = weights_after(weights, index, task, p, c);
        const int64_t weight_share = ceil_div(next_weights.bytes, strips);
        Product product{
            .a_stride = table != nullptr ? pixels.size() : in_.stride,
            .table_offset = chunk.depth.first,
            .segments = chunk.segments.size(),
            .depth = chunk.depth.size(),
            .b = static_cast<const float*>(weights_of(weights, task.group, panel, chunk).start),
            .start_stride = c == 0 ? 0 : panel.width,
            .c_stride = panel.width};
        for (int64_t strip = 0; strip < strips; ++strip) {
          const int64_t row = strip * kStripRows;
          const int64_t rows = strip + 1 < strips ? kStripRows : pixels.size() - row;
          const int64_t pixel = pixels.first + row;
          if (table != nullptr) {
            product.table = table + chunk.segments.first * pixels.size() + row;
          } else {
            product.a = x + pixel * in_.stride + chunk.depth.first;
          }
          product.c = worker.at<float>(sums_) + (chunks > 1 ? row * panel.width : 0);
          product.start = c == 0 ? biases + column_of(task.group, panel) : product.c;
          const int64_t turn = (p * chunks + c) * strips + strip;
          product.next_weights = next_weights.piece(strip, weight_share);
          product.next_input = next_input.piece(turn, input_share);
          product.next_output = next_output.piece(turn, output_share);
          panel.multiply(product, static_cast<int>(rows));
          if (c + 1 < chunks) continue;
          epilogue_.finish(frame, product.c, panel.width, {pixel, pixel + rows},
                           {channel, channel + panel.used});
        }
      }
    }
  }

  int64_t groups_;
  Image in_;
  int64_t pixels_;
  Taps taps_;
  int64_t depth_;
  Panels panels_;
  int64_t bands_;  ///< Of all groups.
  PackedWeights weights_;
  Epilogue epilogue_;
  std::vector<Chunk> chunks_;
  bool weights_lead_ = false;
  int64_t blocks_ = 1;
  int64_t granule_ = 1;  ///< Blocks start at multiples of this many pixels.
  ScratchLayout scratch_;
  std::size_t sums_ = 0;
  std::size_t table_ = 0;
  std::size_t patches_ = 0;
};

}  // namespace

Step make_direct_conv(const Site& site) {
  const auto& conv = *site.node.as<op::Conv>();
  const DirectConv direct(site);
  return {fmt::format("conv {}x{}{}{}", conv.window.size[0], conv.window.size[1],
                      conv.window.stride[0] > 1 ? fmt::format("/{}", conv.window.stride[0]) : "",
                      conv.groups > 1 ? " grouped" : ""),
          direct, direct.worker_bytes()};
}

double direct_cost(const Site& site) {
  const Shape& weights = site.input(1).shape;
  const Image out(site.output(), 0);
  const int64_t vectors =
      ceil_div(weights[0], site.machine.gemm.lanes) * extent_between(weights, 1, 4);
  return static_cast<double>(vectors) * (1.05 * static_cast<double>(out.height * out.width) + 8);
}

}  // namespace besra::cpu
