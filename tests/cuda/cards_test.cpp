#include "backends/cuda/driver/cards.hpp"

#include <gmock/gmock.h>

#include "backends/cuda/driver/compiler.hpp"
#include "backends/cuda/pipeline/parameter_block.hpp"
#include "core/error.hpp"

namespace besra::cuda {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(Cards, OnlyHopperHasWgmma) {
  for (const int capability : {75, 80, 86, 87, 89, 90, 100, 110, 120}) {
    const DeviceInfo device = with_architecture({.capability = capability});
    EXPECT_EQ(device.has_wgmma, capability == 90) << capability;
    EXPECT_EQ(device.has_programmatic_launch, capability >= 90) << capability;
  }
}

TEST(Cards, ReachTheTeraflopsOfTheirDataSheets) {
  for (const auto& [name, teraflops] : {std::pair{"t4", 65}, {"a10", 125}, {"a100", 312}}) {
    const DeviceInfo card = card_named(name);
    EXPECT_NEAR(2e-6 * card.products_per_cycle(2) * card.multiprocessors * card.megahertz,
                teraflops, 1);
  }
}

TEST(Cards, MoveBytesAtTheirOwnBandwidth) {
  for (const auto& [name, milliseconds] : {std::pair{"t4", 3.36}, {"h100", 0.321}}) {
    const DeviceInfo card = card_named(name);
    EXPECT_NEAR(card.memory_cycles(1e9) / card.megahertz / 1000, milliseconds, milliseconds / 100);
  }
}

TEST(Cards, FindWorkBriefByTheirOwnSpeed) {
  DeviceInfo device = card_named("h100");
  EXPECT_TRUE(device.is_brief({.bytes = 1e7, .products = 1e9}));
  EXPECT_FALSE(device.is_brief({.bytes = 1e7, .products = 1e9, .element_bytes = 4}));
  device.gigabytes_per_second = 500;
  EXPECT_FALSE(device.is_brief({.bytes = 1e7, .products = 1e9}));
}

TEST(Limits, TakeAwayWhatTheSmallerCardLacks) {
  const DeviceInfo h100 = card_named("h100");
  EXPECT_TRUE(under_limits(h100, "").has_wgmma);
  for (const auto& [limits, card] :
       {std::pair{"mma", "h100"}, {"t4", "t4"}, {"a10", "a10"}, {"a100", "a100"}}) {
    const DeviceInfo device = under_limits(h100, limits);
    EXPECT_FALSE(device.has_wgmma || device.has_programmatic_launch);
    EXPECT_EQ(device.largest_cluster, 1);
    EXPECT_EQ(device.multiprocessors, 132);
    EXPECT_EQ(device.capability, card_named(card).capability);
    EXPECT_EQ(device.runs_ptx, device.capability != 90);
    EXPECT_EQ(device.has_async_copy, card_named(card).has_async_copy);
    EXPECT_EQ(device.shared_bytes_per_block, card_named(card).shared_bytes_per_block);
    EXPECT_THAT(device.name, HasSubstr(limits));
  }
}

TEST(Limits, RefuseAnUnknownCardAndALargerOne) {
  EXPECT_THAT([] { under_limits(card_named("h100"), "T5"); },
              ThrowsMessage<Error>(HasSubstr("must be mma, t4, a10 or a100, not 'T5'")));
  EXPECT_THAT([] { under_limits(card_named("a10"), "a100"); },
              ThrowsMessage<Error>(HasSubstr("the A10 does not")));
}

TEST(Limits, CompileForTheOlderArchitecture) {
  EXPECT_THAT(compile_kernel(deliver_kernel(), 75, CodeForm::kPtx).code,
              HasSubstr(".target sm_75"));
  EXPECT_EQ(nearest_capability(86), 86);
  EXPECT_THAT(nearest_capability(990), testing::AllOf(testing::Ge(90), testing::Lt(990)));
}

}  // namespace
}  // namespace besra::cuda
