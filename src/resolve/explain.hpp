#pragma once

// Each setting of a model with its value and its evidence.

#include "detect/model.hpp"
#include "resolve/settings.hpp"

namespace besra {

/// The reason of a setting that came from a flag or from the API, not from a file.
constexpr const char* kFromTheCaller = "from a flag or an option";
/// The same for one that was given when an engine or an export was made.
constexpr const char* kStoredWithTheModel = "stored with the model";

/// Makes `why` the evidence of each setting that `options` sets.
void record(const Options& options, const Evidence& why, EvidenceBySetting& evidence);

/// The same for the whole pre-processing, where an importer has set one.
void record_preprocess(Model& model, const Evidence& why);

/// Whether a flag or an option, not a config file, set a threshold or tiles for an opened model.
bool has_callers_thresholds(const Model& model);

/// The options that say what a resolved model has, as far as options can.
Options options_of(const Model& resolved);

struct Explained {
  std::string name;
  std::string value;  ///< As its flag takes it. Empty where no flag can say it.
  Evidence evidence;
};

/// The settings that have evidence, in the order of the table. `chosen` is what it was opened with.
std::vector<Explained> explain(const Model& model, const Options& chosen);

/// What was only assumed about a model, as "color bgr, std 1,1,1". Thresholds are left out: they
/// are a matter of choice, and cannot be wrong.
std::string assumptions(const Model& resolved);

std::string_view name_of(Evidence::Source source);

}  // namespace besra
