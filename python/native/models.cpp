// Model sources, engines and the builder.
#include "native.hpp"

namespace besra::python {
namespace {

using std::filesystem::path;

const NamedOptions& for_engine(const NamedOptions& options) {
  return options.only({kLoad, kPictures, kPreprocess, kSelection, kBuild});
}

nb::list to_list(const std::vector<TensorInfo>& tensors) {
  nb::list list;
  for (const TensorInfo& t : tensors) {
    list.append(nb::make_tuple(to_text(t.name), static_cast<int>(t.dtype), t.shape));
  }
  return list;
}

nb::tuple to_pair(Size size) { return nb::make_tuple(size.width, size.height); }

template <class T>
bool read_as(nb::handle value, ModelBuilder::Attribute& attribute) {
  T read;
  if (!nb::try_cast(value, read, false)) return false;
  attribute = std::move(read);
  return true;
}

void add_node(ModelBuilder& builder, const std::string& type,
              const std::vector<std::string>& inputs, const std::vector<std::string>& outputs,
              const nb::dict& attributes) {
  std::map<std::string, ModelBuilder::Attribute> values;
  for (const auto [name, value] : attributes) {
    ModelBuilder::Attribute& to = values[nb::cast<std::string>(name)];
    if (nb::isinstance<nb::list>(value)) {
      if (read_as<std::vector<std::int64_t>>(value, to)) continue;
      if (!read_as<std::vector<std::string>>(value, to)) to = nb::cast<std::vector<float>>(value);
    } else if (nb::isinstance<nb::float_>(value)) {
      to = nb::cast<float>(value);
    } else if (!read_as<std::int64_t>(value, to) && !read_as<std::string>(value, to)) {
      to = tensor_of(value);
    }
  }
  builder.add_node(type, inputs, outputs, values);
}

void bind_builder(nb::module_& module) {
  // These keep the GIL, which is all that guards a builder against other threads.
  nb::class_<ModelBuilder>(module, "ModelBuilder")
      .def(nb::init<int>())
      .def("add_input",
           [](ModelBuilder& builder, const std::string& name, int dtype, const Shape& shape) {
             builder.add_input({name, static_cast<DType>(dtype), shape});
           })
      .def("add_output",
           [](ModelBuilder& builder, const std::string& name, int dtype, const Shape& shape) {
             builder.add_output({name, static_cast<DType>(dtype), shape});
           })
      .def("add_weight", [](ModelBuilder& builder, const std::string& name,
                            nb::handle value) { builder.add_weight(name, tensor_of(value)); })
      .def("add_node", add_node)
      .def("build", &ModelBuilder::build);
}

}  // namespace

nb::dict to_dict(const ModelInfo& info) {
  nb::list batches;
  for (const auto& [least, most] : info.allowed.batches)
    batches.append(nb::make_tuple(least, most));
  nb::list sizes;
  for (const auto& [least, most] : info.allowed.sizes) {
    sizes.append(nb::make_tuple(to_pair(least), to_pair(most)));
  }
  nb::dict dict;
  dict["inputs"] = to_list(info.inputs);
  dict["outputs"] = to_list(info.outputs);
  dict["labels"] = to_texts(info.labels);
  dict["batches"] = batches;
  dict["sizes"] = sizes;
  if (const auto& d = info.detector) {
    dict["detector"] = nb::make_tuple(
        to_text(d->family), to_pair(d->input_size), d->stride, d->max_batch, d->max_detections,
        d->top_k, d->has_nms,
        d->levels ? nb::object(nb::make_tuple(d->levels->low, d->levels->high)) : nb::none(),
        d->takes_prompts, d->keypoint_count, d->has_masks, d->has_rotated_boxes);
  }
  return dict;
}

void bind_models(nb::module_& module) {
  nb::class_<ModelSource>(module, "ModelSource")
      .def(nb::init<const path&>())
      .def_static(
          "from_memory", [](const nb::bytes& model, const nb::bytes& weights, const path& folder) {
            return without_gil([&folder, first = span_of(model), second = span_of(weights)] {
              return ModelSource::from_memory(first, second, folder);
            });
          });
  module.def("build_engine", [](const ModelSource& model, const NamedOptions& options) {
    const std::vector<std::byte> engine = without_gil(
        [&] { return build_engine(model, for_engine(options).load(), options.build()); });
    return nb::bytes(engine.data(), engine.size());
  });
  module.def("write_engine",
             [](const path& file, const ModelSource& model, const NamedOptions& options) {
               const nb::gil_scoped_release release;
               options.only({kLoad, kPictures, kPreprocess, kSelection, kBuild, kOutputs});
               write_engine(file, model, options.load(), options.build());
             });
  module.def("check_compatibility", [](const ModelSource& model, const NamedOptions& options) {
    const Compatibility c = without_gil([&] {
      return check_compatibility(model,
                                 options.only({kLoad, kPictures, kPreprocess, kSelection}).load());
    });
    return nb::make_tuple(c.runs, to_text(c.reason), to_texts(c.plugin_operators),
                          c.has_slow_layers, to_text(c.head_problem));
  });
  bind_builder(module);
}

}  // namespace besra::python
