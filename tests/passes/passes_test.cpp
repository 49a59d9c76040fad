#include "passes/passes.hpp"

#include <random>

#include "passes/axis_order.hpp"
#include "reference/reference.hpp"
#include "support/tensors.hpp"

namespace besra {
namespace {

using enum op::Binary::Kind;
using enum op::Unary::Kind;
using testing::ElementsAre;

/// Builds graphs the way lowering does: channels first, with transposes around each convolution.
class Passes : public testing::Test {
 protected:
  ValueId input(Shape shape) { return graph_.add_input("x", {DType::kF32, std::move(shape)}); }
  ValueId weights(Shape shape) {
    return graph_.add_constant(test::random_tensor(std::move(shape), ++seed_));
  }
  ValueId add(const Op& op, std::vector<ValueId> inputs) {
    return graph_.add(op, std::move(inputs));
  }
  ValueId apply(op::Unary::Kind kind, ValueId x) { return add(op::Unary{kind}, {x}); }
  ValueId combine(op::Binary::Kind kind, ValueId a, ValueId b) {
    return add(op::Binary{kind}, {a, b});
  }
  ValueId with_scalar(op::Binary::Kind kind, ValueId x, float value) {
    const Tensor scalar = make_tensor<float>(Shape(graph_.type(x).rank(), 1), {value});
    return combine(kind, x, graph_.add_constant(scalar));
  }
  ValueId conv(ValueId x, int filters, int size = 3) {
    const op::Window window{.size = {size, size},
                            .pad_before = {size / 2, size / 2},
                            .pad_after = {size / 2, size / 2}};
    const ValueId kernel = weights({filters, graph_.shape(x)[1], size, size});
    const ValueId y =
        add(op::Conv{window}, {add(op::Transpose{{0, 2, 3, 1}}, {x}), kernel, weights({filters})});
    return add(op::Transpose{{0, 3, 1, 2}}, {y});
  }

  /// Optimises, checks that the results stay the same, and returns the operators that are left,
  /// but for reshapes, which cost nothing.
  std::vector<std::string> optimized(std::vector<ValueId> outputs) {
    graph_.set_outputs(std::move(outputs));
    const Graph result = optimize(graph_);
    std::vector<Tensor> inputs;
    for (const ValueId id : graph_.inputs())
      inputs.push_back(test::random_tensor(graph_.shape(id), ++seed_, -3, 3));
    const std::vector<Tensor> expected = reference::run(graph_, inputs);
    const std::vector<Tensor> actual = reference::run(result, inputs);
    for (std::size_t i = 0; i < expected.size(); ++i) {
      EXPECT_TRUE(test::all_close(actual[i], expected[i], 1e-4, 1e-4))
          << to_string(graph_) << to_string(result);
    }
    std::vector<std::string> names;
    for (const Node& node : result.nodes()) {
      if (node.as<op::Reshape>() == nullptr) names.emplace_back(name_of(node.op));
    }
    return names;
  }

  ValueId random_step(std::mt19937& random, const std::vector<ValueId>& earlier);

