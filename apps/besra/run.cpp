#include "besra/session.hpp"
#include "commands.hpp"
#include "console.hpp"
#include "core/text.hpp"
#include "formats/kaldi/ark.hpp"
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
      std::error_code ignored;
      require(word.find('=') == std::string::npos || fs::exists(word, ignored),
              ErrorCode::kInvalidArgument,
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

std::vector<Tensor> run_once(const Session& session, const std::vector<Tensor>& inputs) {
  try {
    return session.run(inputs);
  } catch (const Error& error) {
    // A tensor that does not fit is a failed input, not wrong usage.
    fail(ErrorCode::kInvalidData, "{}", error.what());
  }
}

void report(const fs::path& path, const TensorInfo& output, const std::string& content) {
  print(fmt::format("{}  {}  {}\n", printable(path.string()), printable(output.name), content));
}

void run_arrays(const Session& session, const std::vector<fs::path>& paths,
                const fs::path& folder) {
  std::vector<Tensor> inputs;
  std::ranges::transform(paths, std::back_inserter(inputs), read_npy);
  const std::vector<Tensor> outputs = run_once(session, inputs);
  make_folder(folder);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const fs::path path = folder / fmt::format("{}.npy", i);
    write_npy(path, outputs[i]);
    report(path, session.outputs()[i], to_string(type_of(outputs[i])));
  }
}

/// Runs once for each utterance of the first archive, and writes archives of the same form.
void run_archives(const Session& session, const std::vector<fs::path>& paths,
                  const fs::path& folder) {
  const Ark first = read_ark(paths[0]);
  std::vector<std::map<std::string, Tensor>> others;
  for (const fs::path& path : std::span(paths).subspan(1)) {
    const Ark ark = read_ark(path);
    others.emplace_back(ark.matrices.begin(), ark.matrices.end());
  }
  std::vector<Ark> results(session.outputs().size(), {.binary = first.binary});
  for (const auto& [key, matrix] : first.matrices) {
    std::vector<Tensor> inputs{matrix};
    const std::vector<Tensor> outputs =
        with_context(fmt::format("utterance '{}'", printable(key)), [&, &name = key] {
          for (const auto& other : others) {
            require(other.contains(name), "is not in {}", paths[inputs.size()].string());
            inputs.push_back(other.at(name));
          }
          return run_once(session, inputs);
        });
    for (std::size_t i = 0; i < outputs.size(); ++i)
      results[i].matrices.emplace_back(key, outputs[i]);
  }
  make_folder(folder);
  for (std::size_t i = 0; i < results.size(); ++i) {
    const fs::path path = folder / fmt::format("{}.ark", i);
    write_ark(path, results[i]);
    report(path, session.outputs()[i], fmt::format("{} utterances", first.matrices.size()));
  }
}

}  // namespace

ExitStatus run(const Arguments& arguments) {
  const Session session(arguments.model, arguments.options);
  const std::vector<fs::path> paths = assign_inputs(session.inputs(), arguments.inputs);
  const bool archives = !paths.empty() && lowercase(paths[0].extension().string()) == ".ark";
  (archives ? run_archives : run_arrays)(session, paths, arguments.output_folder);
  return kSuccess;
}

}  // namespace besra::cli
