// The product of two tensors that are both computed; a constant one has become a convolution.
#include "backends/cpu/conv/packing.hpp"
#include "backends/cpu/kernels/unary.hpp"

namespace besra::cpu {
namespace {

class MatMul {
 public:
  explicit MatMul(const Site& site)
      : machine_(site.machine),
        batch_shape_(site.output().shape.begin(), site.output().shape.end() - 2),
        batch_strides_{site.input_strides(0), site.input_strides(1)},
        rows_(site.output().shape.end()[-2]),
        depth_(site.input(0).shape.back()),
        panels_(site.output().shape.back(), site.machine.gemm),
        blocks_(ceil_div(rows_, kBlockRows)),
        store_(unary_kernel(machine_.isa, op::Unary::kIdentity)) {
    packed_ = scratch_.add<float>(depth_ * panels_.widest());
    sums_ = scratch_.add<float>(kStripRows * panels_.widest());
  }

  std::size_t worker_bytes() const { return scratch_.bytes(); }

  void operator()(const Frame& frame) const {
    frame.parallel_for(element_count(batch_shape_) * panels_.size() * blocks_,
                       [&](int64_t task, Worker& worker) { run_task(frame, task, worker); });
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

  void run_task(const Frame& frame, int64_t task, Worker& worker) const {
    const int64_t batch = task / blocks_ / panels_.size();
    const Panel& panel = panels_[task / blocks_ % panels_.size()];
    const int64_t columns = panels_.columns();
    auto* packed = worker.at<float>(packed_);
    if (std::exchange(worker.prepared, task / blocks_) != task / blocks_) {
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
    const int64_t first = task % blocks_ * kBlockRows;
    for (int64_t row = first; row < std::min(rows_, first + kBlockRows); row += kStripRows) {
      const int64_t count = std::min<int64_t>(kStripRows, rows_ - row);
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
  int64_t blocks_;
  UnaryKernel store_;
  ScratchLayout scratch_;
  std::size_t packed_ = 0;
  std::size_t sums_ = 0;
};

}  // namespace

Step make_step(const Site& site, const op::MatMul&) {
  if (site.output().dtype != DType::kF32) return {};
  const MatMul product(site);
  return {"matmul", product, product.worker_bytes()};
}

}  // namespace besra::cpu
