// The product of two tensors that are both computed; a constant one has become a convolution.
#include "backends/cpu/conv/packing.hpp"
#include "backends/cpu/kernels/unary.hpp"

namespace besra::cpu {
namespace {

class MatMul {
 public:
  explicit MatMul(const StepContext& context)
      : machine_(context.machine),
        batch_shape_(context.output().shape.begin(), context.output().shape.end() - 2),
        batch_strides_{context.input_strides(0), context.input_strides(1)},
        rows_(context.output().shape.end()[-2]),
        depth_(context.input(0).shape.back()),
        panels_(context.output().shape.back(), context.machine.gemm),
        store_(unary_kernel(machine_.isa, op::Unary::kIdentity)) {
    packed_ = scratch_.add<float>(depth_ * panels_.widest());
    sums_ = scratch_.add<float>(kStripRows * panels_.widest());
  }

  std::size_t worker_bytes() const { return scratch_.bytes(); }

  void operator()(const Frame& frame) const {
    const int64_t all_rows = frame.counted(element_count(batch_shape_) * rows_);
    const int64_t rows = std::min(rows_, all_rows);
    frame.parallel_for(ceil_div(all_rows, rows_) * panels_.size() * ceil_div(rows, kBlockRows),
                       [&](int64_t task, Worker& worker) { run_task(frame, rows, task, worker); });
  }

 private:
  static constexpr int64_t kBlockRows = 4 * kStripRows;

  const float* matrix(const Frame& frame, int input, int64_t batch) const {
    const float* start = frame.input(input);
    for (int axis = static_cast<int>(batch_shape_.size()) - 1; axis >= 0; --axis) {
      start += batch % batch_shape_[axis] * batch_strides_[input][axis];
      batch /= batch_shape_[axis];
    }
    return start;
  }

  /// Of the first `rows` of each matrix.
  void run_task(const Frame& frame, int64_t rows, int64_t task, Worker& worker) const {
    const int64_t blocks = ceil_div(rows, kBlockRows);
    const int64_t batch = task / blocks / panels_.size();
    const Panel& panel = panels_[task / blocks % panels_.size()];
    const int64_t columns = panels_.columns();
    auto* packed = worker.at<float>(packed_);
    if (std::exchange(worker.prepared, task / blocks) != task / blocks) {
      if (panel.used < panel.width) std::fill_n(packed, depth_ * panel.width, 0.0F);
      store_({}, {depth_, panel.used, matrix(frame, 1, batch) + panel.column, columns, packed,
                  panel.width});
    }

    static constexpr std::array<float, kWidestPanel> kZeros{};
    Product product{.a_stride = depth_,
                    .depth = depth_,
                    .b = packed,
                    .start = kZeros.data(),
                    .c = worker.at<float>(sums_),
                    .c_stride = panel.width};
    const float* a = matrix(frame, 0, batch);
    float* out = frame.output() + batch * rows_ * columns + panel.column;
    const int64_t first = task % blocks * kBlockRows;
    for (int64_t row = first; row < std::min(rows, first + kBlockRows); row += kStripRows) {
      const int64_t count = std::min<int64_t>(kStripRows, rows - row);
      product.a = a + row * depth_;
      panel.multiply(product, static_cast<int>(count));
      store_({}, {count, panel.used, product.c, panel.width, out + row * columns, columns});
    }
  }

  const Machine& machine_;
  Shape batch_shape_;
  std::array<Shape, 2> batch_strides_;
  int64_t rows_;
  int64_t depth_;
  Panels panels_;
  UnaryKernel store_;
  ScratchLayout scratch_;
  std::size_t packed_ = 0;
  std::size_t sums_ = 0;
};

}  // namespace

Step make_step(const StepContext& context, const op::MatMul&) {
  if (context.output().dtype != DType::kF32) return {};
  const MatMul product(context);
  return {"matmul", product, product.worker_bytes()};
}

}  // namespace besra::cpu
