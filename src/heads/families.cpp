#include "heads/families/families.hpp"

namespace besra::heads {

std::span<const Family> families() {
  static constexpr Family kFamilies[] = {
      {"besra", read_besra_export},
      {"darknet", read_darknet},
      {"ssd", read_ssd},
      {"owl-vit", read_open_vocabulary},
      {"owlv2", read_open_vocabulary},
      {"grounding-dino", read_open_vocabulary},
      {"detr", read_detr},
      {"deformable-detr", read_detr},
      {"rt-detr", read_detr},
      {"rf-detr", read_detr},
      {"pp-yoloe", read_paddle},
      {"picodet", read_paddle},
      {"paddle", read_paddle},
      {"rtmdet", read_rtmdet},
      {"mmdetection", read_mmdetection},
      {"damo-yolo", read_damo_yolo},
      {"nanodet", read_nanodet},
      {"nanodet-plus", read_nanodet_plus},
      {"yunet", read_yunet},
      {"scrfd", read_scrfd},
      {"odtk", read_odtk},
      {"odtk-rotated", read_odtk_rotated},
      {"ultraface", read_ultraface},
      {"torchvision", read_torchvision},
      {"classifier", read_classifier},
      {"yolov3", read_yolo},
      {"yolov5", read_yolo},
      {"yolov6", read_yolo},
      {"yolov7", read_yolo},
      {"yolov8", read_yolo},
      {"yolov9", read_yolo},
      {"yolov10", read_yolo},
      {"yolo11", read_yolo},
      {"yolo12", read_yolo},
      {"yolo26", read_yolo},
      {"yolox", read_yolo},
      {"yolo-nas", read_yolo},
      {"boxes", read_boxes},
  };
  return kFamilies;
}

}  // namespace besra::heads
