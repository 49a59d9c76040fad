#pragma once

#include "heads/profiles.hpp"

namespace besra::heads {

std::optional<Reading> read_besra_export(Subject& subject);
std::optional<Reading> read_darknet(Subject& subject);
std::optional<Reading> read_ssd(Subject& subject);
std::optional<Reading> read_detr(Subject& subject);
std::optional<Reading> read_paddle(Subject& subject);
std::optional<Reading> read_rtmdet(Subject& subject);
std::optional<Reading> read_mmdetection(Subject& subject);
std::optional<Reading> read_damo_yolo(Subject& subject);
std::optional<Reading> read_nanodet(Subject& subject);
std::optional<Reading> read_nanodet_plus(Subject& subject);
std::optional<Reading> read_yunet(Subject& subject);
std::optional<Reading> read_scrfd(Subject& subject);
std::optional<Reading> read_odtk(Subject& subject);
std::optional<Reading> read_odtk_rotated(Subject& subject);
std::optional<Reading> read_ultraface(Subject& subject);
std::optional<Reading> read_torchvision(Subject& subject);
std::optional<Reading> read_classifier(Subject& subject);
std::optional<Reading> read_yolo(Subject& subject);
std::optional<Reading> read_boxes(Subject& subject);

/// Outputs that are corners with scores for each class, or with a score and a class id, either
/// apart or as rows of six.
std::optional<Decoding> read_box_list(Subject& subject);

/// For a model with a `custom_head`.
Reading read_plugin_head(Subject& subject);

}  // namespace besra::heads
