#pragma once

#include "formats/config/config.hpp"

namespace besra {

/// Reads an nvinfer config file, whose relative paths start at `folder`, and any config_nms.txt
/// that goes with it. Its GPU settings apply only if `device` is a GPU.
Config read_deepstream_config(const Bytes& bytes, const fs::path& folder, const Options& flags);

}  // namespace besra
