#include "backends/cuda/plan/survey.hpp"

#include <limits>

namespace besra::cuda {
namespace {

// A value has the highest grade of its elements.
constexpr float kFits = 0;
constexpr float kNotFinite = 1;
constexpr float kLarge = 2;

ValueId add_grade(Graph& graph, ValueId id, float largest) {
  using op::Binary;
  const auto constant = [&](float x) { return graph.add_constant(make_tensor<float>({1}, {x})); };
  const auto add = [&](Op op, std::vector<ValueId> inputs) {
    return graph.add(std::move(op), std::move(inputs), "survey");
  };
  const ValueId sizes =
      add(op::Unary{op::Unary::kAbs}, {add(op::Reshape{{graph.type(id).size()}}, {id})});
  const auto choose = [&](float bound, ValueId below, ValueId otherwise) {
    return add(op::Select{},
               {add(Binary{Binary::kLessEqual}, {sizes, constant(bound)}), below, otherwise});
  };
  const ValueId finite = choose(largest, constant(kFits), constant(kLarge));
  return add(op::Reduce{op::Reduce::kMax, {0}},
             {choose(std::numeric_limits<float>::max(), finite, constant(kNotFinite))});
}

}  // namespace

NetworkPlan plan_survey(const NetworkPlan& plan) {
  Graph graph = plan.graph;
  std::vector<ValueId> outputs = graph.outputs();
  std::vector<ValueId> grades;
  grades.reserve(plan.halves.size() + outputs.size());
  for (const ValueId id : plan.halves) grades.push_back(add_grade(graph, id, kLargestInHalf));
  for (const ValueId id : outputs) {
    if (is_float(graph.type(id).dtype) && graph.type(id).size() > 0)
      grades.push_back(add_grade(graph, id, std::numeric_limits<float>::max()));
  }
  outputs.push_back(graph.add(op::Concat{0}, grades, "survey"));
  graph.set_outputs(std::move(outputs));
  // The graph has its integer convolutions already.
  return plan_network(graph, {.allows_half = false, .allows_integers = false});
}

SurveyResult read_grades(const NetworkPlan& plan, std::span<const float> grades) {
  const std::vector<ValueName> names = name_values(plan.graph);
  SurveyResult survey{.has_non_finite = std::ranges::count(grades, kNotFinite) > 0};
  for (std::size_t i = 0; i < plan.halves.size(); ++i) {
    if (grades[i] == kLarge) survey.large.push_back(names[plan.halves[i]]);
  }
  return survey;
}

}  // namespace besra::cuda
