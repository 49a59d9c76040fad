#pragma once

#include "heads/profiles.hpp"

namespace besra::heads {

std::optional<HeadSpec> read_besra_export(LoweredModel& lowered);
std::optional<HeadSpec> read_darknet(LoweredModel& lowered);
std::optional<HeadSpec> read_ssd(LoweredModel& lowered);
std::optional<HeadSpec> read_open_vocabulary(LoweredModel& lowered);
std::optional<HeadSpec> read_detr(LoweredModel& lowered);
std::optional<HeadSpec> read_paddle(LoweredModel& lowered);
std::optional<HeadSpec> read_rtmdet(LoweredModel& lowered);
std::optional<HeadSpec> read_mmdetection(LoweredModel& lowered);
std::optional<HeadSpec> read_damo_yolo(LoweredModel& lowered);
std::optional<HeadSpec> read_nanodet(LoweredModel& lowered);
std::optional<HeadSpec> read_nanodet_plus(LoweredModel& lowered);
std::optional<HeadSpec> read_yunet(LoweredModel& lowered);
std::optional<HeadSpec> read_scrfd(LoweredModel& lowered);
std::optional<HeadSpec> read_odtk(LoweredModel& lowered);
std::optional<HeadSpec> read_odtk_rotated(LoweredModel& lowered);
std::optional<HeadSpec> read_ultraface(LoweredModel& lowered);
std::optional<HeadSpec> read_torchvision(LoweredModel& lowered);
std::optional<HeadSpec> read_classifier(LoweredModel& lowered);
std::optional<HeadSpec> read_yolo(LoweredModel& lowered);
std::optional<HeadSpec> read_boxes(LoweredModel& lowered);

/// Outputs that are corners with scores for each class, or with a score and a class id, either
/// apart or as rows of six.
std::optional<Decoding> read_box_list(LoweredModel& lowered);

/// The one size that the position embeddings of an OWL fit. Nothing for any other network.
std::optional<Size> size_of_positions(const Network& network);

/// An export with a fixed number of classes may have more than there are prompts. This leaves the
/// spare ones out.
void keep_prompted_classes(LoweredModel& lowered, Decoding& decoding);

/// For a model with a `custom_head`.
HeadSpec read_plugin_head(LoweredModel& lowered);

}  // namespace besra::heads
