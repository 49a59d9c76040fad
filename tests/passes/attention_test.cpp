// Seeded random spellings of attention, optimised against unoptimised on the reference.
#include "spelling.hpp"

namespace besra {
namespace {

using enum op::Binary::Kind;
using test::Spelling;
using testing::ElementsAre;
using testing::HasSubstr;

/// Attention with no scale, bias or mask, on [B,H,N,D]. `change` gets the scores.
ValueId plain_attention(Spelling& s, const std::vector<ValueId>& parts,
                        const std::function<ValueId(ValueId)>& change = std::identity()) {
  const ValueId scores = change(s.add(op::MatMul{}, {parts[0], s.swap_last(parts[1])}));
  const ValueId result = s.add(op::MatMul{}, {s.add(op::Softmax{3}, {scores}), parts[2]});
  const Shape heads = s.shape(result);
  return s.reshape(s.transpose(result, {0, 2, 1, 3}), {heads[0], heads[2], heads[1] * heads[3]});
}

ValueId rounded(Spelling& s, ValueId x) {
  const ValueId zero = s.constant(Tensor(DType::kI8, Shape(s.shape(x).size(), 1)));
  const ValueId step = s.number(x, 0.05F);
  return s.add(op::Dequantize{}, {s.add(op::Quantize{}, {x, step, zero}), step, zero});
}

const Node& attention_in(const Graph& graph) {
  const auto found = std::ranges::find_if(
      graph.nodes(), [](const Node& node) { return node.as<op::Attention>() != nullptr; });
  require(found != graph.nodes().end(), "no attention in {}", to_string(graph));
  return *found;
}

TEST(Attention, EverySpellingBecomesOneNodeBetweenTwoProducts) {
  for (unsigned seed = 0; seed < 200 && !HasFailure(); ++seed) {
    Spelling s(seed);
    const ValueId x = s.input({1 + s.pick(3), 2 + s.pick(4), 6});
    const ValueId y = s.attend(s.project(x, 1 + s.pick(3), 2 + s.pick(4)));
    auto left = s.optimized({s.linear(y, 6)});
    EXPECT_EQ(left["Attention"], 1) << s.text();
    EXPECT_EQ(left["Conv"], 2) << s.text();
    EXPECT_EQ(left["MatMul"] + left["Softmax"] + left["Exp"], 0) << s.text();
  }
}

TEST(Attention, IsFusedWhereTheMovesDoNotCancel) {
  for (unsigned seed = 0; seed < 100 && !HasFailure(); ++seed) {
    Spelling s(seed);
    const Shape heads{1 + s.pick(2), 1 + s.pick(3), 1 + s.pick(4), 1 + s.pick(4)};
    const int64_t keys = 2 + s.pick(3);
    std::vector<ValueId> parts;
    for (int i = 0; i < 3; ++i) {
      AxisOrder order = identity_order(4);
      for (int axis = 1; axis < 4; ++axis) std::swap(order[axis], order[s.pick(axis + 1)]);
      const Shape wanted{heads[0], heads[1], i == 0 ? heads[2] : keys, heads[3]};
      parts.push_back(s.transpose(s.input(permuted(wanted, inverse(order))), order));
    }
    EXPECT_EQ(s.optimized({s.attend(parts)})["Attention"], 1) << s.text();
  }
}

TEST(Attention, AVitBlockIsSevenNodes) {
  for (unsigned seed = 0; seed < 6; ++seed) {
    Spelling s(seed);
    ValueId x = s.input({2, 5, 8});
    const auto add_scaled = [&](ValueId y) {
      x = s.combine(kAdd, x, s.combine(kMul, s.linear(y, 8), s.weights({1, 1, 8})));
    };
    add_scaled(plain_attention(s, s.project(s.layer_norm(x), 2, 4), [&](ValueId scores) {
      return s.combine(kAdd, s.scaled(scores, 0.5F), s.constant(Tensor(DType::kF32, {2, 1, 5, 5})));
    }));
    const ValueId hidden = s.linear(s.layer_norm(x), 12);
    add_scaled(
        s.combine(kMul, hidden, s.add(op::Unary{op::Unary::kSigmoid}, {s.scaled(hidden, 1.702F)})));
    s.optimized({x});
    EXPECT_THAT(s.work(),
                ElementsAre("LayerNorm", "Conv", "Attention", "Conv", "LayerNorm", "Conv", "Conv"));
    EXPECT_EQ(attention_in(s.result()).inputs.size(), 3);
    const Node& norm = s.result().nodes().front();
    EXPECT_THAT(to_vector<float>(s.result().constant(norm.inputs[1])), testing::Each(1));
    EXPECT_THAT(to_vector<float>(s.result().constant(norm.inputs[2])), testing::Each(0));
  }
}

TEST(Attention, ALayerNormKeepsAScaleThatWouldOverflowTheWeights) {
  Spelling s(0);
  const ValueId scale = s.constant(make_vector<float>({1, 1e6F, 1}));
  s.optimized({s.linear(s.add(op::LayerNorm{}, {s.input({4, 3}), scale, s.weights({3})}), 5)});
  EXPECT_THAT(to_vector<float>(s.result().constant(s.result().nodes().front().inputs[1])),
              ElementsAre(1, 1e6F, 1));
}

/// Swin's attention on [B,Y,X,C], in windows of `side` that are shifted by `shift`. Also gives the
/// result before the windows are put back.
std::array<ValueId, 2> attend_in_windows(Spelling& s, ValueId x, int64_t side, int64_t shift) {
  const Shape map = s.shape(x);
  const int64_t down = map[1] / side;
  const int64_t across = map[2] / side;
  const int64_t area = side * side;
  const AxisOrder swap{0, 1, 3, 2, 4, 5};
  x = s.reshape(s.roll(s.roll(x, 1, shift), 2, shift), {map[0], down, side, across, side, map[3]});
  x = s.reshape(s.transpose(x, swap), {map[0] * down * across, area, map[3]});
  const ValueId rows = plain_attention(s, s.project(x, 2, 3), [&](ValueId scores) {
    const Shape flat = s.shape(scores);
    scores = s.combine(kAdd, scores, s.weights({1, 2, area, area}));
    if (shift == 0) return scores;
    scores = s.reshape(scores, {map[0], down * across, 2, area, area});
    return s.reshape(s.combine(kAdd, scores, s.weights({1, down * across, 1, area, area})), flat);
  });
  const ValueId windows = s.linear(rows, map[3]);
  x = s.reshape(s.transpose(s.reshape(windows, {map[0], down, across, side, side, map[3]}), swap),
                map);
  return {s.roll(s.roll(x, 1, (map[1] - shift) % map[1]), 2, (map[2] - shift) % map[2]), windows};
}

TEST(Attention, ShiftedWindowsNeedNoCopies) {
  for (unsigned seed = 0; seed < 40 && !HasFailure(); ++seed) {
    Spelling s(seed);
    const int64_t side = 2 + s.pick(2);
    const ValueId x = s.input({1 + s.pick(2), side * (1 + s.pick(5)), side * (1 + s.pick(5)), 4});
    const ValueId y = attend_in_windows(s, s.layer_norm(x), side, s.pick(2))[0];
    s.optimized({s.combine(kAdd, x, y)});
    EXPECT_THAT(s.work(), ElementsAre("LayerNorm", "Conv", "Attention", "Conv")) << s.text();
    const Shape bias = s.result().shape(attention_in(s.result()).inputs[3]);
    EXPECT_LE(bias[0] * bias[1], s.shape(x)[1] * s.shape(x)[2] / side / side) << s.text();
  }
}

TEST(Attention, WindowsStayWhereSomethingReadsThem) {
  Spelling s(0);
  const auto [map, windows] = attend_in_windows(s, s.input({2, 4, 6, 4}), 2, 1);
  EXPECT_EQ(s.optimized({map, windows})["Attention"], 1);
}

TEST(Attention, RowsThatAreShuffledAndPutBackKeepTheirResults) {
  int without_shuffles = 0;
  for (unsigned seed = 0; seed < 120 && !HasFailure(); ++seed) {
    Spelling s(seed);
    const Shape shape{1 + s.pick(3), 1 + s.pick(4), 4};
    const int64_t count = shape[0] * shape[1];
    AxisOrder order = identity_order(static_cast<int>(count));
    for (int i = 1; i < count; ++i) std::swap(order[i], order[s.pick(i + 1)]);
    const auto shuffled = [&](ValueId id, const AxisOrder& rows) {
      const ValueId places = s.constant(make_vector(rows).to(DType::kI64));
      return s.reshape(s.add(op::Gather{0}, {s.reshape(id, {count, 4}), places}), shape);
    };
    const ValueId first = shuffled(s.input(shape), order);
    ValueId x = s.attend(s.project(first, 2, 2));
    std::vector<ValueId> outputs;
    for (int64_t step = s.pick(4); step > 0; --step) {
      // The last five tie a result to the place of its row.
      const std::function<ValueId()> steps[] = {
          [&] { return s.layer_norm(x); },
          [&] { return s.combine(kAdd, x, first); },
          [&] { return s.combine(kMul, x, shuffled(s.input(shape), order)); },
          [&] { return rounded(s, s.add(op::Softmax{2}, {s.roll(x, 2, 1)})); },
          [&] { return s.add(op::Softmax{1}, {x}); },
          [&] { return s.combine(kAdd, x, s.weights({1, shape[1], 4})); },
          [&] { return s.combine(kAdd, x, s.input(shape)); },
          [&] { return s.roll(x, 1, shape[1] / 2); },
          [&] { return outputs.emplace_back(x); }};
      x = steps[s.pick(std::ssize(steps))]();
    }
    outputs.push_back(shuffled(x, inverse(order)));
    const int gathers = s.optimized(outputs)["Gather"];
    if (count > 5 && gathers == 0) ++without_shuffles;
  }
  EXPECT_GT(without_shuffles, 10);
}

TEST(Attention, RotaryPositionsNeedNoTransposes) {
  Spelling s(3);
  std::vector<ValueId> parts = s.project(s.input({2, 5, 8}), 3, 4);
  for (const int i : {0, 1}) {
    const ValueId turned = s.add(
        op::Concat{3}, {s.scaled(s.slice(parts[i], 3, 2, 2), -1), s.slice(parts[i], 3, 0, 2)});
    parts[i] = s.combine(kAdd, s.combine(kMul, parts[i], s.weights({1, 1, 5, 4})),
                         s.combine(kMul, turned, s.weights({1, 1, 5, 4})));
  }
  auto left = s.optimized({plain_attention(s, parts)});
  EXPECT_EQ(left["Attention"], 1);
  EXPECT_EQ(left["Transpose"], 0) << s.text();
}

TEST(Attention, AMaskOfKeysStaysOneRowAndIsComputedOnce) {
  Spelling s(0);
  ValueId x = s.input({2, 5, 8});
  const ValueId pads = s.add(op::Expand{{2, 2, 5, 5}}, {s.input({2, 1, 1, 5})});
  for (int layer = 0; layer < 2; ++layer) {
    x = plain_attention(s, s.project(x, 2, 4), [&](ValueId scores) {
      const ValueId flags = s.combine(kLess, pads, s.constant(Tensor(DType::kF32, {1, 1, 5, 1})));
      return s.add(op::Select{}, {flags, s.number(scores, -1e9F), scores});
    });
  }
  auto left = s.optimized({x});
  EXPECT_EQ(left["Attention"], 2);
  EXPECT_EQ(left["Select"], 1) << s.text();
  EXPECT_THAT(s.result().shape(attention_in(s.result()).inputs[3]), ElementsAre(2, 1, 1, 1, 5));
}

TEST(Attention, AQuickGeluBeforeAQuantizeIsAnEpilogue) {
  Spelling s(0);
  const ValueId hidden = s.linear(rounded(s, s.layer_norm(s.input({1, 5, 8}))), 12);
  const ValueId gate = s.add(op::Unary{op::Unary::kSigmoid}, {s.scaled(hidden, 1.702F)});
  s.optimized({s.linear(rounded(s, s.combine(kMul, hidden, gate)), 8)});
  EXPECT_THAT(s.work(), ElementsAre("LayerNorm", "Quantize", "Dequantize", "Conv", "Quantize",
                                    "Dequantize", "Conv"));
}

TEST(Attention, TokensFromAChannelsFirstMapAreTransposedOnce) {
  Spelling s(0);
  const ValueId x = s.swap_last(s.input({1, 8, 5}));
  const ValueId y = s.linear(s.combine(kAdd, x, s.input({1, 5, 8})), 8);
  EXPECT_EQ(s.optimized({s.layer_norm(s.combine(kAdd, x, y))})["Transpose"], 1) << s.text();
}

TEST(Attention, SaysWhyItStaysApart) {
  const auto reasons = [](bool is_read, const std::function<ValueId(Spelling&, ValueId)>& change) {
    Spelling s(0);
    std::vector<ValueId> outputs;
    const ValueId y = plain_attention(s, s.project(s.input({1, 5, 8}), 2, 4), [&](ValueId scores) {
      if (is_read) outputs.push_back(scores);
      return change(s, scores);
    });
    outputs.push_back(y);
    EXPECT_EQ(s.optimized(outputs)["Attention"], 0);
    std::string text;
    for (const auto& [id, reason] : find_declined_fusions(s.result())) text += reason;
    return text;
  };
  EXPECT_THAT(reasons(false, rounded), HasSubstr("scores or weights are quantised"));
  EXPECT_THAT(reasons(true, [](Spelling&, ValueId scores) { return scores; }),
              HasSubstr("not attention: something else reads its scores"));
  EXPECT_THAT(reasons(false, [](Spelling& s, ValueId scores) { return s.mask(scores, 0); }),
              HasSubstr("too high to be a plain mask"));
  EXPECT_THAT(
      reasons(false, [](Spelling& s, ValueId x) { return s.mask(s.mask(x, -1e5F), -1e9F); }),
      HasSubstr("too high to be a plain mask"));
  EXPECT_THAT(reasons(false,
                      [](Spelling& s, ValueId x) {
                        return s.combine(kAdd, s.mask(x, -1e5F), s.weights({1, 1, 5, 5}));
                      }),
              HasSubstr("too high to be a plain mask"));
  EXPECT_THAT(reasons(false, [](Spelling& s,
                                ValueId x) { return s.combine(kMul, x, s.weights({1, 1, 5, 5})); }),
              HasSubstr("not only scaled, shifted and masked"));
}

TEST(Simplify, DropsASelectOrAScatterThatTakesOneInputWhole) {
  Spelling s(0);
  const ValueId x = s.input({2, 2});
  const auto scattered = [&](const std::vector<int64_t>& places) {
    return s.add(op::ScatterElements{0},
                 {s.weights({2, 2}), s.constant(make_tensor({2, 2}, places)), x});
  };
  const ValueId never = s.constant(Tensor(DType::kBool, {2, 1}));
  s.optimized({s.add(op::Select{}, {never, s.number(x, 0), scattered({0, 0, 1, 1})}),
               scattered({0, 1, 1, 0})});
  EXPECT_THAT(s.work(), ElementsAre("ScatterElements"));
}

TEST(JoinMoves, KeepsTheResultsOfRandomChains) {
  for (unsigned seed = 0; seed < 300 && !HasFailure(); ++seed) {
    Spelling s(seed);
    ValueId x = s.input({2, 3, 4, 6});
    for (int step = 0; step < 6; ++step) {
      Shape shape = s.shape(x);
      const int axis = static_cast<int>(s.pick(4));
      const int other = static_cast<int>(s.pick(4));
      const int64_t start = s.pick(shape[axis]);
      const int64_t kind = s.pick(5);
      if (kind == 0) {
        const int64_t factor = shape[axis] % 2 == 0 ? 2 : shape[axis];
        shape[axis] /= factor;
        shape[other] *= factor;
        x = s.reshape(x, shape);
      } else if (kind == 1) {
        x = s.slice(x, axis, start, 1 + s.pick(shape[axis] - start));
      } else if (kind == 2 && start > 0) {
        x = s.add(op::Concat{axis}, {s.slice(x, axis, 0, start), s.slice(x, axis, start, 1)});
      } else if (kind == 3 && shape[axis] == 1) {
        shape[axis] = 3;
        x = s.add(op::Expand{shape}, {x});
      } else {
        AxisOrder order = identity_order(4);
        std::swap(order[axis], order[other]);
        x = s.transpose(s.roll(x, axis, kind == 3 ? start : 0), order);
      }
    }
    // Moves are joined only in graphs that have attention.
    s.optimized({x, plain_attention(s, std::vector(3, s.input({1, 1, 2, 2})))});
  }
}

}  // namespace
}  // namespace besra
