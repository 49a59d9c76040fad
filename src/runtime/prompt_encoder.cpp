#include "runtime/prompt_encoder.hpp"

#include "backends/registry/registry.hpp"
#include "core/log.hpp"

namespace besra {
namespace {

constexpr std::size_t kCachedPromptSets = 64;

Options for_text(const Options& options) {
  return {.backend = options.backend == kReferenceBackend ? options.backend : "",
          .threads = options.threads,
          .performance = options.performance};
}

RunTensors running(NetworkRunner& runner) {
  return [&runner](std::span<const Tensor> inputs) {
    std::vector<Tensor> outputs;
    runner.run(inputs, outputs);
    return outputs;
  };
}

}  // namespace

PromptEncoder::PromptEncoder(const Model& model, const Options& options)
    : model_(model),
      split_(split_text(model)),
      text_("its text part", split_.text, for_text(options)) {
  cache_.reserve(kCachedPromptSets);
  if (!model.text->encoder) return;
  encoder_.emplace("its text encoder", *model.text->encoder, for_text(options));
  if (!split_.transforms_text) {
    warn(
        "the network compares the embeddings as they are. If it is a YOLOE, it was exported "
        "without "
        "its text adapter (reprta), so the text encoder must end in that");
  }
}

std::shared_ptr<const EncodedPrompts> PromptEncoder::encode(const Prompts& prompts) {
  const std::shared_ptr<Entry> entry = [&] {
    const std::lock_guard lock(mutex_);
    return cache_.get(prompts, [] { return std::make_shared<Entry>(); });
  }();
  const std::lock_guard lock(entry->mutex);
  if (!entry->encoded) {
    log_at(LogLevel::kDebug, "encoding {} prompts", prompts.size());
    entry->encoded = std::make_shared<const EncodedPrompts>(encode_prompts(
        model_, split_, prompts, encoder_ ? running(*encoder_) : nullptr, running(text_)));
  }
  return entry->encoded;
}

Model PromptEncoder::specialized(const EncodedPrompts& encoded) const {
  return besra::specialized(model_, split_, encoded);
}

Model specialized_for_defaults(Model model, const Options& options) {
  if (!model.settled || !takes_prompts(model)) return model;
  PromptEncoder encoder(model, options);
  return encoder.specialized(*encoder.encode(example_prompts(model)));
}

Model with_fixed_prompts(Model model, const Options& options) {
  if (!model.settled || !takes_prompts(model)) return model;
  return with_fixed_text(specialized_for_defaults(std::move(model), options));
}

}  // namespace besra
