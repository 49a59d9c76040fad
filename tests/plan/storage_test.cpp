#include "plan/storage.hpp"

#include <random>

#include "plan/memory_plan.hpp"
#include "support/tensors.hpp"

namespace besra {
namespace {

using testing::ElementsAre;

class Views : public testing::Test {
 protected:
  ValueId relu(ValueId x) { return graph_.add(op::Unary{op::Unary::kRelu}, {x}); }
  ValueId columns(ValueId x, int64_t start, int64_t count) {
    return graph_.add(op::Slice{{0, start}, {1, 1}, {5, count}}, {x});
  }
  ValueId join(std::vector<ValueId> parts) { return graph_.add(op::Concat{1}, std::move(parts)); }
  Storage assign(std::vector<ValueId> outputs, int64_t alignment = 1) {
    graph_.set_outputs(std::move(outputs));
    return assign_storage(
        graph_, {alignment, [](const Node& node) { return node.as<op::Unary>() != nullptr; }});
  }

  Graph graph_;
  ValueId input_ = graph_.add_input("x", {DType::kF32, {5, 8}});
};

TEST_F(Views, SplittingAndJoiningAgainCopiesNothing) {
  const ValueId whole = relu(input_);
  const ValueId first = columns(whole, 0, 4);
  const ValueId second = columns(whole, 4, 4);
  const ValueId branch = relu(second);
  const Storage storage = assign({join({first, second, branch})});
  EXPECT_THAT(storage.is_free, ElementsAre(false, true, true, false, true));
  EXPECT_EQ(storage.views[second].offset, 4);
  EXPECT_EQ(storage.views[branch].offset, 8);
  EXPECT_EQ(storage.views[whole].row_stride, 12);
  const Storage::Buffer& buffer = storage.buffers[storage.views[whole].buffer];
  EXPECT_EQ(buffer.output, 0);
  EXPECT_EQ(buffer.first_node, 0);
}

TEST_F(Views, AValueLiesInOnlyOnePlace) {
  const ValueId part = relu(input_);
  const Storage storage = assign({join({part, part, input_})});
  const Node& concat = graph_.nodes().back();
  EXPECT_FALSE(storage.is_free.back());
  EXPECT_TRUE(storage.is_in_place(graph_, concat, 0));
  EXPECT_FALSE(storage.is_in_place(graph_, concat, 1));
  EXPECT_FALSE(storage.is_in_place(graph_, concat, 2));
}

TEST_F(Views, MisalignedSlicesAndDenseReadersGetCopies) {
  const ValueId misaligned = relu(columns(input_, 2, 4));
  const ValueId dense = graph_.add(op::Softmax{1}, {columns(input_, 4, 4)});
  EXPECT_THAT(assign({misaligned, dense}, 4).is_free, testing::Each(false));
}

TEST_F(Views, AReshapedOutputIsWrittenWhereItIsWanted) {
  const ValueId result = relu(input_);
  const Storage storage =
      assign({graph_.add(op::Reshape{{40}}, {result}), graph_.add(op::Reshape{{40}}, {input_})});
  EXPECT_EQ(storage.buffers[storage.views[result].buffer].output, 0);
  EXPECT_EQ(std::ranges::count(storage.is_free, true), 1);
}

TEST(MemoryPlan, ReusesMemoryButNeverWhileItIsAlive) {
  std::mt19937 random(1);
  std::vector<Lifetime> buffers;
  std::size_t total = 0;
  for (int step = 0; step < 200; ++step) {
    buffers.push_back({1 + random() % 1000, step, step + static_cast<int>(random() % 6)});
    total += buffers.back().bytes;
  }
  const MemoryPlan plan = plan_memory(buffers, 64);
  EXPECT_LT(plan.bytes, total / 10);
  for (std::size_t a = 0; a < buffers.size(); ++a) {
    EXPECT_EQ(plan.offsets[a] % 64, 0);
    EXPECT_LE(plan.offsets[a] + buffers[a].bytes, plan.bytes);
    for (std::size_t b = a + 1; b < buffers.size() && buffers[b].first <= buffers[a].last; ++b) {
      EXPECT_TRUE(plan.offsets[a] + buffers[a].bytes <= plan.offsets[b] ||
                  plan.offsets[b] + buffers[b].bytes <= plan.offsets[a]);
    }
  }
}

}  // namespace
}  // namespace besra
