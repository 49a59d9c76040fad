// The operators that combine the elements along an axis.
#include <cmath>

#include "backends/cpu/step.hpp"
#include "backends/cpu/steps/sort_key.hpp"

namespace besra::cpu {
namespace {

/// The input as lines along its axes from `first` to `last`.
Lines lines_of(const StepContext& context, int first, int last) {
  const Shape& shape = context.input(0).shape;
  const int64_t inner = extent_between(shape, last + 1, context.input(0).rank());
  return {extent_between(shape, 0, first), extent_between(shape, first, last + 1), inner, inner};
}

/// Shares out `all`, whose lines each give `out_length` results.
Step lines_step(std::string name, const Lines& all, int64_t out_length,
                std::function<void(const Frame&, const Lines&)> kernel) {
  // Where a line's elements are not neighbours, a task takes a few cache lines of lines at once.
  const int64_t width =
      round_up(ceil_div(Frame::kTaskElements, std::max<int64_t>(all.length, 1)), 32);
  const int64_t slices = ceil_div(all.inner, width);
  const auto run = [=, kernel = std::move(kernel)](const Frame& frame) {
    const auto run_part = [&](int64_t outer, int64_t count, int64_t column) {
      kernel(frame, {count, all.length, all.inner, std::min(width, all.inner - column),
                     frame.input(0) + outer * all.length * all.inner + column,
                     frame.output() + outer * out_length * all.inner + column});
    };
    if (slices == 1) {
      frame.parallel_ranges(
          frame.counted(all.outer), all.length * all.inner,
          [&](int64_t first, int64_t end, Worker&) { run_part(first, end - first, 0); });
    } else {
      frame.parallel_for(frame.counted(all.outer) * slices, [&](int64_t index, Worker&) {
        run_part(index / slices, 1, index % slices * width);
      });
    }
  };
  return {std::move(name), run};
}

void running_sums(const Frame&, const Lines& lines) {
  for (int64_t outer = 0; outer < lines.outer; ++outer) {
    for (int64_t column = 0; column < lines.columns; ++column) {
      double sum = 0;
      for (int64_t i = 0; i < lines.length; ++i) {
        const int64_t at = (outer * lines.length + i) * lines.inner + column;
        sum += lines.in[at];
        lines.out[at] = static_cast<float>(sum);
      }
    }
  }
}

/// Leaves the keys of the best `top.k` of a line at the start of `keys`, which has room for twice
/// as many. Most elements are only compared with the k-th best so far.
void select_best(const op::TopK& top, const float* line, int64_t length, int64_t stride,
                 std::uint64_t* keys) {
  std::uint64_t cutoff = ~std::uint64_t{0};
  int64_t count = 0;
  for (int64_t i = 0; i < length; ++i) {
    const std::uint64_t key = sort_key(line[i * stride], i, top.largest);
    if (key >= cutoff) continue;
    keys[count++] = key;
    if (count < 2 * top.k) continue;
    std::nth_element(keys, keys + top.k - 1, keys + count);
    cutoff = keys[top.k - 1];
    count = top.k;
  }
  std::sort(keys, keys + count);
}

}  // namespace

Step make_step(const StepContext& context, const op::Softmax& softmax) {
  const Lines all = lines_of(context, softmax.axis, softmax.axis);
  const auto kernel = context.machine.rows.softmax;
  return lines_step("softmax", all, all.length,
                    [=](const Frame&, const Lines& part) { kernel(part); });
}

Step make_step(const StepContext& context, const op::LayerNorm& norm) {
  const int last = context.input(0).rank() - 1;
  const Lines all = lines_of(context, last, last);
  const auto kernel = context.machine.rows.layer_norm;
  return lines_step("layer norm", all, all.length, [=](const Frame& frame, const Lines& part) {
    kernel(part, frame.input(1), frame.input(2), norm.epsilon);
  });
}

Step make_step(const StepContext& context, const op::Reduce& reduce) {
  if (context.output().dtype != DType::kF32 || reduce.axes.empty() ||
      context.input(0).size() == 0) {
    return {};
  }
  const auto kernel = context.machine.rows.reduce(reduce.kind);
  return lines_step("reduce", lines_of(context, reduce.axes.front(), reduce.axes.back()), 1,
                    [=](const Frame&, const Lines& part) { kernel(part); });
}

Step make_step(const StepContext& context, const op::CumSum& sum) {
  if (context.output().dtype != DType::kF32) return {};
  const Lines all = lines_of(context, sum.axis, sum.axis);
  return lines_step("running sum", all, all.length, running_sums);
}

Step make_step(const StepContext& context, const op::TopK& top) {
  if (context.output().dtype != DType::kF32) return {};
  const Lines all = lines_of(context, top.axis, top.axis);
  const auto run = [=](const Frame& frame) {
    frame.parallel_ranges(frame.counted(all.outer) * all.inner, all.length,
                          [&](int64_t first, int64_t end, Worker& worker) {
                            auto* keys = worker.at<std::uint64_t>(0);
                            for (int64_t line = first; line < end; ++line) {
                              const int64_t outer = line / all.inner;
                              const int64_t column = line % all.inner;
                              const float* in =
                                  frame.input(0) + outer * all.length * all.inner + column;
                              select_best(top, in, all.length, all.inner, keys);
                              for (int64_t i = 0; i < top.k; ++i) {
                                const int64_t at = (outer * top.k + i) * all.inner + column;
                                const auto index = index_in(keys[i]);
                                frame.output(0)[at] = in[index * all.inner];
                                frame.output<int64_t>(1)[at] = index;
                              }
                            }
                          });
  };
  return {"top k", run, 2 * top.k * sizeof(std::uint64_t)};
}

}  // namespace besra::cpu
