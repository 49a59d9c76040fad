// The convolutional blocks of the hybrid encoder: RepVGG within CSP, and CSP within ELAN.

#include <cmath>

#include "core/error.hpp"
#include "formats/transformers/blocks/real_time.hpp"

namespace besra::transformers {
namespace {

class FusionBlocks {
 public:
  FusionBlocks(Layers& net, const Config& config)
      : net_(net),
        config_(config),
        activation_(config.text("activation_function", "silu")),
        width_(config.size("encoder_hidden_dim", 256)),
        expanded_(config.multiple("hidden_expansion", 1, width_)) {}

  /// RT-DETR's block.
  Features csp(const Features& x, const std::string& name) {
    const Features sum = csp_sum(x, name, expanded_, 3);
    return expanded_ == width_ ? sum : unit(sum, name + ".conv3", {width_});
  }

  /// D-FINE's block. Its own convolutions have SiLU, whatever the config says.
  Features elan4(const Features& x, const std::string& name) {
    const auto own = [&](const Features& input, const char* part, const Convolution& convolution) {
      return conv_unit(net_, config_, input, name + part, convolution, "silu");
    };
    const int64_t narrow = expanded_ / 2;
    const Features both = own(x, ".conv1", {2 * width_});
    const Features first =
        own(csp_sum(half(both, 1), name + ".csp_rep1", narrow, depth()), ".conv2", {narrow, 3});
    const Features second =
        own(csp_sum(first, name + ".csp_rep2", narrow, depth()), ".conv3", {narrow, 3});
    return own(net_.join({both, first, second}), ".conv4", {width_});
  }

  /// DEIMv2's block.
  Features elan5(const Features& x, const std::string& name) {
    const Features both = unit(x, name + ".conv1", {2 * width_});
    const Features first = split_csp(half(both, 1), name + ".csp_rep1", expanded_ / 2);
    const Features second = split_csp(first, name + ".csp_rep2", expanded_ / 2);
    return unit(net_.join({both, first, second}), name + ".conv2", {width_});
  }

 private:
  /// The number of RepVGG blocks in a row. Ties round to even, as in Python.
  int64_t depth() const {
    const double factor = config_.has("depth_mult") ? config_["depth_mult"].number() : 1;
    require(factor >= 0 && factor <= 256, "depth_mult is {}, which is out of range", factor);
    return std::lrint(3 * factor);
  }

  Features unit(const Features& x, const std::string& name, const Convolution& convolution) {
    return conv_unit(net_, config_, x, name, convolution, activation_);
  }

  Features half(const Features& x, int64_t which) {
    const int64_t channels = x.channels / 2;
    return {net_.slice(x.value, 1, which * channels, (which + 1) * channels), channels};
  }

  Features csp_sum(const Features& x, const std::string& name, int64_t channels, int64_t blocks) {
    const Features bypass = unit(x, name + ".conv2", {channels});
    const Features deep = rep_vgg_blocks(unit(x, name + ".conv1", {channels}), name, blocks);
    return {net_.sum(deep.value, bypass.value), channels};
  }

  /// One convolution feeds both of its paths.
  Features split_csp(const Features& x, const std::string& name, int64_t channels) {
    const Features both = unit(x, name + ".conv1", {2 * channels});
    const Features deep = rep_vgg_blocks(half(both, 1), name, depth());
    const Features sum{net_.sum(deep.value, half(both, 0).value), channels};
    const bool trails = config_.flag("encoder_has_trailing_conv", true);
    return trails ? unit(sum, name + ".conv2", {channels, 3}) : sum;
  }

  Features rep_vgg_blocks(Features x, const std::string& name, int64_t count) {
    for (int64_t i = 0; i < count; ++i) x = rep_vgg(x, fmt::format("{}.bottlenecks.{}", name, i));
    return x;
  }

  /// A 3x3 and a 1x1 convolution, each with a batch norm, whose sum is one 3x3 convolution.
  Features rep_vgg(const Features& x, const std::string& name) {
    const int64_t channels = x.channels;
    const Tensor wide = net_.weights().get(name + ".conv1.conv.weight", {channels, channels, 3, 3});
    const Tensor point =
        net_.weights().get(name + ".conv2.conv.weight", {channels, channels, 1, 1});
    std::vector<float> bias(channels);
    const std::vector<float> wide_scales = fold_norm(name + ".conv1.norm", bias);
    const std::vector<float> point_scales = fold_norm(name + ".conv2.norm", bias);
    Tensor filters(DType::kF32, wide.shape());
    const float* from_wide = wide.values<float>().data();
    const float* from_point = point.values<float>().data();
    float* to = filters.values<float>().data();
    for (int64_t i = 0; i < channels * channels; ++i) {
      for (int tap = 0; tap < 9; ++tap) {
        to[9 * i + tap] = from_wide[9 * i + tap] * wide_scales[i / channels];
      }
      to[9 * i + 4] += from_point[i] * point_scales[i / channels];
    }
    net_.set_scope(name);
    const Value sum =
        net_.add("Conv", {x.value, net_.weight(filters), net_.floats(bias, {channels})},
                 {{"pads", Ints(4, 1)}});
    return {net_.activate(sum, activation_), channels};
  }

  /// Gives a batch norm's factor for each channel, and adds its terms to `bias`.
  std::vector<float> fold_norm(const std::string& name, std::vector<float>& bias) const {
    const auto read = [&](const char* part) {
      return to_vector<float>(net_.weights().get(name + part, {std::ssize(bias)}));
    };
    std::vector<float> scales = read(".weight");
    const std::vector<float> terms = read(".bias");
    const std::vector<float> means = read(".running_mean");
    const std::vector<float> variances = read(".running_var");
    const float epsilon = config_.number("batch_norm_eps", 1e-5F);
    for (std::size_t c = 0; c < bias.size(); ++c) {
      scales[c] /= std::sqrt(variances[c] + epsilon);
      bias[c] += terms[c] - means[c] * scales[c];
    }
    return scales;
  }

  Layers& net_;
  const Config& config_;
  std::string activation_;
  int64_t width_;
  int64_t expanded_;
};

}  // namespace

Features conv_unit(Layers& net, const Config& config, const Features& x, const std::string& name,
                   const Convolution& convolution, const std::string& activation) {
  return net.conv_norm(x, name + ".conv", name + ".norm", convolution, activation,
                       config.number("batch_norm_eps", 1e-5F));
}

Features fusion_block(Layers& net, const Config& config, RealTimeKind kind, const Features& x,
                      const std::string& name) {
  FusionBlocks blocks(net, config);
  if (kind == RealTimeKind::kDeimV2) return blocks.elan5(x, name);
  return kind == RealTimeKind::kDFine ? blocks.elan4(x, name) : blocks.csp(x, name);
}

}  // namespace besra::transformers
