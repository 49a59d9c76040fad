#include "backends/cpu/lazy_branches.hpp"

#include "detect/sparse_head.hpp"
#include "detect/stages.hpp"
#include "reference/reference.hpp"
#include "trial.hpp"

namespace besra::test {
namespace {

constexpr int kRows = 23;
constexpr int kColumns = 31;
constexpr int kAnchors = 2;
constexpr int kClasses = 3;

/// A trunk with a class branch, and a box branch of four layers that comes first in the graph.
struct TwoBranches {
  explicit TwoBranches(int seed) : trial(seed) {
    const op::Unary silu{op::Unary::kSilu};
    const Shape shape{1, kRows, kColumns, 8};
    inputs = {trial.values(shape, -2, 2)};
    const ValueId trunk = trial.conv(trial.input(shape), 24, {{}, 1, silu});
    hidden = trial.conv(trunk, 24, {same(3), seed % 3 == 0 ? 24 : 1, silu});
    ValueId x = trial.conv(hidden, 24, {same(seed % 2 == 0 ? 3 : 5), 1, silu});
    x = trial.conv(trial.conv(x, 24, {same(3), 1, silu}), 4 * kAnchors,
                   {same(1 + seed / 2 % 2 * 2)});
    trial.graph.set_outputs({x, trial.conv(trunk, kAnchors * kClasses)});

    decoding.classes = kClasses;
    decoding.add({.rows = kRows,
                  .columns = kColumns,
                  .classes = {1, 0, kClasses, kAnchors * kClasses, 1, Field::kSigmoid},
                  .class_channels = kClasses,
                  .boxes = {0, 0, 4, 4 * kAnchors}},
                 std::vector<Prior>(kAnchors));
  }

  std::vector<Candidate> candidates(const std::vector<Tensor>& outputs,
                                    const Selection& selection) const {
    std::vector<const float*> data(outputs.size());
    std::ranges::transform(outputs, data.begin(),
                           [](const Tensor& t) { return t.values<float>().data(); });
    return find_candidates(decoding, data, selection);
  }

  cpu::LazyNetwork compile() { return {trial.graph, decoding, machine, pool, weights}; }

  Trial trial;
  std::vector<Tensor> inputs;
  ValueId hidden = kNoValue;
  Decoding decoding;
  cpu::Machine machine{active_isa()};
  ThreadPool pool{3};
  cpu::WeightCache weights;
};

Tensor corners_and_scores(const std::vector<Candidate>& candidates) {
  std::vector<float> corners;
  for (const Candidate& c : candidates) {
    corners.insert(corners.end(),
                   {c.outline.x1, c.outline.y1, c.outline.x2, c.outline.y2, c.score});
  }
  return make_vector(corners);
}

TEST(LazyNetwork, GivesTheBoxesOfAFullRunAndSkipsTheOthers) {
  for (int seed = 0; seed < 6; ++seed) {
    TwoBranches model(seed);
    cpu::LazyNetwork network = model.compile();
    ASSERT_EQ(network.lazy_convolutions(), 4);
    const std::vector<Tensor> full = reference::run(model.trial.graph, model.inputs);
    std::vector<Candidate> all = model.candidates(full, {.score = 0});
    std::ranges::sort(all, ranks_before);

    for (const int count : {1, 0, 2, 7, 15, 40, 120, 1200, 3}) {
      const Selection selection{.score =
                                    count == 0 ? 1 : (all[count - 1].score + all[count].score) / 2};
      const std::vector<Tensor> outputs{model.trial.values(full[0].shape(), NAN, NAN),
                                        full[1].clone()};
      network.run(model.inputs, outputs, selection);
      ASSERT_TRUE(all_close(corners_and_scores(model.candidates(outputs, selection)),
                            corners_and_scores(model.candidates(full, selection)), 1e-4))
          << "seed " << seed << ", " << count << " candidates";
      const auto skipped =
          std::ranges::count_if(outputs[0].values<float>(), [](float x) { return std::isnan(x); });
      EXPECT_TRUE(count > 3 || 2 * skipped > outputs[0].size()) << skipped;
    }
  }
}

TEST(LazyNetwork, ComputesTheObjectnessOfAJointOutputFirst) {
  TwoBranches model(1);
  Graph& graph = model.trial.graph;
  constexpr int kValues = 15;
  graph.set_outputs({model.trial.conv(model.hidden, kAnchors * kValues)});
  Level& level = model.decoding.levels[0];
  level.boxes = {0, 0, kValues, kAnchors * kValues};
  level.objectness = {0, 4, kValues, kAnchors * kValues, 1, Field::kSigmoid};
  level.classes = {0, 5, kValues, kAnchors * kValues, 1, Field::kSigmoid};
  const std::vector<Tensor> full = reference::run(graph, model.inputs);
  std::vector<Candidate> all = model.candidates(full, {.score = 0});
  std::ranges::sort(all, ranks_before);
  const Selection some{.score = (all[9].score + all[10].score) / 2};
  const Tensor expected = corners_and_scores(model.candidates(full, some));

  separate_objectness(graph, model.decoding);
  cpu::LazyNetwork network = model.compile();
  EXPECT_EQ(network.lazy_convolutions(), 1);
  // Stale values that would pass if they were read.
  const std::vector<Tensor> outputs{model.trial.values(full[0].shape(), 99, 99),
                                    Tensor(DType::kF32, {1, kRows, kColumns, kAnchors})};
  network.run(model.inputs, outputs, some);
  EXPECT_TRUE(all_close(corners_and_scores(model.candidates(outputs, some)), expected, 1e-4));
  network.run(model.inputs, outputs, {.score = 0});
  EXPECT_TRUE(all_close(outputs[0], full[0], 1e-4));
}

TEST(LazyNetwork, ComputesInFullWhatTheScoresDependOn) {
  TwoBranches model(1);
  Graph& graph = model.trial.graph;
  graph.set_outputs({graph.outputs()[0], model.trial.conv(model.hidden, kAnchors * kClasses)});
  EXPECT_EQ(model.compile().lazy_convolutions(), 3);
  model.decoding.levels[0].objectness = model.decoding.levels[0].boxes;
  EXPECT_EQ(model.compile().lazy_convolutions(), 1) << "the classes alone";
}

TEST(LazyNetwork, ComputesInFullBoxesThatAreNotInTheirCellsPixels) {
  TwoBranches model(1);
  model.decoding.levels[0].boxes = {0, 0, 4 * kRows * kColumns, 1, kRows * kColumns};
  EXPECT_EQ(model.compile().lazy_convolutions(), 0);
}

}  // namespace
}  // namespace besra::test
