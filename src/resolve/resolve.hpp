#pragma once

#include "besra/options.hpp"
#include "detect/model.hpp"

namespace besra {

/// Works out whatever the importer left open (the head, the inputs' roles, pre-processing, labels)
/// from the metadata and from what the graph computes, and applies the user's choices. Where the
/// head cannot be told, the error shows the outputs and the flags to choose from.
void complete_model(Model& model, const Options& options);

/// The same, but a model whose head cannot be told stays as it is. Returns why, or nothing.
std::string complete_if_detector(Model& model, const Options& options);
/// The same, and makes the result final, as an engine holds it.
std::string settle(Model& model, const Options& options);

/// Throws if the network's input is fixed at another size.
void check_input_size(const Model& model, Size size);

}  // namespace besra
