#pragma once

#include <optional>
#include <span>

#include "inputs.hpp"

namespace besra::cli {

/// What each input's outputs are called, without an extension. That is its stem, below its
/// subfolder. Inputs that share one gain the folders, and then the extension, that tell them apart.
std::vector<std::string> output_names(std::span<const Input> inputs);

std::string frame_name(std::string_view video, std::int64_t frame);
std::string page_name(std::string_view picture, int page);
/// The name that frame_name() or page_name() made `name` of, if it looks so.
std::optional<std::string_view> video_of(std::string_view name);
std::optional<std::string_view> picture_of(std::string_view name);

}  // namespace besra::cli
