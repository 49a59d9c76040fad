#pragma once

#include "eval/data_set.hpp"

namespace besra {

/// One item of COCO's list of results, as JSON.
std::string as_coco_result(const ImageId& image, const Id& category, const Detection& detection,
                           Size size);

}  // namespace besra
