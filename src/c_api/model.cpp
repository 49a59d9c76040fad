// Options, model sources and engines.
#include "c_api/handles.hpp"

using namespace besra;
using namespace besra::c_api;

const NamedOptions& c_api::options_of(const besra_options* options,
                                      std::initializer_list<NamedOptions::Kind> kinds) {
  static const NamedOptions none;
  return options != nullptr ? options->value.only(kinds) : none;
}

namespace {

const NamedOptions& engine_options(const besra_options* options) {
  return options_of(options, {kLoad, kPictures, kPreprocess, kSelection, kBuild});
}

struct HeldCompatibility : besra_compatibility {
  explicit HeldCompatibility(Compatibility checked)
      : besra_compatibility{sizeof(besra_compatibility), checked.runs, checked.has_slow_layers},
        value(std::move(checked)),
        names(c_strings(value.plugin_operators)) {
    head_problem = value.head_problem.c_str();
    reason = value.reason.c_str();
    plugin_operators = names.data();
    plugin_operator_count = names.size();
  }

  Compatibility value;
  std::vector<const char*> names;
};

}  // namespace

besra_status besra_options_create(besra_options** options) {
  return create(options, [] { return new besra_options; });
}

besra_status besra_options_set(besra_options* options, const char* name, const char* value) {
  return guarded([&] { BESRA_GIVEN(options)->value.set(BESRA_GIVEN(name), BESRA_GIVEN(value)); });
}

besra_status besra_options_set_key(besra_options* options, const void* key, size_t size) {
  return guarded([&] {
    BESRA_GIVEN(options)->value.set_key({static_cast<const char*>(BESRA_GIVEN(key)), size});
  });
}

besra_status besra_options_set_input(besra_options* options, const char* name,
                                     const besra_rect* crop, const besra_options* preprocess) {
  return guarded([&] {
    BESRA_GIVEN(options)->value.set_input(BESRA_GIVEN(name),
                                          crop_of(crop != nullptr ? *crop : besra_rect{}),
                                          options_of(preprocess, {kPreprocess}));
  });
}

void besra_options_destroy(besra_options* options) { delete options; }

besra_status besra_model_from_path(const char* path, besra_model** model) {
  return create(model, [&] { return new besra_model{BESRA_GIVEN(path)}; });
}

besra_status besra_model_from_memory(const void* bytes, size_t size, const void* weights,
                                     size_t weights_size, const char* folder, besra_model** model) {
  return create(model, [&] {
    return new besra_model{ModelSource::from_memory(bytes_at(bytes, size, "bytes"),
                                                    bytes_at(weights, weights_size, "weights"),
                                                    folder != nullptr ? folder : "")};
  });
}

void besra_model_destroy(besra_model* model) { delete model; }

besra_status besra_build_engine(const besra_model* model, const besra_options* options,
                                besra_tensor** engine) {
  return create(engine, [&] {
    const NamedOptions& given = engine_options(options);
    const auto bytes = std::make_shared<std::vector<std::byte>>(
        build_engine(BESRA_GIVEN(model)->value, given.load(), given.build()));
    return new besra_tensor(Tensor::borrow(DType::kU8, {std::ssize(*bytes)}, bytes->data(), bytes));
  });
}

besra_status besra_write_engine(const char* path, const besra_model* model,
                                const besra_options* options) {
  return guarded([&] {
    const NamedOptions& given =
        options_of(options, {kLoad, kPictures, kPreprocess, kSelection, kBuild, kOutputs});
    write_engine(BESRA_GIVEN(path), BESRA_GIVEN(model)->value, given.load(), given.build());
  });
}

besra_status besra_check_compatibility(const besra_model* model, const besra_options* options,
                                       besra_compatibility** compatibility) {
  return create(compatibility, [&] {
    const Options& load = options_of(options, {kLoad, kPictures, kPreprocess, kSelection}).load();
    return new HeldCompatibility(check_compatibility(BESRA_GIVEN(model)->value, load));
  });
}

void besra_compatibility_destroy(besra_compatibility* compatibility) {
  delete static_cast<HeldCompatibility*>(compatibility);
}
