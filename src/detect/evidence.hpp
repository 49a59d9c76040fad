#pragma once

#include <map>
#include <string>

namespace besra {

/// Why a setting has its value.
struct Evidence {
  /// The weakest first.
  enum Source {
    kAssumed,  ///< What is usual for the family.
    kProved,   ///< The graph shows it.
    kStated,   ///< The model's files say it.
    kGiven,    ///< The user said it.
  };

  Source source = kAssumed;
  std::string reason;  ///< For people: "the metadata's imgsz".
};

/// By the setting's name as a flag: "head", "size", "mean", "score".
using EvidenceBySetting = std::map<std::string, Evidence>;

}  // namespace besra
