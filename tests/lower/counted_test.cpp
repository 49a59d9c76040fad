// Graphs with counted tensors against the same networks interpreted at their true shapes.
#include <random>

#include "export/raise.hpp"
#include "lower/lower.hpp"
#include "network/writer.hpp"
#include "passes/passes.hpp"
#include "reference/reference.hpp"
#include "support/tensors.hpp"

namespace besra {
namespace {

/// Writes random layers on a list [n, 4], whose n depends on data. Each gives such a list again.
class ListProgram {
 public:
  explicit ListProgram(unsigned seed) : random_(seed) {
    const std::string x = w_.input({"x", DType::kF32, {12, 4}});
    list_ = filtered(x);
    for (int step = 0; step < 4; ++step) list_ = next(x);
    w_.output(list_, {"list"});
    w_.output(summary(), {"summary"});
  }

  Network finish() && { return std::move(w_).finish(); }

 private:
  using Name = const std::string&;

  int pick(int count) { return static_cast<int>(random_() % count); }
  std::string column(Name x) { return w_.gather(x, w_.integer(pick(8) - 4), 1); }
  std::string passes(Name x) {
    return w_.add("Greater", {column(x), w_.scalar(static_cast<float>(pick(7) - 3) / 3)});
  }
  std::string places(Name x) { return w_.transpose(w_.add("NonZero", {passes(x)}), {1, 0}); }
  std::string rows(Name x) { return w_.extents(x, 0, 1); }

  std::string filtered(Name x) {
    switch (pick(3)) {
      case 0:
        return w_.add("Compress", {x, passes(x)}, {{"axis", int64_t{0}}});
      case 1:
        return w_.add("GatherND", {x, places(x)});
      default:
        return w_.gather(x, w_.squeeze(places(x), {1}));
    }
  }

  std::string suppressed() {
    const std::string scores =
        w_.unsqueeze(w_.transpose(w_.slice(list_, 1, 0, 1 + pick(3)), {1, 0}), {0});
    const std::string kept = w_.add("NonMaxSuppression",
                                    {w_.unsqueeze(list_, {0}), scores, w_.ints({1 + pick(6)}),
                                     w_.floats({0.1F}), w_.floats({-0.5F})},
                                    {{"center_point_box", int64_t{0}}});
    return w_.gather(list_, w_.gather(kept, w_.integer(2), 1));
  }

  std::string unless_empty() {
    const auto body = [&](const char* type) {
      return std::make_shared<const Network>(
          Network{.outputs = {{"r"}},
                  .layers = {{.type = type, .inputs = {list_, list_}, .outputs = {"r"}}}});
    };
    Network twice = *body("Concat");
    twice.layers[0].attributes["axis"] = int64_t{0};
    return w_.add(
        "If", {w_.add("Less", {w_.add("Size", {list_}), w_.integer(13)})},
        {{"then_branch", std::make_shared<const Network>(twice)}, {"else_branch", body("Mul")}});
  }

