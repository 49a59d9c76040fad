#include "commands.hpp"
#include "console.hpp"
#include "core/text.hpp"
#include "formats/kaldi/ark.hpp"
#include "formats/npy/npy.hpp"
#include "runtime/network_runner.hpp"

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

std::vector<Tensor> run_once(NetworkRunner& runner, const std::vector<Tensor>& inputs) {
  try {
    std::vector<Tensor> outputs;
    runner.run(inputs, outputs);
    return outputs;
  } catch (const Error& error) {
    // A tensor that does not fit is a failed input, not wrong usage.
    fail(ErrorCode::kInvalidData, "{}", error.what());
  }
}

void report(const fs::path& path, const TensorInfo& output, const std::string& content) {
  print(fmt::format("{}  {}  {}\n", printable(path.string()), printable(output.name), content));
}

void run_arrays(NetworkRunner& runner, const std::vector<fs::path>& paths,
                const std::vector<fs::path>& files) {
  std::vector<Tensor> inputs;
  std::ranges::transform(paths, std::back_inserter(inputs), read_npy);
  const std::vector<Tensor> outputs = run_once(runner, inputs);
  make_folder(files.front().parent_path());
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    write_npy(files[i], outputs[i]);
    report(files[i], runner.network().outputs[i], to_string(type_of(outputs[i])));
  }
}

/// Runs once for each utterance of the first archive, and writes archives of the same form.
void run_archives(NetworkRunner& runner, const std::vector<fs::path>& paths,
                  const std::vector<fs::path>& files) {
  const Ark first = read_ark(paths[0]);
  std::vector<std::map<std::string, Tensor>> others;
  for (const fs::path& path : std::span(paths).subspan(1)) {
    const Ark ark = read_ark(path);
    others.emplace_back(ark.matrices.begin(), ark.matrices.end());
  }
  std::vector<Ark> results(runner.network().outputs.size(), {.binary = first.binary});
  for (const auto& [key, matrix] : first.matrices) {
    std::vector<Tensor> inputs{matrix};
    const std::vector<Tensor> outputs =
        with_context(fmt::format("utterance '{}'", printable(key)), [&, &name = key] {
          for (const auto& other : others) {
            require(other.contains(name), "is not in {}", paths[inputs.size()].string());
            inputs.push_back(other.at(name));
          }
          return run_once(runner, inputs);
        });
    for (std::size_t i = 0; i < outputs.size(); ++i)
      results[i].matrices.emplace_back(key, outputs[i]);
  }
  make_folder(files.front().parent_path());
  for (std::size_t i = 0; i < results.size(); ++i) {
    write_ark(files[i], results[i]);
    report(files[i], runner.network().outputs[i],
           fmt::format("{} utterances", first.matrices.size()));
  }
}

}  // namespace

ExitStatus run(const Arguments& arguments) {
  OpenedModel opened = open_model(arguments.model, arguments.options);
  OutputGuard guard = guard_outputs(opened);
  NetworkRunner runner(std::move(opened));
  const std::vector<fs::path> paths = assign_inputs(runner.network().inputs, arguments.inputs);
  guard.protect(paths);
  const bool archives = !paths.empty() && lowercase(paths[0].extension().string()) == ".ark";
  std::vector<fs::path> files;
  for (std::size_t i = 0; i < runner.network().outputs.size(); ++i) {
    files.push_back(arguments.output_folder / fmt::format("{}.{}", i, archives ? "ark" : "npy"));
    guard.check(files.back());
  }
  (archives ? run_archives : run_arrays)(runner, paths, files);
  for (const fs::path& file : files) guard.mark(file);
  return kSuccess;
}

}  // namespace besra::cli
