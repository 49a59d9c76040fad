#include "besra/engine.hpp"
#include "commands.hpp"
#include "console.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "export/export.hpp"
#include "formats/encryption.hpp"
#include "formats/onnx/onnx.hpp"
#include "resolve/resolve.hpp"
#include "runtime/prompt_encoder.hpp"

namespace besra::cli {
namespace {

ExitStatus report_written(const fs::path& path) {
  print(fmt::format("{}  {:.1f} MB\n", printable(path.string()),
                    static_cast<double>(fs::file_size(path)) / 1e6));
  return kSuccess;
}

}  // namespace

ExitStatus build(const Arguments& arguments) {
  write_engine(arguments.output, arguments.model, arguments.options, arguments.build);
  return report_written(arguments.output);
}

ExitStatus export_model(const Arguments& arguments) {
  AtomicFile file(arguments.output);
  OpenedModel opened = open_model(arguments.model, arguments.options);
  const Options& options = opened.config.options;
  guard_outputs(opened).check(arguments.output, [&](const Bytes& old) {
    return old.size() == 0 || is_onnx(old) || (is_encrypted(old) && key_of(options));
  });
  if (opened.model.text && !options.detect.prompt.empty()) {
    opened.model = with_context(
        opened.name, [&] { return with_fixed_prompts(resolve(opened.model, options), options); });
  }
  const std::string onnx = export_onnx(opened, arguments.additions);
  if (const std::optional<Key> key = key_of(options)) {
    file.write(key->encrypt(bytes_of(onnx)));
  } else {
    file.write(bytes_of(onnx));
  }
  file.commit();
  return report_written(arguments.output);
}

ExitStatus encrypt(const Arguments& arguments) {
  OutputGuard guard;
  guard.set_overwrite(arguments.options.overwrite);
  guard.protect(std::array{arguments.model, arguments.options.key_file});
  guard.check(arguments.output,
              [](const Bytes& old) { return old.size() == 0 || is_encrypted(old); });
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
