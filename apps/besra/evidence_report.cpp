#include "evidence_report.hpp"

#include <nlohmann/json.hpp>

#include "core/tensor.hpp"

namespace besra::cli {
namespace {

using OrderedJson = nlohmann::ordered_json;

OrderedJson list_tensors(const std::vector<TensorInfo>& tensors) {
  OrderedJson list = OrderedJson::array();
  for (const TensorInfo& info : tensors)
    list.push_back({{"name", info.name}, {"dtype", name_of(info.dtype)}, {"shape", info.shape}});
  return list;
}

OrderedJson text_or_null(const std::string& text) {
  return text.empty() ? OrderedJson() : OrderedJson(text);
}

}  // namespace

std::vector<std::string> describe_evidence(const std::vector<Explained>& settings) {
  std::vector<std::string> reasons;
  std::map<std::string, std::vector<std::string>> names;
  for (const auto& [name, value, evidence] : settings) {
    const std::string reason = fmt::format("{} ({})", evidence.reason, name_of(evidence.source));
    if (!names.contains(reason)) reasons.push_back(reason);
    names[reason].push_back(name);
  }
  for (std::string& line : reasons)
    line = fmt::format("{}: {}", fmt::join(names[line], ", "), line);
  return reasons;
}

std::string as_json(const Survey& found, const std::vector<Explained>& settings) {
  const Model& model = found.model;
  OrderedJson by_name = OrderedJson::object();
  for (const auto& [name, value, evidence] : settings) {
    by_name[name] = {{"value", text_or_null(value)},
                     {"evidence", name_of(evidence.source)},
                     {"reason", evidence.reason}};
  }
  const OrderedJson report{{"format", model.format},
                           {"inputs", list_tensors(model.network.inputs)},
                           {"outputs", list_tensors(model.network.outputs)},
                           {"head_problem", text_or_null(found.head_problem)},
                           {"classes", model.head.classes},
                           {"labels", model.labels},
                           {"settings", by_name},
                           {"notes", model.notes}};
  return report.dump(2, ' ', false, OrderedJson::error_handler_t::replace) + '\n';
}

}  // namespace besra::cli
