#pragma once

#include "heads/profiles.hpp"

namespace besra::heads::yolo {

/// "yolov5" or "yolov7" where the metadata or the head's names tell which, and otherwise nothing.
std::string_view stated_anchored_member(const LoweredModel& lowered);

/// The same, with "yolov5" where they do not tell.
std::string_view anchored_member(const LoweredModel& lowered);

/// The anchors of the member's COCO model with this many levels, the finest first; or none.
Anchors stock_anchors(const LoweredModel& lowered, std::string_view member, std::size_t levels);

/// Whether a head that has no top-k of its own was trained to give one box for each object, as
/// YOLOv10's and YOLO26's one-to-one heads are. The same models also have heads that need NMS.
bool is_one_to_one(const LoweredModel& lowered, std::string_view member);

/// What sets single members apart: YOLOv7's scores for one class, and the first YOLOX's input.
void apply_member_rules(const LoweredModel& lowered, HeadSpec& spec);

}  // namespace besra::heads::yolo
