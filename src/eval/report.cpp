#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "core/text.hpp"
#include "eval/evaluate.hpp"

namespace besra {
namespace {

using Json = nlohmann::ordered_json;

Json to_json(const Scores& scores, const std::vector<Category>& categories) {
  Json json;
  for (const Figure& figure : scores.figures)
    json[figure.name] = figure.value ? Json(*figure.value) : Json();
  json["task"] = name_of(scores.task);
  json["classes"] = Json::array();
  for (const CategoryScores& row : scores.categories) {
    const Json id =
        std::visit([](const auto& value) { return Json(value); }, categories[row.category].id);
    json["classes"].push_back({{"id", id},
                               {"name", categories[row.category].name},
                               {"objects", row.objects},
                               {"ap", row.ap},
                               {"ap50", row.ap50},
                               {"ar", row.recall}});
  }
  return json;
}

/// Every byte that markup could take for its own becomes a character reference.
std::string as_xml_text(const std::string& name) {
  const std::string valid =
      Json::parse(Json(printable(name)).dump(-1, ' ', false, Json::error_handler_t::replace));
  std::string text;
  for (const char c : valid)
    text += c == '<' || c == '>' || c == '&' ? fmt::format("&#{};", int{c}) : std::string(1, c);
  return text;
}

constexpr double kMargin = 60;
constexpr double kSide = 480;

std::string as_polyline(const Curve& curve, std::string_view style, const std::string& title) {
  std::string points;
  for (std::size_t i = 0; i < curve.size(); ++i) {
    points +=
        fmt::format("{:.1f},{:.1f} ", kMargin + kSide * static_cast<double>(i) / (curve.size() - 1),
                    kMargin + kSide * (1 - curve[i]));
  }
  return fmt::format("<polyline fill='none' {} points='{}'><title>{}</title></polyline>\n", style,
                     points, as_xml_text(title));
}

}  // namespace

std::string as_json(const Evaluation& evaluation) {
  Json json = to_json(evaluation.tasks.front(), evaluation.categories);
  json["images"] = evaluation.images;
  for (const Scores& scores : std::span(evaluation.tasks).subspan(1)) {
    json[std::string(name_of(scores.task))] = to_json(scores, evaluation.categories);
  }
  return json.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
}

std::string as_table(const Evaluation& evaluation) {
  std::string text;
  for (const Scores& scores : evaluation.tasks) {
    text += fmt::format("{}{}, on {} images\n\n  objects     AP   AP50     AR  class\n",
                        text.empty() ? "" : "\n", name_of(scores.task), evaluation.images);
    for (const CategoryScores& row : scores.categories) {
      text += fmt::format("  {:7} {:6.3f} {:6.3f} {:6.3f}  {}\n", row.objects, row.ap, row.ap50,
                          row.recall, printable(evaluation.categories[row.category].name));
    }
    text += '\n';
    for (const Figure& figure : scores.figures) {
      text += fmt::format("  {:<11}{}\n", figure.name,
                          figure.value ? fmt::format("{:.4f}", *figure.value) : "no such objects");
    }
  }
  return text;
}

std::string as_svg(const Evaluation& evaluation) {
  const Scores& scores = evaluation.tasks.front();
  constexpr double kEnd = kMargin + kSide;
  std::string svg(kPlotOpening);
  svg += fmt::format(
      "{0} {0}' font-family='sans-serif' "
      "font-size='14' text-anchor='middle'>\n"
      "<rect width='{0}' height='{0}' fill='white'/>\n"
      "<text x='{1}' y='35'>Each class in grey, and their mean: mAP50 {2:.3f}</text>\n"
      "<text x='{1}' y='{3}'>Recall</text>\n<text transform='translate(18 {1}) "
      "rotate(-90)'>Precision</text>\n",
      kEnd + kMargin, kMargin + kSide / 2, scores.figures[1].value.value_or(0), kEnd + 45);
  for (int fifth = 0; fifth <= 5; ++fifth) {
    const double at = kMargin + kSide * fifth / 5;
    svg += fmt::format(
        "<path stroke='#e5e5e5' d='M{0} {1}V{2}M{1} {0}H{2}'/><text x='{0}' "
        "y='{3}'>{4:.1f}</text><text x='42' y='{5}'>{6:.1f}</text>\n",
        at, kMargin, kEnd, kEnd + 20, fifth / 5.0, at + 5, 1 - fifth / 5.0);
  }
  Curve mean{};
  for (const CategoryScores& row : scores.categories) {
    svg +=
        as_polyline(row.curve50, "stroke='#b0b0b0'",
                    fmt::format("{}: {:.3f}", evaluation.categories[row.category].name, row.ap50));
    for (std::size_t i = 0; i < mean.size(); ++i)
      mean[i] += row.curve50[i] / static_cast<double>(scores.categories.size());
  }
  return svg + as_polyline(mean, "stroke='#1565c0' stroke-width='3'", "mean") + "</svg>\n";
}

}  // namespace besra
