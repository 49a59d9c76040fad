// The passes over counted tensors and the heads of two-stage detectors.
#include "passes/counted_rows.hpp"
#include "passes/passes.hpp"
#include "reference/reference.hpp"
#include "support/tensors.hpp"

namespace besra {
namespace {

using testing::ElementsAre;

constexpr int64_t kBoxes = 6;

class TwoStage : public testing::Test {
 protected:
  ValueId input(const Tensor& tensor) {
    inputs_.push_back(tensor);
    return graph_.add_input("x", type_of(tensor));
  }
  ValueId random_input(Shape shape, float low = -1, float high = 1) {
    return input(test::random_tensor(std::move(shape), ++seed_, low, high));
  }
  ValueId integers(const std::vector<int64_t>& values) { return input(make_vector(values)); }
  ValueId weights(Shape shape) {
    return graph_.add_constant(test::random_tensor(std::move(shape), ++seed_));
  }
  ValueId add(const Op& op, std::vector<ValueId> inputs) {
    return graph_.add(op, std::move(inputs));
  }
  ValueId zeros(const Shape& shape) {
    return add(op::Expand{shape},
               {graph_.add_constant(Tensor(DType::kF32, Shape(shape.size(), 1)))});
  }
  ValueId row_flags(unsigned bits) {
    const Tensor flags(DType::kBool, {kBoxes, 1, 1, 1});
    for (int row = 0; row < kBoxes; ++row) flags.values<bool>()[row] = (bits >> row & 1) != 0;
    return input(flags);
  }

  /// Channels first, as lowering leaves it. Two of the sources name no image.
  ValueId crops(int64_t side, int samples = 2) {
    const op::RoiAlign align{{2, 2}, samples, false, {static_cast<float>(side) / 32}};
    const ValueId map = add(op::Transpose{{0, 2, 3, 1}}, {random_input({2, 3, side, side})});
    return add(
        op::Transpose{{0, 3, 1, 2}},
        {add(align, {random_input({kBoxes, 4}, 0, 32), integers({0, 1, 2, -1, 1, 0}), map})});
  }

  ValueId conv(ValueId x, int filters) {
    const ValueId y = add(op::Conv{{.size = {2, 2}}},
                          {add(op::Transpose{{0, 2, 3, 1}}, {x}),
                           weights({filters, graph_.shape(x)[1], 2, 2}), weights({filters})});
    return add(op::Transpose{{0, 3, 1, 2}}, {y});
  }

  /// Optimises, and checks that the results stay the same.
  Graph optimized(std::vector<ValueId> outputs) {
    graph_.set_outputs(std::move(outputs));
    Graph result = optimize(graph_);
    const std::vector<Tensor> expected = reference::run(graph_, inputs_);
    const std::vector<Tensor> actual = reference::run(result, inputs_);
    for (std::size_t i = 0; i < expected.size(); ++i) {
      EXPECT_TRUE(test::all_close(actual[i], expected[i], 1e-5, 1e-5)) << to_string(result);
    }
    return result;
  }

