#pragma once

#include "heads/layout.hpp"

namespace besra::heads {

/// The tables from which the graph makes a list: before any top-k, filter or NMS, before each box's
/// best class is chosen, and before a division by the source image's scale. It is a guess until
/// prove_selection() agrees.
std::optional<Layout> find_candidates_of(const Sampler& sampler, const Layout& list);

}  // namespace besra::heads
