// Each section and key, against values worked out from Darknet's formulas.

#include <numeric>
#include "model_files.hpp"

namespace besra::test {
namespace {

using Layers = ModelFiles;

Floats counting(int count) {
  Floats values(count);
  std::iota(values.begin(), values.end(), 0.0F);
  return values;
}

std::string conv(const std::string& keys) { return "[convolutional]\nactivation=linear\n" + keys; }
double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

TEST_F(Layers, Activations) {
  const std::map<std::string, double (*)(double)> formulas = {
      {"linear", [](double x) { return x; }},
      {"logistic", sigmoid},
      {"sigmoid", sigmoid},
      {"relu", [](double x) { return std::max(x, 0.0); }},
      {"relu6", [](double x) { return std::clamp(x, 0.0, 6.0); }},
      {"leaky", [](double x) { return x > 0 ? x : 0.1 * x; }},
      {"revleaky", [](double x) { return x > 0 ? x : 0.1 * x; }},
      {"relie", [](double x) { return x > 0 ? x : 0.01 * x; }},
      {"ramp", [](double x) { return x > 0 ? 1.1 * x : 0.1 * x; }},
      {"elu", [](double x) { return x > 0 ? x : std::expm1(x); }},
      {"selu", [](double x) { return 1.0507 * (x > 0 ? x : 1.6732 * std::expm1(x)); }},
      {"tanh", [](double x) { return std::tanh(x); }},
      {"loggy", [](double x) { return 2 * sigmoid(x) - 1; }},
      {"swish", [](double x) { return x * sigmoid(x); }},
      {"silu", [](double x) { return x * sigmoid(x); }},
      {"mish", [](double x) { return x * std::tanh(std::log1p(std::exp(x))); }},
      {"hard_mish", [](double x) { return x > 0 ? x : (x > -2 ? x * x / 2 + x : 0); }},
      {"gelu",
       [](double x) { return x / 2 * (1 + std::tanh(0.797885 * x + 0.035677 * x * x * x)); }},
      {"hardtan", [](double x) { return std::clamp(x, -1.0, 1.0); }},
      {"lhtan", [](double x) { return x < 0 ? 0.001 * x : (x > 1 ? 0.001 * (x - 1) + 1 : x); }},
      {"plse",
       [](double x) {
         return x < -4 ? 0.01 * (x + 4) : (x > 4 ? 0.01 * (x - 4) + 1 : x / 8 + 0.5);
       }},
      {"stair",
       [](double x) {
         const double whole = std::floor(x);
         return std::floor(x / 2) + (std::fmod(whole, 2) == 0 ? 0 : x - whole);
       }},
      {"hardswish", [](double x) { return x * std::clamp(x + 3, 0.0, 6.0) / 6; }},
      {"hardsigmoid", [](double x) { return std::clamp(x + 3, 0.0, 6.0) / 6; }},
      {"softplus", [](double x) { return std::log1p(std::exp(x)); }},
  };
  const Floats input{-100, -7.5F, -2.5F, -1.25F, -0.25F, 0, 0.5F, 1.75F, 4.5F, 7, 100};
  for (const auto& [name, formula] : formulas) {
    Floats expected;
    for (const float x : input) expected.push_back(static_cast<float>(formula(x)));
    const std::string key = "activation=" + name;
    EXPECT_THAT(run("[activation]\n" + key, {1, 1, 11}, input), is_near(expected)) << name;
    EXPECT_THAT(run("[conv]\n" + key, {1, 1, 11}, input, {0, 1}), is_near(expected)) << name;
  }
}

TEST_F(Layers, ActivationsAcrossChannels) {
  const std::string start = "[activation]\nactivation=normalize_channels";
  EXPECT_THAT(run(start, {3, 1, 1}, {-2, 1, 3}), is_near({0, 0.25F, 0.75F}));
  const Floats logits{0, std::log(3.0F)};
  EXPECT_THAT(run(start + "_softmax", {2, 1, 1}, logits), is_near({0.25F, 0.75F}));
  EXPECT_THAT(run(start + "_softmax_maxval", {2, 1, 1}, {200, 200 + logits[1]}),
              is_near({0.25F, 0.75F}));
}

TEST_F(Layers, ConvolutionIsLogisticByDefault) {
  EXPECT_THAT(run("[convolutional]", {1, 1, 1}, {1}, {-2, 2}), is_near({0.5F}));
}

TEST_F(Layers, ConvolutionGeometry) {
  const Floats sums{0, 1, 1, 1, 1, 1, 1, 1, 1, 1};  // The bias, then the kernel.
  const auto sum = [&](const std::string& keys) {
    return run(conv("size=3\n" + keys), {1, 3, 3}, counting(9), sums);
  };
  EXPECT_THAT(sum(""), is_near({36}));
  EXPECT_THAT(sum("pad=1"), is_near({8, 15, 12, 21, 36, 27, 20, 33, 24}));
  EXPECT_THAT(sum("pad=5\npadding=2\nstride=2"), is_near({8, 12, 20, 24}));
  EXPECT_THAT(sum("padding=2\nstride=4"), is_near({0, 2, 6, 8}));
  EXPECT_THAT(sum("pad=1\nstride_x=2"), is_near({8, 12, 21, 27, 20, 24}));
  EXPECT_THAT(sum("pad=1\nstride_y=2"), is_near({8, 15, 12, 20, 33, 24}));
  EXPECT_THAT(sum("pad=1\ndilation=2"), is_near({16, 8, 16, 8, 4, 8, 16, 8, 16}));
  EXPECT_THAT(run(conv("dilation=3"), {1, 1, 2}, {1, 2}, {0, 2}), is_near({2, 4}));
}

TEST_F(Layers, Antialiasing) {
  EXPECT_THAT(run(conv("stride=2\nantialiasing=1"), {1, 2, 2}, {16, 32, 48, 64}, {0, 1}),
              is_near({4 + 4 + 6 + 4}));
  EXPECT_THAT(run("[maxpool]\nsize=2\nstride=2\nantialiasing=2", {1, 2, 2}, {8, 4, 0, 0}),
              is_near({(8 + 4) / 4.0F}));
}

TEST_F(Layers, ConvolutionWeights) {
  const Floats values{10, 20, 1, 2, 3, 4};
  EXPECT_THAT(run(conv("filters=2"), {2, 1, 1}, {1, 100}, values), is_near({211, 423}));
  EXPECT_THAT(run(conv("filters=2\nflipped=1"), {2, 1, 1}, {1, 100}, values), is_near({311, 422}));
  EXPECT_THAT(run(conv("filters=2\ngroups=2"), {4, 1, 1}, {1, 2, 3, 4}, values), is_near({15, 45}));
  EXPECT_THAT(run(conv("") + conv("share_index=-1"), {1, 1, 1}, {1}, {1, 2}), is_near({7}));
  EXPECT_THAT(run(conv("") + conv("dontload=1\n[route]\nlayers=0"), {1, 1, 1}, {1}, {1, 2}),
              is_near({3}));
  EXPECT_THAT([&] { run(conv("dontload=1\n") + conv(""), {1, 1, 1}, {1}, {1, 2}); },
              fails_with("dontload=1"));
}

TEST_F(Layers, BatchNormalization) {
  // A variance of 9e-5 makes the divisor 0.01 only with an epsilon of 1e-5 under the root.
  for (const char* key : {"batch_normalize=1", "cbn=1"}) {
    EXPECT_THAT(run(conv(key), {1, 1, 1}, {1}, {5, 0.02F, 1, 9e-5F, 4}), is_near({11}));
  }
  EXPECT_THAT(run(conv("batch_normalize=1\ndontloadscales=1"), {1, 1, 1}, {0.01F}, {5, 1}),
              is_near({5 + std::sqrt(10.0F)}));
  EXPECT_THAT(run("[batchnorm]", {1, 1, 1}, {4}, {5, 0.02F, 1, 9e-5F}), is_near({11}));
  // pjreddie's has no bias.
  EXPECT_THAT(run("[batchnorm]", {1, 1, 1}, {4}, {0.02F, 1, 9e-5F}), is_near({6}));
}

TEST_F(Layers, Connected) {
  const std::string layer = "[connected]\nactivation=linear\n";
  const Floats values{10, 20, 1, 2, 3, 4};
  EXPECT_THAT(run(layer + "output=2", {1, 1, 2}, {1, 100}, values), is_near({211, 423}));
  EXPECT_THAT(run(layer + "batch_normalize=1", {1, 1, 1}, {1}, {5, 4, 0.02F, 1, 9e-5F}),
              is_near({11}));
  // A version past 1000 marks transposed matrices, and has the short header.
  const fs::path cfg = write(net(2, 1, 1) + layer + "output=2");
  folder_.write("model.weights", weights_file(values).replace(0, 8, "\xE9\x03\0\0", 4));
  EXPECT_THAT(run_file(cfg, {1, 1, 2}, {1, 100}), is_near({311, 422}));
}

TEST_F(Layers, Pooling) {
  EXPECT_THAT(run("[maxpool]\nstride=2", {1, 3, 3}, counting(9)), is_near({4, 5, 7, 8}));
  EXPECT_THAT(run("[max]\nsize=2", {1, 2, 2}, {-1, -2, -3, -4}), is_near({-1, -2, -3, -4}));
  // The first window starts at -1, where SAME_UPPER would start it at 0.
  EXPECT_THAT(run("[maxpool]\nsize=3\nstride=2", {1, 1, 4}, counting(4)), is_near({1, 3}));
  EXPECT_THAT(run("[maxpool]\nsize=2\npadding=0\nstride_y=2", {1, 3, 3}, counting(9)),
              is_near({4, 5}));
  EXPECT_THAT(run("[maxpool]\nmaxpool_depth=1\nout_channels=2", {5, 1, 1}, {1, -7, 3, -5, 2}),
              is_near({3, -5}));
  EXPECT_THAT(run("[avgpool]", {2, 2, 2}, counting(8)), is_near({1.5F, 5.5F}));
  EXPECT_THAT(run("[local_avgpool]\nsize=2", {1, 2, 2}, counting(4)), is_near({1.5F, 2, 2.5F, 3}));
}

TEST_F(Layers, Upsample) {
  EXPECT_THAT(run("[upsample]", {1, 1, 2}, {1, 2}), is_near({1, 1, 2, 2, 1, 1, 2, 2}));
  EXPECT_THAT(run("[upsample]\nstride=3\nscale=.5", {1, 1, 1}, {4}), is_near(Floats(9, 2)));
}

TEST_F(Layers, ThreeReorgs) {
  EXPECT_THAT(run("[reorg3d]\nstride=2", {4, 2, 2}, counting(16)),
              is_near({0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15}));
  EXPECT_THAT(run("[reorg]\nstride=2", {4, 2, 2}, counting(16)),
              is_near({0, 2, 8, 10, 1, 3, 9, 11, 4, 6, 12, 14, 5, 7, 13, 15}));
  EXPECT_THAT(run("[reorg]", {4, 2, 2}, counting(16)),
              is_near({0, 4, 8, 12, 2, 6, 10, 14, 1, 5, 9, 13, 3, 7, 11, 15}));
  EXPECT_THAT(run("[reorg3d]\nstride=2\n[reorg]\nstride=2\nreverse=1", {4, 2, 2}, counting(16)),
              is_near(counting(16)));
}

/// Layer 0 is the input, and layer 1 is ten times it.
std::string two_layers() { return "[dropout]\nprobability=.5\n[upsample]\nstride=1\nscale=10\n"; }

TEST_F(Layers, Route) {
  const auto route = [&](const std::string& keys) {
    return run(two_layers() + "[route]\n" + keys, {4, 1, 1}, {1, 2, 3, 4});
  };
  EXPECT_THAT(route("layers=-2"), is_near({1, 2, 3, 4}));
  EXPECT_THAT(route("layers=-1, 0"), is_near({10, 20, 30, 40, 1, 2, 3, 4}));
  EXPECT_THAT(route("layers=0,1\ngroups=2\ngroup_id=1"), is_near({3, 4, 30, 40}));
  write_engine(folder_ / "groups.besra", folder_ / "model.cfg");
  EXPECT_THAT(run_file(folder_ / "groups.besra", {4, 1, 1}, {1, 2, 3, 4}), is_near({3, 4, 30, 40}));
}

TEST_F(Layers, Shortcut) {
  const auto shortcut = [&](const std::string& keys, const Floats& weights = {}) {
    return run(two_layers() + "[shortcut]\n" + keys, {2, 1, 1}, {1, -2}, weights);
  };
  EXPECT_THAT(shortcut("from=-2"), is_near({11, -22}));
  EXPECT_THAT(shortcut("from=0,1\nactivation=relu"), is_near({21, 0}));
  EXPECT_THAT(shortcut("from=0\nalpha=2\nbeta=3"), is_near({23, -46}));
  EXPECT_THAT(shortcut("from=0\nmode=mul"), is_near({10, 40}));
  EXPECT_THAT(shortcut("from=0\nweights_type=per_feature", {2, 3}), is_near({23, -46}));
  EXPECT_THAT(shortcut("from=0\nweights_type=per_channel", {2, 3, 4, 5}), is_near({24, -70}));
  const std::string normalized = "from=0\nweights_type=per_layer\nweights_normalization=";
  EXPECT_THAT(shortcut(normalized + "relu", {-5, 1}), is_near({1.01F / 1.0011F, -2.02F / 1.0011F}));
  EXPECT_THAT(shortcut(normalized + "softmax", {0, std::log(4.0F)}),
              is_near({3.5F / 1.2501F, -7 / 1.2501F}));
}

TEST_F(Layers, ShortcutBetweenUnequalShapes) {
  const std::string wider = two_layers() + "[route]\nlayers=0,1\n";
  EXPECT_THAT(run(wider + "[shortcut]\nfrom=1", {1, 1, 1}, {1}), is_near({11, 10}));
  EXPECT_THAT(run(wider + "[route]\nlayers=1\n[shortcut]\nfrom=2", {1, 1, 1}, {1}), is_near({11}));
  EXPECT_THAT(run("[empty]\n[upsample]\n[shortcut]\nfrom=0", {1, 1, 1}, {1}),
              is_near({2, 1, 1, 1}));
  EXPECT_THAT(run("[empty]\n[max]\nstride=2\n[shortcut]\nfrom=0", {1, 2, 2}, {1, 2, 3, 4}),
              is_near({5}));
}

TEST_F(Layers, Gates) {
  EXPECT_THAT(run(two_layers() + "[sam]\nfrom=0", {1, 1, 2}, {1, 2}), is_near({10, 40}));
  const Floats input{1, 3, 2, 6};
  EXPECT_THAT(run("[empty]\n[avg]\n[scale_channels]\nfrom=0", {2, 1, 2}, input),
              is_near({2, 6, 8, 24}));
  EXPECT_THAT(run("[empty]\n[max]\nmaxpool_depth=1\n[scale_channels]\nfrom=0\nscale_wh=1",
                  {2, 1, 2}, input),
              is_near({2, 18, 4, 36}));
}

TEST_F(Layers, ImplicitKnowledge) {
  const auto with = [&](const char* constant, const char* join) {
    return run(
        fmt::format("[empty]\n[{}]\nfilters=2\n[route]\nlayers=0\n[{}]\nfrom=1", constant, join),
        {2, 1, 2}, {1, 2, 3, 4}, {10, 20});
  };
  EXPECT_THAT(with("implicit_add", "shift_channels"), is_near({11, 12, 23, 24}));
  EXPECT_THAT(with("implicit_mul", "control_channels"), is_near({10, 20, 60, 80}));
  EXPECT_THAT(with("implicit", "shift_channels"), is_near({11, 12, 23, 24}));
}

TEST_F(Layers, Softmax) {
  const float three = std::log(3.0F);
  EXPECT_THAT(run("[softmax]\n[cost]\ntype=sse", {2, 1, 1}, {0, three}), is_near({0.25F, 0.75F}));
  EXPECT_THAT(run("[soft]\ngroups=2\ntemperature=2", {4, 1, 1}, {0, 2 * three, 5, 5}),
              is_near({0.25F, 0.75F, 0.5F, 0.5F}));
}

TEST_F(Layers, WhatIsNotSupportedIsRefusedByName) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"[lstm]", "layer 1 ([lstm] at line 7)"},
      {"[conv]\nactivation=funky", "'funky' is unknown"},
      {"[conv]\nxnor=1", "xnor"},
      {"[conv]\nbinary=1", "binary"},
      {"[conv]\ncoordconv=1", "coordconv"},
      {"[conv]\nsway=1", "sway"},
      {"[conv]\nrotate=1", "rotate"},
      {"[conv]\nstretch=1", "stretch"},
      {"[conv]\ngroups=2", "groups=2 must divide"},
      {"[conv]\nstride=0", "line 8: stride=0"},
      {"[conv]\nfilters=many", "line 8: filters=many"},
      {"[conv]\nsize=9", "larger than its input"},
      {"[route]\nlayers=5", "layer 1 ([route]"},
      {"[route]\nlayers=-9", "layer 1 ([route]"},
      {"[route]", "layers= is missing"},
      {"[upsample]\n[route]\nlayers=0,1", "layer 2 ([route]"},
      {"[upsample]\nstride=100000", "limit"},
      {"[region]\nanchors=1,1\ntree=9k.tree", "class tree"},
      {"[region]\nanchors=1,1\nclassfix=-1", "classfix=-1"},
      {"[region]\nanchors=1,1", "without softmax=1"},
      {"[reorg]\nstride=2\nflatten=1", "flatten=1"},
      {"[yolo]\nanchors=1,1\nmask=3", "mask names anchor 3"},
      {"[yolo]\nanchors=1,1\nclasses=2", "need filters=7"},
  };
  for (const auto& entry : cases) {
    EXPECT_THAT([&] { run("[empty]\n" + entry.first, {1, 2, 2}, counting(4)); },
                fails_with(entry.second))
        << entry.first;
  }
}

}  // namespace
}  // namespace besra::test
