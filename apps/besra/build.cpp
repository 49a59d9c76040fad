#include "besra/engine.hpp"
#include "commands.hpp"
#include "console.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "export/export.hpp"
#include "formats/encryption.hpp"

namespace besra::cli {
namespace {

ExitStatus report_written(const fs::path& path) {
  print(fmt::format("{}  {:.1f} MB\n", printable(path.string()),
                    static_cast<double>(fs::file_size(path)) / 1e6));
  return kSuccess;
}

}  // namespace

ExitStatus build(const Arguments& arguments) {
  BuildOptions build = arguments.build;
  build.defaults = arguments.selection;
  write_engine(arguments.output, arguments.model, arguments.options, build);
  return report_written(arguments.output);
}

ExitStatus export_model(const Arguments& arguments) {
  AtomicFile file(arguments.output);
  const OpenedModel opened = open_model(arguments.model, arguments.options);
  const Options& options = opened.config.options;
  refuse_to_replace(opened.files, arguments.output);
  refuse_to_replace({options.labels, options.key_file}, arguments.output);
  const std::string onnx = export_onnx(opened, arguments.selection, arguments.additions);
  if (const std::optional<Key> key = key_of(options)) {
    file.write(key->encrypt(bytes_of(onnx)));
  } else {
    file.write(bytes_of(onnx));
  }
  file.commit();
  return report_written(arguments.output);
}

ExitStatus encrypt(const Arguments& arguments) {
  refuse_to_replace({arguments.model, arguments.options.key_file}, arguments.output);
  const Bytes plain = map_file(arguments.model);
  require(!is_encrypted(plain), "{}: is encrypted already", arguments.model.string());
  write_file(arguments.output, key_of(arguments.options).value().encrypt(plain.span));
  return report_written(arguments.output);
}

ExitStatus check(const Arguments& arguments) {
  const Compatibility found = check_compatibility(arguments.model, arguments.options);
  require(found.runs, ErrorCode::kUnsupported, "{}", found.reason);
  print(fmt::format("{}: runs here\n", printable(arguments.model.string())));
  for (const std::string& name : found.plugin_operators)
    print(fmt::format("uses {} from a plug-in\n", printable(name)));
  if (!found.head_problem.empty()) print("gives bare tensors only: `besra inspect` says why\n");
  if (found.has_slow_layers)
    print("some layers run on the plain kernels, since their shapes depend on data\n");
  return kSuccess;
}

}  // namespace besra::cli
