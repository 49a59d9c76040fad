#pragma once

#include <mutex>

#include "runtime/network_runner.hpp"
#include "text/specialize.hpp"

namespace besra {

/// Runs the text part of an open-vocabulary model, and keeps the results for the latest sets of
/// prompts. It runs on the CPU, so that new words cost a GPU nothing but an upload. Any thread may
/// call it.
class PromptEncoder {
 public:
  /// `model` has been resolved, and must outlive this.
  PromptEncoder(const Model& model, const Options& options);

  std::shared_ptr<const EncodedPrompts> encode(const Prompts& prompts);
  Model specialized(const EncodedPrompts& encoded) const;

 private:
  /// A caller whose prompts are known does not wait for another's to be encoded.
  struct Entry {
    std::mutex mutex;
    std::shared_ptr<const EncodedPrompts> encoded;
  };

  const Model& model_;
  TextSplit split_;
  NetworkRunner text_;
  std::optional<NetworkRunner> encoder_;
  std::mutex mutex_;
  RecentCache<Prompts, std::shared_ptr<Entry>> cache_;
};

/// A resolved model specialised for example_prompts(), which are its default ones if it has any.
/// One that takes no prompts stays as it is.
Model specialized_for_defaults(Model model, const Options& options);
/// The same with the results of its text part as weights, so that it takes no other prompts.
Model with_fixed_prompts(Model model, const Options& options);

}  // namespace besra
