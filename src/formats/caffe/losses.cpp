#include "formats/caffe/losses.hpp"

#include "core/error.hpp"

namespace besra::caffe {
namespace {

using protobuf::Key;
using protobuf::Message;

struct Parameter {
  Key group;
  int old_group;  ///< Its number in the syntax `layers`.
  Key field;
  int64_t fallback;
};

constexpr Key kConvolution{"convolution_param", 106};
constexpr Key kPooling{"pooling_param", 121};
constexpr Parameter kParameters[] = {
    {kConvolution, 10, {"pad", 3}, 0},       {kConvolution, 10, {"stride", 6}, 1},
    {kConvolution, 10, {"dilation", 18}, 1}, {kPooling, 19, {"pool", 1}, 0},
    {kPooling, 19, {"stride", 3}, 1},        {kPooling, 19, {"pad", 4}, 0}};

}  // namespace

void refuse_lost_parameters(const Message& layer, const TrainedLayer& trained) {
  for (auto [group, old_group, field, fallback] : kParameters) {
    const Message own = layer.message(group);
    const std::string by_axis = fmt::format("{}_h", field.name);
    if (!layer.has(group) || own.has(field) || own.has(by_axis.c_str()) ||
        own.has("global_pooling") || own.has("hole")) {
      continue;
    }
    if (trained.is_old) group.number = old_group;
    const int64_t value = trained.message.message(group).integer(field, fallback);
    require(value == fallback,
            "it lacks '{}', which is {} in the caffemodel. If the default is meant, write that",
            field.name, value);
  }
}

}  // namespace besra::caffe
