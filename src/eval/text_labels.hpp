#pragma once

// Data sets whose labels are YOLO's or DOTA's text files.

#include "eval/data_set.hpp"
#include "eval/data_yaml.hpp"

namespace besra {

/// From a folder of labels, or one image's file.
DataSet read_text_labels(const fs::path& annotations, const fs::path& images,
                         const LabelContext& context);

/// The images of its `val`, or else of `images` if that is set.
DataSet read_text_labels(const DataYaml& yaml, const fs::path& images, const LabelContext& context);

}  // namespace besra
