#pragma once

#include "survey.hpp"

namespace besra::cli {

/// The optimised graph that a back end is given for a picture of size `source`, with the reason
/// for each lift and each fusion that was declined.
std::string describe_graph(const Survey& found, Size source);

}  // namespace besra::cli
