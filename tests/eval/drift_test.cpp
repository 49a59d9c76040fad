#include "eval/drift.hpp"

#include "backends/registry/registry.hpp"
#include "graph/rewrite.hpp"
#include "support/tensors.hpp"

namespace besra {
namespace {

/// The reference, but it takes tanh for the sigmoid.
class FaultyBackend : public Backend {
 public:
  std::unique_ptr<Program> compile(const Graph& graph) override {
    faulty_ = rewrite(graph, [](Rewriter& rewriter, const Node& node) {
      if (name_of(node.op) != "Sigmoid") return kNoValue;
      return rewriter.target().add(op::Unary{op::Unary::kTanh}, rewriter(node.inputs));
    });
    return reference_->compile(faulty_);
  }
  std::unique_ptr<Pipeline> compile(const DetectionGraph&) override { return nullptr; }
  std::unique_ptr<Backend> clone() const override { return nullptr; }

 private:
  Graph faulty_;
  std::unique_ptr<Backend> reference_ = make_backend({.backend = "reference"});
};

TEST(Drift, StartsAtTheFaultyLayer) {
  Graph graph;
  ValueId x = graph.add_input("x", {DType::kF32, {1, 40}});
  x = graph.add(op::Unary{op::Unary::kAbs}, {x}, "sound");
  x = graph.add(op::Unary{op::Unary::kSigmoid}, {x}, "faulty");
  const ValueId best = graph.add(op::TopK{1, 3}, {x}, "best");
  graph.set_outputs({graph.add(op::GatherElements{1}, {x, best + 1}, "picked")});
  const std::vector inputs{test::random_tensor({1, 40}, 1)};

  std::vector<Drift> worst = measure_drift(graph, inputs, *make_backend({}));
  ASSERT_EQ(worst.size(), 5);
  for (const Drift& drift : worst) EXPECT_LT(drift.error, 1e-6) << drift.layer;

  FaultyBackend faulty;
  keep_worst(worst, measure_drift(graph, inputs, faulty));
  ASSERT_EQ(worst.size(), 5);
  EXPECT_EQ(
      std::ranges::find_if(worst, [](const Drift& drift) { return drift.error > 1e-3; })->layer,
      "faulty");
  EXPECT_GT(worst.back().error, 1e-3);
}

TEST(Drift, RowsPastACountAreNoError) {
  Graph graph;
  const ValueId x = graph.add_input("x", {DType::kF32, {40}});
  const ValueId zero = graph.add_constant(Tensor(DType::kF32, {1}));
  const ValueId places =
      graph.add(op::Compact{}, {graph.add(op::Binary{op::Binary::kLess}, {zero, x})});
  const ValueId table = graph.add_constant(test::random_tensor({40, 1000}, 2));
  const ValueId rows =
      graph.add(op::Counted{}, {graph.add(op::Gather{0}, {table, places}), places + 1});
  graph.set_outputs({graph.add(op::Unary{op::Unary::kSigmoid}, {rows}, "counted")});
  const std::vector inputs{test::random_tensor({40}, 1)};
  const std::vector<Drift> drifts = measure_drift(graph, inputs, *make_backend({}));
  ASSERT_EQ(drifts.back().layer, "counted");
  for (const Drift& drift : drifts) EXPECT_LT(drift.error, 1e-6) << drift.layer;
}

}  // namespace
}  // namespace besra
