// The operators that are strided copies.
#include <cstring>

#include "backends/cpu/steps/block_loop.hpp"
#include "backends/cpu/steps/elements.hpp"

namespace besra::cpu {
namespace {

template <class T>
void copy_elements(const Block& block) {
  const int64_t in_stride = block.in[0].column_stride;
  const int64_t out_stride = block.out.column_stride;
  for (int64_t r = 0; r < block.rows; ++r) {
    const T* in = block.in[0].row<T>(r);
    T* out = block.out.row<T>(r);
    if (in_stride == 1 && out_stride == 1) {
      std::memcpy(out, in, block.columns * sizeof(T));
    } else {
      for (int64_t i = 0; i < block.columns; ++i) out[i * out_stride] = in[i * in_stride];
    }
  }
}

/// A place in a tensor's memory and a way to walk from it, in elements.
struct Walk {
  Shape strides;
  int64_t start = 0;
};

class Copy {
 public:
  Copy(const StepContext& context, const Shape& shape, const Walk& from, const Walk& to)
      : loop_(shape,
              {{context.output().dtype, to.strides}, {context.output().dtype, from.strides}}) {
    const DType dtype = context.output().dtype;
    const auto bytes = static_cast<int64_t>(size_of(dtype));
    from_offset_ = from.start * bytes;
    to_offset_ = to.start * bytes;
    if (bytes == sizeof(float) && loop_.has_unit_columns()) {
      kernel_ = context.machine.rows.copy;
    } else if (bytes == sizeof(float) && loop_.arrange_as_transpose()) {
      kernel_ = context.machine.rows.transpose;
    } else {
      kernel_ = for_element_size(dtype, []<class T>(T) { return &copy_elements<T>; });
    }
  }

  /// Into the node's output.
  void run(const Frame& frame, void* from) const {
    loop_.run(
        frame,
        {frame.output<std::byte>() + to_offset_, static_cast<std::byte*>(from) + from_offset_},
        kernel_);
  }

 private:
  BlockLoop loop_;
  int64_t from_offset_ = 0;
  int64_t to_offset_ = 0;
  RowKernels::BlockKernel kernel_ = nullptr;
};

Step copy_step(std::string name, const Copy& copy) {
  return {std::move(name), [copy](const Frame& frame) { copy.run(frame, frame.input<void>(0)); }};
}

/// For a channel shuffle and its like, which reorder short rows in runs too short for vectors.
Step shuffle_step(const StepContext& context, int first_axis, const Shape& strides) {
  std::vector<std::int32_t> sources{0};
  for (int axis = first_axis; axis < context.output().rank(); ++axis) {
    std::vector<std::int32_t> longer;
    for (const std::int32_t source : sources) {
      for (int64_t i = 0; i < context.output().shape[axis]; ++i)
        longer.push_back(static_cast<std::int32_t>(source + i * strides[axis]));
    }
    sources = std::move(longer);
  }
  const int64_t length = std::ssize(sources);
  const auto run = [=, rows = context.output().size() / length](const Frame& frame) {
    frame.parallel_ranges(frame.counted(rows), length, [&](int64_t first, int64_t end, Worker&) {
      float* out = frame.output() + first * length;
      for (int64_t row = first; row < end; ++row) {
        const float* in = frame.input(0) + row * length;
#pragma GCC unroll 4
        for (const std::int32_t source : sources) *out++ = in[source];
      }
    });
  };
  return {"shuffle", run};
}

/// Fills the output by walking over the input.
Step read_step(const StepContext& context, std::string name, const Walk& from) {
  return copy_step(std::move(name),
                   Copy(context, context.output().shape, from, {context.output_strides()}));
}

}  // namespace

Step make_step(const StepContext& context, const op::Reshape&) {
  return read_step(context, "copy", {context.output_strides()});
}

Step make_step(const StepContext& context, const op::Counted&) {
  return make_step(context, op::Reshape{});
}

Step make_step(const StepContext& context, const op::Transpose& transpose) {
  const Shape strides = context.input_strides(0);
  Walk from;
  for (const int axis : transpose.order) from.strides.push_back(strides[axis]);
  constexpr int64_t kLongestShuffle = 2048;
  const TensorType& out = context.output();
  int first = 0;
  while (first < out.rank() && transpose.order[first] == first) ++first;
  const bool is_shuffle = out.dtype == DType::kF32 && first < out.rank() &&
                          extent_between(out.shape, first, out.rank()) <= kLongestShuffle &&
                          context.input_stride(0) == context.input(0).shape.back() &&
                          context.output_stride() == out.shape.back() &&
                          std::min(context.input_stride(0), context.output_stride()) < 4;
  return is_shuffle ? shuffle_step(context, first, from.strides)
                    : read_step(context, "transpose", from);
}

Step make_step(const StepContext& context, const op::Slice& slice) {
  Walk from{context.input_strides(0)};
  for (std::size_t axis = 0; axis < from.strides.size(); ++axis) {
    from.start += slice.start[axis] * from.strides[axis];
    from.strides[axis] *= slice.shape[axis] == 1 ? 0 : slice.step[axis];
  }
  return read_step(context, "slice", from);
}

Step make_step(const StepContext& context, const op::Expand&) {
  return read_step(context, "expand", {context.input_strides(0)});
}

Step make_step(const StepContext& context, const op::Concat& concat) {
  std::vector<std::pair<int, Copy>> copies;
  Walk to{context.output_strides()};
  for (int i = 0; i < std::ssize(context.node.inputs); ++i) {
    const Shape& shape = context.input(i).shape;
    if (shape[concat.axis] > 0 && !context.storage.is_in_place(context.graph, context.node, i)) {
      copies.emplace_back(i, Copy(context, shape, {context.input_strides(i)}, to));
    }
    to.start += shape[concat.axis] * to.strides[concat.axis];
  }
  return {"concat", [copies](const Frame& frame) {
            for (const auto& [input, copy] : copies) copy.run(frame, frame.input<void>(input));
          }};
}

Step make_step(const StepContext& context, const op::Pad& pad) {
  const Tensor value = make_scalar(pad.value).to(context.output().dtype);
  // Each axis in turn loses its two margins, and what is left at the end is the input.
  std::vector<Copy> margins;
  Shape rest = context.output().shape;
  Walk to{context.output_strides()};
  const Walk repeat{Shape(rest.size())};
  for (std::size_t axis = 0; axis < rest.size(); ++axis) {
    const int64_t extent = context.input(0).shape[axis];
    rest[axis] = pad.before[axis];
    margins.emplace_back(context, rest, repeat, to);
    to.start += pad.before[axis] * to.strides[axis];
    rest[axis] = pad.after[axis];
    margins.emplace_back(context, rest, repeat,
                         Walk{to.strides, to.start + extent * to.strides[axis]});
    rest[axis] = extent;
  }
  const Copy inside(context, rest, {context.input_strides(0)}, to);
  return {"pad", [=](const Frame& frame) {
            for (const Copy& margin : margins) margin.run(frame, value.data());
            inside.run(frame, frame.input<void>(0));
          }};
}

Step make_step(const StepContext& context, const op::Upsample& upsample) {
  const Shape& in = context.input(0).shape;
  const auto [tall, wide] = upsample.factor;
  const int64_t from = context.input_stride(0);
  const int64_t to = context.output_stride();
  const int64_t out_row = in[2] * wide * to;
  return copy_step("upsample", Copy(context, {in[0] * in[1], tall, wide, in[2], in[3]},
                                    {{in[2] * from, 0, 0, from, 1}},
                                    {{tall * out_row, out_row, to, wide * to, 1}}));
}

}  // namespace besra::cpu
