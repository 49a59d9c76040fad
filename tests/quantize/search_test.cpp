// Which layers the search leaves in float, on made-up losses.
#include "quantize/search.hpp"

#include <gmock/gmock.h>

namespace besra::quantize {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using testing::UnorderedElementsAre;

class FloatLayers : public testing::Test {
 protected:
  /// Each layer loses `loss`, and all cost the same.
  void make_layers(int count, double loss) {
    losses_.assign(count, loss);
    layers_.clear();
    for (int i = 0; i < count; ++i) {
      layers_.push_back(
          {.layer = i, .channels = {{std::to_string(i)}}, .flops = 1e6, .stored_elements = 1e3});
    }
  }

  std::vector<int> choose(int most_trials = 128) {
    Chosen all;
    for (const Target& layer : layers_) all.push_back(&layer);
    trials_ = 0;
    const auto loss_of = [&](const Chosen& some) {
      ++trials_;
      double loss = 0;
      for (const Target* layer : some) loss += losses_[layer->layer];
      return loss;
    };
    const auto noise_of = [](const Target&) { return 1; };
    std::vector<int> chosen;
    for (const Target* layer : choose_float_layers(all, {loss_of, noise_of, most_trials})) {
      chosen.push_back(layer->layer);
    }
    return chosen;
  }

  std::vector<Target> layers_;
  std::vector<double> losses_;
  int trials_ = 0;
};

TEST_F(FloatLayers, AreFoundInAFewTrials) {
  make_layers(400, 1e-7);
  losses_[37] = losses_[290] = 0.01;
  const std::vector<int> found = choose(24);
  EXPECT_LE(trials_, 25);
  EXPECT_THAT(found, testing::IsSupersetOf({37, 290}));
  EXPECT_LE(found.size(), 8);
  EXPECT_THAT(choose(), UnorderedElementsAre(37, 290));
}

TEST_F(FloatLayers, AreNoneWhereTheLossIsSpreadEvenly) {
  for (const double loss : {1e-5, 1e-4, 2e-3}) {
    make_layers(60, loss);
    for (int i = 0; i < 60; i += 4) losses_[i] *= 2;
    EXPECT_THAT(choose(), IsEmpty()) << loss;
  }
}

TEST_F(FloatLayers, AreNotWorthASmallGainNorManyTrials) {
  make_layers(60, 2e-5);
  losses_[7] = 4e-4;
  EXPECT_THAT(choose(), IsEmpty());
  EXPECT_LE(trials_, 6);
}

TEST_F(FloatLayers, AreManyWhereThatMendsALargeLoss) {
  make_layers(60, 1e-5);
  std::fill_n(losses_.begin(), 20, 0.01);
  EXPECT_EQ(choose().size(), 20);
}

TEST_F(FloatLayers, CostTheirMapsAsWellAsTheirArithmetic) {
  make_layers(60, 1e-5);
  losses_[3] = losses_[20] = losses_[40] = 0.004;
  layers_[20].flops *= 30;
  layers_[40].stored_elements *= 100;
  EXPECT_THAT(choose(), ElementsAre(3));
}

TEST_F(FloatLayers, ComeWithTheOtherReadersOfTheirInputs) {
  make_layers(60, 0);
  losses_[0] = 0.02;
  layers_[9].channels = {{"5"}, {"0"}};
  EXPECT_THAT(choose(), ElementsAre(0, 5, 9));
}

}  // namespace
}  // namespace besra::quantize
