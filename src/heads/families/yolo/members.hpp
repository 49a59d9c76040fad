#pragma once

#include "heads/profiles.hpp"

namespace besra::heads::yolo {

/// "yolov5" or "yolov7" where the metadata or the head's names tell which, and otherwise nothing.
std::string_view stated_anchored_member(const Subject& subject);

/// The same, with "yolov5" where they do not tell.
std::string_view anchored_member(const Subject& subject);

/// The anchors of the member's COCO model with this many levels, the finest first; or none.
Anchors stock_anchors(const Subject& subject, std::string_view member, std::size_t levels);

}  // namespace besra::heads::yolo