  Graph graph_;
  std::vector<Tensor> inputs_;
  unsigned seed_ = 0;
};

/// The operators that make values of at least `rank` axes, but for reshapes, which cost nothing.
std::vector<std::string> operators(const Graph& graph, int rank) {
  std::vector<std::string> names;
  for (const Node& node : graph.nodes()) {
    if (node.as<op::Reshape>() == nullptr && graph.type(node.output()).rank() >= rank) {
      names.emplace_back(name_of(node.op));
    }
  }
  return names;
}

std::vector<std::string> counted_operators(const Graph& graph) {
  const std::vector<CountedRows> rows = find_counted_rows(graph);
  std::vector<std::string> names;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const Node& node = graph.nodes()[i];
    if (rows[i] && node.as<op::Reshape>() == nullptr) names.emplace_back(name_of(node.op));
  }
  return names;
}

TEST_F(TwoStage, LevelsThatAreSelectedByRowShareOneRoiAlign) {
  ValueId result = zeros({kBoxes, 3, 2, 2});
  for (const auto& [side, rows] : {std::pair{16, 0b001011U}, {8, 0b010110U}, {4, 0b000001U}}) {
    const ValueId level = add(op::Gather{0}, {crops(side), integers({5, 2, 3, 0, -2, 99})});
    result = add(op::Select{}, {row_flags(rows), level, result});
  }
  EXPECT_THAT(operators(optimized({result}), 4),
              ElementsAre("Transpose", "Transpose", "Transpose", "RoiAlign", "Transpose"));
}

TEST_F(TwoStage, LevelsThatAreJoinedShareOneRoiAlign) {
  const ValueId joined = add(op::Concat{0}, {crops(16), zeros({2, 3, 2, 2}), crops(8)});
  const ValueId result = add(op::Gather{0}, {joined, integers({13, 0, 2, 3, 7, 8, 10, 11, 1})});
  EXPECT_THAT(operators(optimized({result}), 4),
              ElementsAre("Transpose", "Transpose", "RoiAlign", "Transpose"));
}

// MMDeploy puts spare rows before the boxes, so that no level is empty, and then cuts them off.
TEST_F(TwoStage, SpareRowsDoNotKeepLevelsApart) {
  const ValueId spare = graph_.add_constant(Tensor(DType::kF32, {2, 3, 2, 2}));
  ValueId result = add(op::Concat{0}, {spare, zeros({kBoxes - 2, 3, 2, 2})});
  result = add(op::Select{}, {row_flags(0b011010), add(op::Unary{}, {crops(16)}), result});
  result = add(op::Select{}, {row_flags(0b100001), crops(8), result});
  result = add(op::Slice{{5, 0, 0, 0}, {-1, 1, 1, 1}, {4, 3, 2, 2}}, {result});
  result = add(op::Pad{{1, 0, 0, 0}, {2, 0, 0, 0}}, {result});
  EXPECT_THAT(operators(optimized({result}), 4),
              ElementsAre("Transpose", "Transpose", "RoiAlign", "Transpose"));
}

TEST_F(TwoStage, CropsThatDifferOrAreReadElsewhereStayApart) {
  const ValueId shared = crops(8);
  const Graph result = optimized(
      {add(op::Concat{0}, {crops(16), crops(8, 3)}), add(op::Concat{0}, {crops(16), shared}),
       shared, add(op::Select{}, {row_flags(0b101), crops(8), weights({1, 1, 1, 1})})});
  const std::vector<std::string> names = operators(result, 4);
  EXPECT_EQ(std::ranges::count(names, "RoiAlign"), 5);
  EXPECT_EQ(std::ranges::count(names, "Select"), 1);
}

TEST_F(TwoStage, ABoxHeadReadsItsCropsAsTheyAreStored) {
  const ValueId rows = add(op::Reshape{{kBoxes, 12}}, {crops(8)});
  const ValueId counted = add(op::Counted{}, {rows, input(make_scalar<int64_t>(4))});
  const ValueId product = add(op::MatMul{}, {counted, weights({12, 5})});
  const Graph result = optimized({add(op::Unary{op::Unary::kRelu}, {product})});
  EXPECT_THAT(operators(result, 0), ElementsAre("Transpose", "RoiAlign", "Counted", "Conv"));
  EXPECT_THAT(counted_operators(result), ElementsAre("RoiAlign", "Counted", "Conv"));
}

TEST_F(TwoStage, AMaskHeadStaysChannelsLast) {
  const ValueId counted = add(op::Counted{}, {crops(8), input(make_scalar<int64_t>(4))});
  const Graph result = optimized({add(op::Unary{op::Unary::kRelu}, {conv(counted, 4)})});
  EXPECT_THAT(operators(result, 0), ElementsAre("Transpose", "RoiAlign", "Counted", "Conv"));
}

TEST_F(TwoStage, NodesThatMixOrMaskRowsComputeAllOfThem) {
  const ValueId x =
      add(op::Counted{}, {random_input({kBoxes, 6, 1, 1}), input(make_scalar<int64_t>(4))});
  const ValueId other = random_input({kBoxes, 6, 1, 1});
  add(op::Select{}, {row_flags(0b1111), x, other});
  add(op::Binary{op::Binary::kMin}, {x, other});
  add(op::Concat{1}, {x, other});
  add(op::Concat{0}, {x, x});
  add(op::Softmax{0}, {x});
  add(op::Reduce{op::Reduce::kMax, {0}}, {x});
  add(op::Transpose{{1, 0, 2, 3}}, {x});
  add(op::Slice{{5, 0, 0, 0}, {-1, 1, 1, 1}, {kBoxes, 6, 1, 1}}, {x});
  add(op::Gather{0}, {x, integers({5, 4, 3, 2, 1, 0})});
  add(op::Pool{op::Pool::kMax, {.size = {2, 1}, .pad_after = {1, 0}}},
      {add(op::Reshape{{1, kBoxes, 6, 1}}, {x})});
  EXPECT_THAT(counted_operators(graph_), ElementsAre("Counted"));

  add(op::Binary{op::Binary::kAdd}, {other, x});
  add(op::Softmax{1}, {add(op::Concat{1}, {x, x})});
  EXPECT_THAT(counted_operators(graph_), ElementsAre("Counted", "Add", "Concat", "Softmax"));
}

TEST_F(TwoStage, AnNmsStopsAtWhatIsReadOfIt) {
  constexpr int64_t kCandidates = 40;
  const ValueId corners = random_input({1, kCandidates, 2}, 0, 30);
  const ValueId ends = add(op::Binary{op::Binary::kAdd}, {corners, random_input({1, 1, 2}, 4, 5)});
  const ValueId boxes = add(op::Concat{2}, {corners, ends});
  // As ONNX has it: a row of image, class and place for each box.
  const auto first_rows = [&](op::Slice slice, std::optional<int64_t> most) {
    const ValueId kept =
        add(op::Nms{-2, 0.5F, kCandidates}, {boxes, random_input({1, 1, kCandidates})});
    const ValueId rows =
        add(op::Concat{1}, {graph_.add_constant(Tensor(DType::kI64, {kCandidates, 2})),
                            add(op::Reshape{{kCandidates, 1}}, {kept})});
    const ValueId places = add(op::Gather{1}, {rows, graph_.add_constant(make_scalar<int64_t>(2))});
    ValueId count = add(op::Reshape{}, {kept + 1});
    if (most)
      count = add(op::Binary{op::Binary::kMin}, {count, graph_.add_constant(make_scalar(*most))});
    return std::vector{add(std::move(slice), {places}), count};
  };
  std::vector<ValueId> outputs;
  for (const auto& pair : {first_rows({{0}, {1}, {5}}, 5), first_rows({{2}, {3}, {4}}, 5),
                           first_rows({{0}, {1}, {5}}, 9), first_rows({{0}, {1}, {5}}, {}),
                           first_rows({{30}, {-1}, {5}}, 5)}) {
    outputs.insert(outputs.end(), pair.begin(), pair.end());
  }
  const Graph result = optimized(outputs);
  std::vector<int64_t> limits;
  for (const Node& node : result.nodes()) {
    if (const auto* nms = node.as<op::Nms>()) limits.push_back(nms->limit);
  }
  EXPECT_THAT(limits, ElementsAre(5, 12, 9, kCandidates, kCandidates));
}

TEST_F(TwoStage, ADeclinedFusionHasItsReason) {
  const ValueId shared = conv(random_input({1, 3, 2, 2}), 4);
  const ValueId twice = add(op::Unary{op::Unary::kRelu}, {conv(random_input({1, 3, 2, 2}), 4)});
  const Graph result =
      optimized({shared, add(op::Unary{op::Unary::kRelu}, {shared}),
                 add(op::Unary{op::Unary::kMish}, {twice}),
                 add(op::Unary{op::Unary::kSin}, {conv(random_input({1, 3, 2, 2}), 4)})});
  std::vector<std::string> lines;
  for (const auto& [id, reason] : find_declined_fusions(result)) {
    lines.push_back(fmt::format("{}: {}", name_of(result.producer(id)->op), reason));
  }
  EXPECT_THAT(lines, testing::UnorderedElementsAre(
                         testing::MatchesRegex("Relu: .*something else reads.*"),
                         testing::MatchesRegex("Mish: .*already has an activation"),
                         testing::MatchesRegex("Sin: .*no epilogue.*")));
}

}  // namespace
}  // namespace besra