  Graph graph_;
  unsigned seed_ = 0;
};

TEST_F(Passes, ABottleneckBecomesTwoConvolutionsBetweenTwoTransposes) {
  const auto block = [&](ValueId x) {
    const ValueId scaled = combine(kMul, conv(x, 4), weights({1, 4, 1, 1}));
    const ValueId normalised = combine(kAdd, scaled, weights({1, 4, 1, 1}));
    return combine(kMul, normalised, apply(kSigmoid, normalised));
  };
  const ValueId x = input({1, 4, 5, 6});
  EXPECT_THAT(optimized({combine(kAdd, x, block(block(x)))}),
              ElementsAre("Transpose", "Conv", "Conv", "Transpose"));
}

TEST_F(Passes, AResultThatIsReadTwiceIsNotFused) {
  const ValueId y = conv(input({1, 2, 1, 1}), 3);
  EXPECT_THAT(optimized({apply(kRelu, y), y}), ElementsAre("Conv", "Relu"));
}

TEST_F(Passes, NoActivationIsMovedBeforeAResidualThatFollowsOne) {
  const ValueId x = input({1, 3, 1, 1});
  EXPECT_THAT(optimized({apply(kSigmoid, combine(kAdd, apply(kRelu, conv(x, 3)), x))}),
              ElementsAre("Conv", "Sigmoid"));
}

TEST_F(Passes, ALinearLayerWithGeluAndResidualIsOneConvolution) {
  const ValueId x = input({2, 5, 8});
  const ValueId y = combine(kAdd, weights({1, 1, 8}), add(op::MatMul{}, {x, weights({1, 8, 8})}));
  const ValueId gate = with_scalar(kAdd, apply(kErf, with_scalar(kDiv, y, std::sqrt(2.0F))), 1);
  EXPECT_THAT(optimized({combine(kAdd, with_scalar(kMul, combine(kMul, y, gate), 0.5F), x)}),
              ElementsAre("Conv"));
}

TEST_F(Passes, ActivationsAreToldByWhatTheyCompute) {
  const ValueId x = input({64});
  const auto hard_swish = [&](float shift) {
    const ValueId gate = add(op::Unary{kClip, 0, 6}, {with_scalar(kAdd, x, shift)});
    return with_scalar(kDiv, combine(kMul, x, gate), 6);
  };
  const ValueId softplus = apply(kLog, with_scalar(kAdd, apply(kExp, x), 1));
  EXPECT_THAT(optimized({hard_swish(3), combine(kMul, apply(kTanh, softplus), x),
                         combine(kMax, x, with_scalar(kMul, x, 0.1F))}),
              testing::UnorderedElementsAre("HardSwish", "Mish", "LeakyRelu"));
  EXPECT_THAT(optimized({hard_swish(3.01F)}), ElementsAre("Add", "Clip", "Mul", "Div"));
}

TEST_F(Passes, AGuardAgainstZeroOrOneIsNoPartOfAnActivation) {
  const ValueId x = input({64});
  EXPECT_THAT(optimized({add(op::Unary{kClip, 1e-6F, 1}, {apply(kSigmoid, x)})}),
              ElementsAre("Sigmoid", "Clip"));
  EXPECT_THAT(optimized({add(op::Unary{kClip, 0, 1 - 1e-6F}, {apply(kSigmoid, x)})}),
              ElementsAre("Sigmoid", "Clip"));
  EXPECT_THAT(optimized({with_scalar(kAdd, add(op::Unary{kClip, 0, 6}, {x}), 1e-6F)}),
              ElementsAre("Clip", "Add"));
}

TEST_F(Passes, AWrittenOutLayerNormBecomesOne) {
  const ValueId x = input({3, 16});
  const op::Reduce mean{op::Reduce::kMean, {1}};
  const ValueId centred = combine(kSub, x, add(mean, {x}));
  const ValueId variance = add(mean, {with_scalar(kPow, centred, 2)});
  const ValueId y = combine(kDiv, centred, apply(kSqrt, with_scalar(kAdd, variance, 0.1F)));
  EXPECT_THAT(optimized({combine(kAdd, combine(kMul, y, weights({1, 16})), weights({1, 16}))}),
              ElementsAre("LayerNorm"));
}

TEST_F(Passes, FocusAndPaddingFoldIntoTheConvolution) {
  const ValueId x = conv(input({1, 1, 8, 6}), 3);
  std::vector<ValueId> phases;
  for (const int phase : {0, 1, 2, 3}) {
    phases.push_back(add(op::Slice{{0, 0, phase % 2, phase / 2}, {1, 1, 2, 2}, {1, 3, 4, 3}}, {x}));
  }
  const ValueId y = conv(add(op::Concat{1}, phases), 5);
  EXPECT_THAT(optimized({conv(add(op::Pad{{0, 0, 0, 1}, {0, 0, 2, 0}}, {y}), 1)}),
              ElementsAre("Conv", "Conv", "Conv"));
}

TEST_F(Passes, AFocusOnTheInputFoldsToo) {
  const ValueId x = input({1, 3, 8, 6});
  const auto phase = [&](int y, int z) {
    return add(op::Slice{{0, 0, y, z}, {1, 1, 2, 2}, {1, 3, 4, 3}}, {x});
  };
  const ValueId focus = add(op::Concat{1}, {phase(0, 0), phase(1, 0), phase(0, 1), phase(1, 1)});
  EXPECT_THAT(optimized({conv(focus, 1)}), ElementsAre("Transpose", "Conv"));
}

TEST_F(Passes, AChannelShuffleStaysChannelsLast) {
  const ValueId groups = add(op::Reshape{{1, 2, 3, 4, 5}}, {conv(input({1, 1, 4, 5}), 6)});
  const ValueId shuffled = add(op::Transpose{{0, 2, 1, 3, 4}}, {groups});
  EXPECT_THAT(optimized({conv(add(op::Reshape{{1, 6, 4, 5}}, {shuffled}), 1)}),
              ElementsAre("Conv", "Transpose", "Conv"));
}

ValueId Passes::random_step(std::mt19937& random, const std::vector<ValueId>& earlier) {
  const auto below = [&](int64_t n) { return static_cast<int>(random() % n); };
  const ValueId x = earlier.back();
  Shape shape = graph_.shape(x);
  const int rank = static_cast<int>(shape.size());
  const int axis = below(rank);
  switch (below(12)) {
    case 0:
    case 1: {
      AxisOrder order = identity_order(rank);
      std::shuffle(order.begin(), order.end(), random);
      return add(op::Transpose{order}, {x});
    }
    case 2:
    case 3: {
      Shape to(2 + below(3), 1);
      int64_t rest = element_count(shape);
      for (int factor = 2; rest > 1; ++factor) {
        for (; rest % factor == 0; rest /= factor) to[below(std::ssize(to))] *= factor;
      }
      return add(op::Reshape{to}, {x});
    }
    case 4: {
      op::Slice slice{Shape(rank, 0), Shape(rank, 1), shape};
      slice.start[axis] = below(shape[axis]);
      slice.step[axis] = below(2) == 0 ? 1 : -1;
      slice.shape[axis] =
          slice.step[axis] > 0 ? shape[axis] - slice.start[axis] : slice.start[axis] + 1;
      return add(slice, {x});
    }
    case 5:
      return add(op::Concat{axis}, {x, apply(kTanh, x)});
    case 6:
      return add(op::Softmax{axis}, {x});
    case 7:
      return combine(kSub, x, add(op::Reduce{op::Reduce::kMax, {axis}}, {x}));
    case 8:
      return add(op::Gather{axis},
                 {x, graph_.add_constant(make_vector<int64_t>({-1, below(shape[axis])}))});
    case 9:
      return rank == 4 ? apply(kTanh, conv(x, 1 + below(4), 1 + 2 * below(2))) : x;
    case 10: {
      Shape one_axis(rank, 1);
      one_axis[axis] = shape[axis];
      return combine(static_cast<op::Binary::Kind>(below(3)), weights(one_axis), x);
    }
    default:
      return combine(kAdd, x, *std::ranges::find_if(earlier, [&](ValueId id) {
                       return graph_.shape(id) == shape;
                     }));
  }
}

TEST_F(Passes, RandomGraphsKeepTheirResults) {
  for (unsigned seed = 0; seed < 400 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    graph_ = {};
    std::vector<ValueId> values{conv(input({1 + seed % 2, 2, 4, 3}), 6)};
    for (int step = 0; step < 10; ++step) values.push_back(random_step(random, values));
    optimized({values.back(), values[seed % values.size()]});
  }
}

}  // namespace
}  // namespace besra
