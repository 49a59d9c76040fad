#include "heads/families/families.hpp"

namespace besra::heads {

std::span<const Family> families() {
  static constexpr Family kFamilies[] = {
      {"darknet", read_darknet}, {"detr", read_detr},     {"yolov3", read_yolo},
      {"yolov5", read_yolo},     {"yolov6", read_yolo},   {"yolov7", read_yolo},
      {"yolov8", read_yolo},     {"yolov9", read_yolo},   {"yolov10", read_yolo},
      {"yolo11", read_yolo},     {"yolo12", read_yolo},   {"yolo26", read_yolo},
      {"yolox", read_yolo},      {"yolo-nas", read_yolo}, {"boxes", read_boxes},
  };
  return kFamilies;
}

}  // namespace besra::heads
