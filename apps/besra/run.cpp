#include "besra/session.hpp"
#include "commands.hpp"
#include "console.hpp"
#include "core/text.hpp"
#include "formats/npy/npy.hpp"

namespace besra::cli {
namespace {

/// One path for each of the model's inputs. Those without a name fill the places that are left.
std::vector<fs::path> assign_inputs(const std::vector<TensorInfo>& inputs,
                                    const std::vector<std::string>& given) {
  std::vector<std::string> names;
  names.reserve(inputs.size());
  for (const TensorInfo& input : inputs) names.push_back(input.name);
  require(given.size() == names.size(), ErrorCode::kInvalidArgument,
          "give one --input for each of the model's inputs {}, not {}", names, given.size());

  std::vector<fs::path> paths(names.size());
  std::vector<fs::path> unnamed;
  for (const std::string& word : given) {
    const auto name = std::ranges::find_if(
        names, [&](const std::string& n) { return word.starts_with(n + '='); });
    if (name == names.end()) {
      require(word.find('=') == std::string::npos || fs::exists(word), ErrorCode::kInvalidArgument,
              "--input {} is neither a file nor names one of the model's inputs {}", word, names);
      unnamed.emplace_back(word);
      continue;
    }
    fs::path& path = paths[name - names.begin()];
    require(path.empty() && word.size() > name->size() + 1, ErrorCode::kInvalidArgument,
            "input '{}' needs exactly one file", *name);
    path = word.substr(name->size() + 1);
  }
  for (fs::path& path : unnamed) *std::ranges::find(paths, fs::path()) = std::move(path);
  return paths;
}

}  // namespace

ExitStatus run(const Arguments& arguments) {
  const Session session(arguments.model, arguments.options);
  std::vector<Tensor> inputs;
  for (const fs::path& path : assign_inputs(session.inputs(), arguments.inputs)) {
    inputs.push_back(read_npy(path));
  }
  std::vector<Tensor> outputs;
  try {
    outputs = session.run(inputs);
  } catch (const Error& error) {
    // A tensor that does not fit is a failed input, not wrong usage.
    fail(ErrorCode::kInvalidData, "{}", error.what());
  }
  make_folder(arguments.output_folder);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const fs::path path = arguments.output_folder / fmt::format("{}.npy", i);
    write_npy(path, outputs[i]);
    print(fmt::format("{}  {}  {}\n", printable(path.string()),
                      printable(session.outputs()[i].name), type_of(outputs[i])));
  }
  return kSuccess;
}

}  // namespace besra::cli
