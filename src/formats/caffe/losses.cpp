#include "formats/caffe/losses.hpp"

#include "core/error.hpp"

namespace besra::caffe {

void refuse_lost_parameters(const schema::Layer& layer, const TrainedLayer& trained) {
  const auto check = [](const char* name, bool stated, int64_t value, int64_t fallback) {
    require(stated || value == fallback,
            "it lacks '{}', which is {} in the caffemodel. If the default is meant, write that",
            name, value);
  };
  const auto check_window = [&](const auto& own, const auto& before) {
    check("pad", !own.pad().empty() || own.has_pad_h(), before.pad(), 0);
    check("stride", !own.stride().empty() || own.has_stride_h(), before.stride(), 1);
  };
  if (const auto& own = layer.convolution_param();
      layer.has_convolution_param() && !own.has_hole()) {
    check_window(own, trained.convolution);
    check("dilation", !own.dilation().empty() || own.has_dilation_h(),
          trained.convolution.dilation(), 1);
  }
  if (const auto& own = layer.pooling_param();
      layer.has_pooling_param() && !own.has_global_pooling()) {
    check("pool", own.has_pool(), trained.pooling.pool(), 0);
    check_window(own, trained.pooling);
  }
}

}  // namespace besra::caffe
