#pragma once

#include "text/text_model.hpp"

namespace besra {

/// An open-vocabulary network in two parts, so that the first runs once for each set of prompts.
struct TextSplit {
  /// A value that the first part makes and the second reads.
  struct Link {
    std::string name;
    /// It depends on the shapes of text values alone. The second part may need it for shapes of its
    /// own, so there it is a constant.
    bool is_constant = false;
    /// Its type in the source network, if it holds reals. Besra computes them all as f32, but other
    /// runtimes and ONNX files must keep to this.
    DType real_type = DType::kF32;
  };

  /// The layers that depend on the text alone, with the text inputs and an output for each link.
  Network text;
  /// The others, with the other inputs. It does not declare the links.
  Network detector;
  std::vector<Link> links;
  /// Whether a layer with weights reads the text before it meets the image.
  bool transforms_text = false;
};

/// The model must have its input roles.
TextSplit split_text(const Model& model);

/// The model's network with `detector` in place of its second part. That has been specialised from
/// the split, and perhaps quantised since.
Network rejoined(const Model& model, Network detector);

}  // namespace besra
