#pragma once

// A cfg has no end marker and a default for nearly every key, so one that has lost lines still
// reads. These throw where the rest of it shows the loss.

#include "formats/darknet/importer.hpp"

namespace besra::darknet {

/// For a last head that alone lacks a key, and for a last line that stops short.
void refuse_lost_keys(const Cfg& cfg);

/// For layers that were trained for a head which is not there. Other dead branches are harmless.
void refuse_lost_heads(const Cfg& cfg, const Importer& in);

}  // namespace besra::darknet
