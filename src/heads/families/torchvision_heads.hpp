#pragma once

#include "heads/family.hpp"

namespace besra::heads {

/// The threshold of the tail's NMS, if it has just one.
std::optional<float> find_torchvision_iou(const Network& tail);

/// Does the work of the layers that end a RetinaNet, an FCOS or an SSD, with the anchors and the
/// scaling that those layers hold. `boxes` names the network's output of boxes. Gives nothing for
/// any other ending. Thresholds and pre-processing are left to the caller.
std::optional<Reading> lift_torchvision_head(const Subject& subject, const std::string& boxes);

}  // namespace besra::heads