  std::string next(Name x) {
    Name list = list_;
    switch (pick(17)) {
      case 0:
        return filtered(list);
      case 1:
        return w_.concat(pick(2) == 0 ? Names{list, filtered(x)} : Names{x, list, x}, 0);
      case 2:
        return w_.add("Slice", {list, w_.ints({pick(9) - 4}), w_.ints({pick(15) - 5}), w_.ints({0}),
                                w_.ints({1 + pick(3)})});
      case 3:
        return w_.add("Slice", {x, rows(list), w_.ints({Writer::kEnd})});
      case 4: {
        const std::string k = w_.add("Min", {rows(list), w_.ints({1 + pick(6)})});
        const Names best =
            w_.add_many("TopK", {column(list), k}, 2, {{"largest", int64_t{pick(2)}}});
        return w_.gather(list, best[1]);
      }
      case 5:
        return w_.reshape(w_.transpose(list, {1, 0}), {-1, 4});
      case 6:
        return w_.transpose(w_.reshape(list, {4, -1}), {1, 0});
      case 7:
        return w_.add("Sub", {list, w_.add("ReduceSum", {list, w_.ints({0})})});
      case 8:
        return w_.softmax(list, 0);
      case 9: {
        const std::string missing = w_.add("Sub", {w_.ints({9}), rows(list)});
        return w_.add("Pad", {list, w_.concat({w_.ints({pick(2), 0}), missing, w_.ints({0})}, 0),
                              w_.scalar(2)});
      }
      case 10: {
        const std::string chosen = places(list);
        return w_.add("ScatterND",
                      {list, chosen, w_.add("Neg", {w_.add("GatherND", {list, chosen})})});
      }
      case 11: {
        const std::string chosen = places(list);
        const std::string updates = w_.add("GatherND", {list, chosen});
        return w_.add("ScatterElements",
                      {w_.add("ConstantOfShape", {w_.add("Shape", {list})}),
                       w_.add("Expand", {chosen, w_.add("Shape", {updates})}), updates});
      }
      case 12: {
        const std::string numbers =
            w_.add("Range", {w_.integer(0), w_.extent(list, 0), w_.integer(1)});
        return w_.add("Add", {list, w_.unsqueeze(w_.cast(numbers, DType::kF32), {1})});
      }
      case 13: {
        const std::string pairs = w_.add("MatMul", {list, w_.transpose(list, {1, 0})});
        return w_.add("Tanh", {w_.add("MatMul", {w_.add("Trilu", {pairs}), list})});
      }
      case 14:
        return w_.add("Tile", {list, w_.ints({2, 1})});
      case 15:
        return suppressed();
      default:
        return unless_empty();
    }
  }

  std::string summary() {
    if (pick(2) == 0) return w_.add("NonZero", {w_.add("Less", {list_, w_.scalar(0)})});
    const std::string padded = w_.concat({list_, w_.weight(test::random_tensor({1, 4}, 1))}, 0);
    return w_.concat(
        {w_.add("ReduceMean", {padded}, {{"axes", Ints{0}}}),
         w_.add("ReduceMin", {padded}, {{"axes", Ints{0}}}), w_.gather(padded, w_.ints({-1}))},
        0);
  }

  std::mt19937 random_;
  Writer w_;
  std::string list_;
};

TEST(CountedTensors, AgreeWithTheInterpreterOnRandomPrograms) {
  const Shape shape{12, 4};
  int empty = 0;
  for (unsigned seed = 0; seed < 120; ++seed) {
    SCOPED_TRACE(seed);
    const Network network = ListProgram(seed).finish();
    const Lowered lowered = lower(network, {&shape, 1});
    ASSERT_FALSE(lowered.interpreted) << lowered.interpreted->layers.front().type;
    const Graph optimized = optimize(lowered.graph);
    const Network written = raise(lowered.graph);
    ASSERT_FALSE(lower(written, {&shape, 1}).interpreted);
    for (const float highest : {-0.9F, 0.3F, 2.0F}) {
      const std::array inputs{test::random_tensor(shape, seed, -1.5F, highest)};
      const std::vector<Tensor> expected = interpret(network, inputs);
      empty += expected[0].size() == 0 ? 1 : 0;
      for (const auto& results : {reference::run(lowered.graph, inputs),
                                  reference::run(optimized, inputs), interpret(written, inputs)}) {
        const std::vector<Tensor> actual = lowered.finish(results);
        ASSERT_EQ(actual.size(), 2);
        ASSERT_TRUE(test::all_close(actual[0], expected[0]));
        ASSERT_TRUE(test::all_close(actual[1], expected[1]));
      }
    }
  }
  EXPECT_THAT(empty, testing::AllOf(testing::Gt(12), testing::Lt(240)));
}

TEST(CountedTensors, LeaveAShapeWithoutABoundToTheInterpreter) {
  Writer w;
  const std::string x = w.input({"x", DType::kI64, {}});
  w.output(w.add("Range", {w.integer(0), x, w.integer(1)}), {"y"});
  const Shape scalar;
  const Lowered lowered = lower(std::move(w).finish(), {&scalar, 1});
  ASSERT_TRUE(lowered.interpreted);
  const std::array inputs{make_scalar<int64_t>(3)};
  EXPECT_THAT(to_vector<int64_t>(lowered.finish(reference::run(lowered.graph, inputs))[0]),
              testing::ElementsAre(0, 1, 2));
}

}  // namespace
}  // namespace besra
