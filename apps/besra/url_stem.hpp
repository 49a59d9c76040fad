#pragma once

#include <string>

#include "video/source.hpp"

namespace besra::cli {

/// What a URL's outputs are called: its public name, and if that leaves out a part of the path or
/// the query, a tag that tells it from other URLs in any run, and gives away nothing.
std::string stem_of_url(const video::Source& source);

}  // namespace besra::cli
