#include "cuda/samples.hpp"

#include "support/tensors.hpp"

namespace besra::test {

ValueId Sketch::input(Shape shape, float low, float high) {
  inputs.push_back(random_tensor(std::move(shape), ++seed_, low, high));
  return graph.add_input("input", type_of(inputs.back()));
}

ValueId Sketch::whole(Shape shape, int low, int high, DType dtype) {
  const Tensor values = random_tensor(std::move(shape), ++seed_, low, high + 0.99F);
  for (float& value : values.values<float>()) value = std::floor(value);
  inputs.push_back(values.to(dtype));
  return graph.add_input("whole", type_of(inputs.back()));
}

ValueId Sketch::constant(Shape shape, float low, float high) {
  return graph.add_constant(random_tensor(std::move(shape), ++seed_, low, high));
}

void Sketch::show(ValueId id) {
  std::vector<ValueId> outputs = graph.outputs();
  outputs.push_back(id);
  graph.set_outputs(outputs);
}

ValueId Sketch::show(Op op, std::vector<ValueId> operands) {
  const ValueId first = add(std::move(op), std::move(operands));
  for (const ValueId id : graph.producer(first)->outputs) show(id);
  return first;
}

ValueId Sketch::conv(ValueId x, int64_t filters, int size, int stride, ValueId residual) {
  const int64_t depth = graph.shape(x).back();
  const float scale = 2.5F / std::sqrt(static_cast<float>(depth * size * size));
  std::vector operands{x, constant({filters, depth, size, size}, -scale, scale),
                       constant({filters})};
  if (residual != kNoValue) operands.push_back(residual);
  return add(
      op::Conv{{{size, size}, {stride, stride}, {1, 1}, {size / 2, size / 2}, {size / 2, size / 2}},
               1,
               {op::Unary::kSilu},
               residual == kNoValue ? op::Conv::kNoResidual : op::Conv::kAfterActivation},
      operands);
}

ValueId Sketch::channels(ValueId x, int64_t first, int64_t count) {
  op::Slice slice{Shape(graph.shape(x).size()), Shape(graph.shape(x).size(), 1), graph.shape(x)};
  slice.start.back() = first;
  slice.shape.back() = count;
  return add(slice, {x});
}

namespace {

using op::Binary;
using op::Unary;

/// As one output, because each output takes a kernel and each kernel takes time to compile.
void show_joined(Sketch& s, std::vector<ValueId> ids) {
  for (ValueId& id : ids) id = s.add(op::Reshape{{1, s.graph.type(id).size()}}, {id});
  for (std::size_t first = 0; first < ids.size(); first += 16) {
    s.show(op::Concat{1}, {ids.begin() + first, ids.begin() + std::min(first + 16, ids.size())});
  }
}

void unary(Sketch& s) {
  const ValueId x = s.input({3, 7}, -4, 4);
  std::vector<ValueId> results;
  for (int kind = Unary::kIdentity; kind <= Unary::kRound; ++kind) {
    results.push_back(s.add(Unary{static_cast<Unary::Kind>(kind), 0.2F, 0.6F}, {x}));
  }
  show_joined(s, results);
}

void binary(Sketch& s) {
  std::vector<ValueId> truths;
  for (const bool is_whole : {false, true}) {
    const ValueId a = is_whole ? s.whole({2, 1, 5}, -9, 9) : s.input({2, 1, 5}, -3, 3);
    const ValueId b = is_whole ? s.whole({1, 3, 5}, -2, 3) : s.input({1, 3, 5}, -2, 2);
    std::vector<ValueId> numbers;
    for (int kind = Binary::kAdd; kind <= Binary::kLessEqual; ++kind) {
      if (!is_whole && kind >= Binary::kAnd && kind <= Binary::kXor) continue;
      (kind >= Binary::kEqual ? truths : numbers)
          .push_back(s.add(Binary{static_cast<Binary::Kind>(kind)}, {a, b}));
    }
    numbers.push_back(s.add(op::Select{}, {truths.back(), a, b}));
    show_joined(s, numbers);
  }
  truths.push_back(s.add(Binary{Binary::kXor}, {truths[1], truths[4]}));
  show_joined(s, truths);
}

void types(Sketch& s) {
  const ValueId x = s.input({2, 8}, -300, 300);
  const ValueId scale = s.constant({1, 8}, 1, 2);
  std::vector<ValueId> results;
  for (const DType dtype : {DType::kU8, DType::kI8}) {
    const ValueId zero = s.whole({1, 1}, 3, 100, dtype);
    const ValueId steps = s.show(op::Quantize{}, {x, scale, zero});
    results.push_back(s.add(op::Dequantize{}, {steps, scale, zero}));
  }
  for (const DType dtype : {DType::kI32, DType::kI16, DType::kBool}) {
    results.push_back(s.add(op::Cast{DType::kF32}, {s.add(op::Cast{dtype}, {x})}));
  }
  show_joined(s, results);
}

void movement(Sketch& s) {
  const ValueId x = s.input({2, 6, 5, 16});
  const ValueId turned = s.show(op::Transpose{{0, 3, 1, 2}}, {x});
  show_joined(s, {s.add(op::Slice{{1, 5, 0, 2}, {1, -2, 2, 3}, {1, 3, 3, 4}}, {x}),
                  s.add(op::Pad{{0, 1, 2, 0}, {1, 0, 1, 8}, 0.5}, {x}),
                  s.add(op::Expand{{2, 6, 5, 4}}, {s.channels(x, 3, 1)}),
                  s.add(op::Transpose{{2, 0, 1}}, {s.add(op::Reshape{{8, 4, 30}}, {turned})}),
                  s.add(op::Concat{2}, {x, x}), s.add(op::Gather{1}, {x, s.whole({2, 3}, -8, 8)}),
                  s.add(op::GatherElements{3}, {x, s.whole({2, 6, 5, 3}, -16, 15)})});
  s.show(op::Transpose{{0, 3, 1, 2}}, {s.add(op::Concat{3}, {s.channels(x, 1, 3), x})});
  const ValueId odd = s.input({2, 3, 16, 43});
  const ValueId sum = s.add(Binary{Binary::kAdd}, {s.channels(odd, 0, 41), s.channels(odd, 1, 41)});
  s.show(op::Transpose{{0, 3, 1, 2}}, {s.add(op::Concat{3}, {odd, sum})});
  s.show(op::ScatterElements{1}, {x, s.whole({2, 9, 5, 16}, -6, 5), s.input({2, 9, 5, 16})});
}

/// Backward steps into a padded row, whose offsets NVRTC has been seen to split wrongly.
void mirrored(Sketch& s) {
  const ValueId wide = s.conv(s.input({2, 13, 17, 16}), 58);
  s.show(s.conv(s.add(op::Slice{{0, 0, 16, 57}, {1, 1, -1, -2}, {2, 13, 17, 29}}, {wide}), 8));
}

void odd_outputs(Sketch& s) {
  const ValueId x = s.input({2, 3});
  s.show(x);
  s.show(s.constant({5}));
  s.show(s.show(op::Reshape{{6}}, {x}));
  const ValueId nothing = s.show(op::Slice{{0, 0}, {1, 1}, {2, 0}}, {x});
  s.show(op::Reduce{op::Reduce::kSum, {1}}, {nothing});
  s.show(Unary{Unary::kNeg}, {s.input({})});
}

void spatial(Sketch& s) {
  const ValueId x = s.input({1, 7, 9, 8});
  const op::Window window{{3, 2}, {2, 1}, {1, 2}, {1, 1}, {1, 0}};
  std::vector<ValueId> results;
  for (const auto kind : {op::Pool::kMax, op::Pool::kMean, op::Pool::kMeanWithPadding}) {
    results.push_back(s.add(op::Pool{kind, window}, {x}));
  }
  results.push_back(s.add(op::Upsample{{2, 3}}, {x}));
  results.push_back(
      s.add(op::Resample{2}, {x, s.whole({4, 2}, 0, 8, DType::kI32), s.constant({4, 2})}));
  const ValueId grid = s.input({1, 4, 3, 2}, -1.4F, 1.4F);
  results.push_back(s.add(op::GridSample{}, {x, grid}));
  results.push_back(s.add(op::GridSample{true, op::GridSample::kBorder, true}, {x, grid}));
  results.push_back(s.add(op::GridSample{false, op::GridSample::kReflection}, {x, grid}));
  results.push_back(
      s.add(op::Conv{window, 2, {Unary::kRelu}}, {x, s.input({6, 4, 3, 2}), s.constant({6})}));
  show_joined(s, results);
}

op::Pool square_max(int size, int stride = 1) {
  const int pad = size / 2;
  return {op::Pool::kMax, {{size, size}, {stride, stride}, {1, 1}, {pad, pad}, {pad, pad}}};
}

/// Chains of pools on halves, floats and bytes, with few channels and with many, and lone pools.
void pools(Sketch& s) {
  const auto chain = [&](ValueId x, const op::Pool& pool) {
    const ValueId once = s.add(pool, {x});
    return s.add(op::Concat{3}, {x, once, s.add(pool, {once})});
  };
  s.show(s.conv(chain(s.conv(s.input({1, 23, 13, 8}), 704), square_max(5)), 8));
  s.show(chain(s.input({2, 3, 9, 6}), {op::Pool::kMax, {{4, 6}, {1, 1}, {1, 1}, {0, 4}, {3, 1}}}));
  const ValueId x = s.conv(s.input({1, 15, 14, 8}), 16);
  s.show(s.conv(s.add(op::Concat{3}, {s.add(square_max(5), {x}), s.add(square_max(9), {x}),
                                      s.add(square_max(13), {x})}),
                8));
  s.show(square_max(3, 2), {s.input({1, 8, 7, 8}, -2, -1)});
  // Zeros around a map count in its maxima, unless a ReLU has left nothing below them.
  for (const Unary::Kind kind : {Unary::kRelu, Unary::kNeg}) {
    const ValueId map = s.add(Unary{kind}, {s.input({1, 5, 6, 8})});
    s.show(op::Pool{op::Pool::kMax, {.size = {2, 2}}},
           {s.add(op::Pad{{0, 0, 1, 0}, {0, 1, 1, 0}}, {map})});
  }
}

void bytes(Sketch& s) {
  for (const auto& [dtype, low] : {std::pair{DType::kI8, -128}, {DType::kU8, 0}}) {
    const ValueId x = s.whole({1, 6, 7, 32}, low, low + 255, dtype);
    s.show(op::Concat{3}, {s.add(op::Upsample{}, {s.add(square_max(3, 2), {x})}),
                           s.whole({1, 6, 8, 48}, low, low + 255, dtype)});
    s.show(square_max(5), {x});
  }
}

/// Means over maps that take one block, and several.
void global_pools(Sketch& s) {
  for (const Shape& shape : {Shape{1, 7, 7, 264}, {2, 56, 60, 24}, {1, 47, 53, 3}}) {
    s.show(op::Reduce{op::Reduce::kMean, {1, 2}}, {s.input(shape, 0, 1)});
  }
}

void lines(Sketch& s) {
  const ValueId x = s.input({3, 50, 72}, -2, 2);
  s.show(op::Softmax{2}, {x});
  s.show(op::Softmax{1}, {x});
  s.show(op::Reduce{op::Reduce::kMean, {0, 1}}, {x});
  s.show(op::Reduce{op::Reduce::kMax, {1, 2}}, {x});
  s.show(op::CumSum{1}, {s.whole({2, 45, 3}, -5, 5)});
  const ValueId y = s.input({4, 3, 16}, 0.5F, 1.5F);
  show_joined(s, {s.add(op::Softmax{2}, {y}), s.add(op::Softmax{1}, {y}),
                  s.add(op::Reduce{op::Reduce::kProduct, {1}}, {y}),
                  s.add(op::Reduce{op::Reduce::kMin, {2}}, {y})});
  s.show(op::LayerNorm{}, {s.input({7, 100}), s.constant({100}), s.constant({100})});
}

void top_k(Sketch& s) {
  s.show(op::TopK{1, 300}, {s.add(Unary{Unary::kRound}, {s.input({2, 5000}, -900, 900)})});
  s.show(op::TopK{0, 40, false}, {s.whole({90, 2}, -20, 20)});
  s.show(op::TopK{1, 2}, {s.input({70, 9})});
  s.show(op::TopK{1, 256}, {s.whole({1, 1100}, 0, 1, DType::kF32)});
  s.show(op::TopK{1, 33}, {s.input({3, 33})});
}

/// Lines that take several blocks, with many ties.
void long_lines(Sketch& s) {
  const ValueId x = s.add(Unary{Unary::kRound}, {s.input({2, 40003}, -3000, 3000)});
  s.show(op::TopK{1, 1000}, {x});
  s.show(op::TopK{1, 7, false}, {x});
  s.show(op::TopK{0, 600}, {s.whole({600}, -99, 99)});
  s.show(op::Reduce{op::Reduce::kMax, {1, 2}}, {s.input({2, 9000, 4})});
}

void compact(Sketch& s) {
  for (const auto& [length, share] :
       {std::pair{90001, 0.3F}, {1024, 1.0F}, {37, 0.5F}, {1100, 0.0F}}) {
    const ValueId bound = s.constant({1}, share, share);
    s.show(op::Compact{}, {s.add(Binary{Binary::kLess}, {s.input({length}, 0, 0.99F), bound})});
  }
}

/// Boxes of whole pixels within `extent`, so that some IoUs equal a threshold exactly.
ValueId boxes(Sketch& s, Shape shape, int extent, int least_size, int most_size) {
  shape.push_back(2);
  const ValueId corners = s.whole(shape, 0, extent, DType::kF32);
  const ValueId sizes = s.whole(shape, least_size, most_size, DType::kF32);
  return s.add(op::Concat{static_cast<int>(shape.size()) - 1},
               {corners, s.add(Binary{Binary::kAdd}, {corners, sizes})});
}

void nms(Sketch& s) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  // The limit ends it. Many scores are equal.
  s.show(op::Nms{-kInfinity, 0.5F, 1000},
         {boxes(s, {1, 4741}, 150, 8, 24), s.whole({1, 1, 4741}, -500, 500, DType::kF32)});
  // The boxes run out first, and some are empty or inside out.
  s.show(op::Nms{0.2F, 0.25F, 700}, {boxes(s, {2, 1300}, 60, -2, 20), s.input({2, 3, 1300})});
  // Nearly all scores are -infinity.
  const ValueId scores = s.input({1, 1, 30000}, -1, 0.01F);
  const ValueId masked = s.add(Unary{Unary::kLog}, {s.add(Unary{Unary::kRelu}, {scores})});
  s.show(op::Nms{-kInfinity, 0, 100}, {boxes(s, {1, 30000}, 400, 4, 30), masked});
  s.show(op::Nms{2, 0.5F, 3}, {boxes(s, {1, 5}, 9, 1, 9), s.input({1, 2, 5})});
}

void roi_align(Sketch& s) {
  const ValueId fine = s.input({2, 13, 17, 8});
  const ValueId coarse = s.input({1, 6, 9, 8});
  // They reach past every edge, and half of them are inside out.
  const ValueId anywhere = s.input({40, 4}, -9, 44);
  const ValueId sources = s.whole({40}, -1, 3);
  s.show(op::RoiAlign{{7, 7}, 2, false, {0.5F, 0.25F}}, {anywhere, sources, fine, coarse});
  s.show(op::RoiAlign{{2, 3}, 0, true, {0.5F, 0.25F}}, {anywhere, sources, fine, coarse});
  s.show(op::RoiAlign{{1, 2}, 0, false, {1}},
         {s.input({9, 4}, -300, 300), s.whole({9}, 0, 0), s.input({1, 5, 4, 3})});
}

/// An R-CNN's second stage. Its boxes are not numbers from the count on, and its pixels infinite.
void second_stage(Sketch& s) {
  const ValueId map = s.conv(s.input({1, 9, 11, 16}), 16, 3);
  const ValueId count = s.graph.add_constant(make_scalar<int64_t>(5));
  const auto with_rest = [&](ValueId x, double value) {
    Shape after(s.graph.shape(x).size());
    after[0] = 3;
    return s.add(op::Pad{Shape(after.size()), after, value}, {x});
  };
  const ValueId cut = s.add(op::RoiAlign{{4, 4}, 0, true, {1}},
                            {with_rest(boxes(s, {5}, 6, 1, 5), NAN), s.whole({8}, 0, 0), map});
  for (const ValueId rows : {cut, with_rest(s.input({5, 4, 4, 16}), INFINITY)}) {
    const ValueId head = s.conv(s.add(op::Counted{}, {rows, count}), 32, 3);
    s.show(op::Slice{{0, 0, 0, 0}, {1, 1, 1, 1}, {5, 4, 4, 32}}, {head});
  }
}

void products(Sketch& s) {
  s.show(op::MatMul{}, {s.input({2, 37, 45}), s.input({1, 45, 70})});
  s.show(op::MatMul{}, {s.input({40, 64}), s.add(op::Transpose{{1, 0}}, {s.input({24, 64})})});
  s.show(op::MatMul{}, {s.input({3, 5, 4}), s.input({3, 4, 2})});
}

/// With operands that are inputs, constants and views, and biases that are computed and packed.
void attention(Sketch& s) {
  s.show(op::Attention{2, 0.3F}, {s.constant({2, 21, 80}), s.input({2, 75, 80}),
                                  s.input({2, 75, 40}), s.input({2, 1, 1, 1, 75})});
  const ValueId all = s.conv(s.input({1, 6, 8, 16}), 96);
  std::vector<ValueId> operands;
  for (const int first : {0, 32, 64})
    operands.push_back(s.add(op::Reshape{{1, 48, 32}}, {s.channels(all, first, 32)}));
  operands.push_back(s.constant({1, 4, 2, 12, 12}));
  op::Attention windows{2, 0.25F, 4};
  for (int row = 0; row < 48; ++row) windows.order.push_back(row * 7 % 48);
  s.show(s.conv(s.add(op::Reshape{{1, 6, 8, 32}}, {s.add(windows, operands)}), 32));
}

void deformable_attention(Sketch& s) {
  for (const int depth : {16, 3}) {
    s.show(op::DeformableAttention{{{5, 7, 3}, {2, 4, 1}}},
           {s.input({2, 43, 2 * int64_t{depth}}), s.input({2, 9, 2, 4, 2}, -1.4F, 1.4F),
            s.add(op::Softmax{3}, {s.input({2, 9, 2, 4})})});
  }
  s.show(op::DeformableAttention{{{3, 3, 45}}},
         {s.input({1, 9, 8}), s.input({1, 5, 1, 45, 2}), s.input({1, 5, 1, 45})});
}

/// Convolutions of one input: a head's branches, a C3 block and an ELAN block.
void siblings(Sketch& s) {
  const ValueId x = s.conv(s.input({1, 6, 7, 8}), 16);
  const ValueId box = s.conv(x, 16, 3);
  const ValueId score = s.conv(x, 48, 3);
  s.show(s.conv(box, 16, 3));
  s.show(s.conv(score, 16, 3));
  const ValueId main = s.conv(x, 16);
  const ValueId shortcut = s.conv(x, 32);
  const ValueId y = s.conv(s.add(op::Concat{3}, {s.conv(main, 16, 3, 1, main), shortcut}), 16);
  const ValueId a = s.conv(y, 16);
  const ValueId b = s.conv(y, 16);
  s.show(s.conv(s.add(op::Concat{3}, {b, a, s.conv(b, 16, 3)}), 16));
}

/// A top-down path that adds, one that concatenates, and a transposed convolution.
void pyramid(Sketch& s) {
  const ValueId fine = s.conv(s.input({2, 8, 12, 8}), 16);
  const ValueId coarse = s.conv(fine, 32, 3, 2);
  s.show(s.conv(fine, 32, 3, 1, s.add(op::Upsample{}, {coarse})));
  s.show(s.conv(s.add(op::Concat{3}, {s.add(op::Upsample{}, {coarse}), fine}), 24));
  const ValueId blocks = s.add(op::Reshape{{2, 4, 6, 2, 32}}, {s.conv(coarse, 64)});
  const ValueId spread = s.add(op::Transpose{{0, 1, 3, 2, 4}}, {blocks});
  s.show(s.conv(s.add(op::Reshape{{2, 8, 12, 16}}, {spread}), 16, 3));
}

/// The levels of heads, joined as planes, and as rows that a further layer reads.
void joined_levels(Sketch& s) {
  const ValueId fine = s.conv(s.input({1, 8, 12, 8}), 16);
  const ValueId coarse = s.conv(fine, 16, 3, 2);
  const auto join = [&](int64_t filters, int size) {
    return s.add(op::Concat{1},
                 {s.add(op::Reshape{{1, 96, filters}}, {s.conv(fine, filters, size)}),
                  s.add(op::Reshape{{1, 24, filters}}, {s.conv(coarse, filters)})});
  };
  s.show(op::Transpose{{0, 2, 1}}, {s.add(op::Concat{2}, {join(5, 3), join(21, 1)})});
  s.show(s.conv(s.add(op::Reshape{{1, 1, 120, 24}}, {join(24, 3)}), 8));
}

/// A stem, a split block, a pool chain, and two branches that end in a head.
void detector(Sketch& s) {
  const ValueId stem =
      s.conv(s.add(op::Transpose{{0, 2, 3, 1}}, {s.input({1, 3, 24, 20})}), 16, 3, 2);
  const ValueId both = s.conv(stem, 32);
  const ValueId second = s.channels(both, 16, 16);
  const ValueId block = s.conv(
      s.add(op::Concat{3}, {s.channels(both, 0, 16), second, s.conv(second, 16, 3, 1, second)}),
      24);
  std::vector<ValueId> pools{s.conv(block, 16, 3, 2)};
  for (int i = 0; i < 3; ++i) pools.push_back(s.add(square_max(5), {pools.back()}));
  const ValueId coarse = s.conv(s.add(op::Concat{3}, pools), 16, 1, 1, s.constant({1, 6, 5, 16}));
  const ValueId fine = s.add(op::Concat{3}, {s.add(op::Upsample{}, {coarse}), block});
  s.show(s.conv(fine, 21));
  s.show(op::Transpose{{0, 3, 1, 2}}, {s.conv(coarse, 21, 3)});
}

}  // namespace

Sketch Sample::sketch() const {
  Sketch result;
  draw(result);
  return result;
}

const std::vector<Sample>& samples() {
  static const std::vector<Sample> all{{"unary", unary},
                                       {"binary", binary},
                                       {"types", types},
                                       {"movement", movement},
                                       {"mirrored", mirrored, true},
                                       {"odd_outputs", odd_outputs},
                                       {"spatial", spatial},
                                       {"pools", pools, true},
                                       {"bytes", bytes},
                                       {"global_pools", global_pools},
                                       {"lines", lines},
                                       {"top_k", top_k},
                                       {"long_lines", long_lines},
                                       {"compact", compact},
                                       {"nms", nms},
                                       {"roi_align", roi_align},
                                       {"second_stage", second_stage, true},
                                       {"products", products, true},
                                       {"attention", attention, true},
                                       {"deformable_attention", deformable_attention},
                                       {"siblings", siblings, true},
                                       {"pyramid", pyramid, true},
                                       {"joined_levels", joined_levels, true},
                                       {"detector", detector, true}};
  return all;
}

Sketch sample_named(std::string_view name) {
  return std::ranges::find(samples(), name, &Sample::name)->sketch();
}

}  // namespace besra::test
