#include "runtime/network_runner.hpp"

#include "backends/registry/registry.hpp"
#include "core/limits.hpp"
#include "core/stopwatch.hpp"
#include "detect/allowed_shapes.hpp"
#include "quantize/quantize.hpp"
#include "reference/reference.hpp"

namespace besra {
namespace {

bool fits(const Shape& declared, const Shape& given) {
  return std::ranges::equal(declared, given, [](int64_t a, int64_t b) { return a < 0 || a == b; });
}

/// Checks the inputs, and returns in how many parts they are run: more than one where the network
/// has a fixed batch and was given a multiple of it.
int64_t count_parts(const Network& network, std::span<const Tensor> inputs) {
  constexpr ErrorCode kWrong = ErrorCode::kInvalidArgument;
  require(inputs.size() == network.inputs.size(), kWrong,
          "the model has {} inputs, but {} were given", network.inputs.size(), inputs.size());
  int64_t parts = 1;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const TensorInfo& info = network.inputs[i];
    require(static_cast<bool>(inputs[i]), kWrong, "input '{}' was not given", info.name);
    Shape shape = inputs[i].shape();
    if (i == 0 && info.shape.size() > 1 && info.shape[0] > 0 && !shape.empty()) {
      parts = std::max<int64_t>(shape[0] / info.shape[0], 1);
    }
    const bool divides = parts == 1 || (!shape.empty() && shape[0] % parts == 0);
    if (divides && !shape.empty()) shape[0] /= parts;
    // An empty shape may also be one that the file does not state.
    require(divides && (info.shape.empty() || fits(info.shape, shape)) &&
                is_float(info.dtype) == is_float(inputs[i].dtype()),
            kWrong, "input '{}' must be {}, not {}", info.name, TensorType{info.dtype, info.shape},
            type_of(inputs[i]));
  }
  return parts;
}

void check_allowed(const Model& model, std::span<const Tensor> inputs) {
  const AllowedShapes& allowed = model.allowed;
  const std::vector<InputRole>& roles = model.input_roles;
  if (!inputs.empty() && inputs[0].rank() > 0) check_batch(allowed, inputs[0].shape()[0]);
  for (std::size_t i = 0; i < roles.size(); ++i) {
    const Shape& shape = inputs[i].shape();
    if (roles[i] == InputRole::kImage && shape.size() == 4) check_size(allowed, shape[3], shape[2]);
    if (roles[i] == InputRole::kImageChannelsLast && shape.size() == 4)
      check_size(allowed, shape[2], shape[1]);
  }
}

Tensor part_of(const Tensor& tensor, int64_t part, int64_t parts) {
  Shape shape = tensor.shape();
  shape[0] /= parts;
  return Tensor::borrow(tensor.dtype(), shape,
                        static_cast<std::byte*>(tensor.data()) + tensor.byte_size() / parts * part);
}

/// Puts `result` into the memory of `output`. A tensor of Besra's own, as from an earlier run, may
/// be replaced by one of another shape; the caller's memory would be left unwritten.
void deliver(const Tensor& result, Tensor& output, const TensorInfo& info) {
  if (!output || type_of(output) != type_of(result)) {
    require(!output || (output.dtype() == result.dtype() && !output.is_borrowed()),
            ErrorCode::kInvalidArgument, "output '{}' is {}, so it cannot be written into {}",
            info.name, type_of(result), type_of(output));
    output = result.is_borrowed() ? result.clone() : result;
  } else if (output.data() != result.data()) {
    std::copy_n(static_cast<const std::byte*>(result.data()), result.byte_size(),
                static_cast<std::byte*>(output.data()));
  }
}

}  // namespace

NetworkRunner::NetworkRunner(std::string name, Network network, const Options& options)
    : NetworkRunner(
          OpenedModel{{.network = std::move(network)}, {.options = options}, std::move(name)}) {}

NetworkRunner::NetworkRunner(OpenedModel opened) : shared_(std::make_shared<Shared>()) {
  backend_ = choose_backend(opened);
  with_context(opened.name, [&] {
    check_precision(opened.model.network, opened.config.options.precision);
    as_network_ = backend_->compile_network(opened.model.network);
  });
  backend_->adopt(opened.caches);
  // As the oracle, the reference checks the passes too.
  shared_->optimizes = opened.config.options.backend != kReferenceBackend;
  opened.name = opened.short_name();
  shared_->opened = std::move(opened);
}

NetworkRunner::NetworkRunner(const NetworkRunner& other)
    : shared_(other.shared_),
      backend_(other.backend_->clone()),
      as_network_(other.as_network_ ? other.as_network_->clone() : nullptr) {}

void NetworkRunner::run(std::span<const Tensor> inputs, std::vector<Tensor>& outputs) {
  const std::lock_guard lock(mutex_);
  run_and_record(inputs, outputs, 0);
}

void NetworkRunner::run(std::span<const Input> inputs, std::vector<Tensor>& outputs) {
  const std::lock_guard lock(mutex_);
  const Stopwatch stopwatch;
  std::vector<Tensor> tensors(inputs.size());
  // Too many inputs are refused when they are run.
  for (std::size_t i = 0; i < std::min(inputs.size(), network().inputs.size()); ++i) {
    const auto* frames = std::get_if<std::vector<Frame>>(&inputs[i]);
    tensors[i] = frames == nullptr
                     ? std::get<Tensor>(inputs[i])
                     : with_context(shared_->opened.name, [&] { return preprocess(i, *frames); });
  }
  run_and_record(tensors, outputs, stopwatch.milliseconds());
}

Tensor NetworkRunner::preprocess(std::size_t input, std::span<const Frame> frames) {
  if (!image_inputs_) image_inputs_.emplace(shared_->opened);
  return image_inputs_->preprocess(input, frames);
}

void NetworkRunner::run_and_record(std::span<const Tensor> inputs, std::vector<Tensor>& outputs,
                                   double preprocess_ms) {
  const Stopwatch stopwatch;
  StageTimes stages{preprocess_ms};
  met_new_plan_ = false;
  call(inputs, outputs, [&](Program& program, auto in, auto out) {
    const Stopwatch running;
    program.run(in, out);
    stages.network += running.milliseconds();
  });
  stages.postprocess = stopwatch.milliseconds() - stages.network;
  if (!met_new_plan_) times_.add(stages, preprocess_ms + stopwatch.milliseconds());
}

void NetworkRunner::release_buffers() {
  const std::lock_guard lock(mutex_);
  plans_.clear();
  image_inputs_.reset();
}

double NetworkRunner::time(std::span<const Tensor> inputs, std::vector<Tensor>& outputs) {
  const std::lock_guard lock(mutex_);
  double total = 0;
  call(inputs, outputs,
       [&](Program& program, auto in, auto out) { total += program.time(in, out); });
  return total;
}

std::vector<StepTime> NetworkRunner::profile(std::span<const Tensor> inputs) {
  const std::lock_guard lock(mutex_);
  std::vector<StepTime> steps;
  std::vector<Tensor> outputs;
  call(inputs, outputs, [&](Program& program, auto in, auto out) {
    program.run(in, out);  // Or the first touch of the outputs' pages would be timed.
    steps = program.profile(in, out);
  });
  return steps;
}

void NetworkRunner::enqueue(std::span<const Tensor> inputs, std::span<const Tensor> outputs,
                            void* stream) {
  constexpr ErrorCode kWrong = ErrorCode::kInvalidArgument;
  const std::lock_guard lock(mutex_);
  with_context(shared_->opened.name, [&] {
    const int64_t parts = count_parts(network(), inputs);
    check_allowed(shared_->opened.model, inputs);
    require(!as_network_, kWrong, "enqueue() needs Besra's own CUDA back end");
    const Plan& plan = plan_for(inputs, parts);
    require(plan.lowered->has_fixed_outputs(), ErrorCode::kUnsupported,
            "the shapes of the outputs depend on the data, so enqueue() cannot fill them");
    require(plan.program != nullptr, kWrong, "enqueue() needs a GPU, and a batch of at most {}",
            limits::kBatch);
    require(outputs.size() == plan.outputs.size(), kWrong,
            "the model has {} outputs, but {} were given", plan.outputs.size(), outputs.size());
    const Graph& graph = plan.lowered->graph;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const DType wanted = graph.type(graph.inputs()[i]).dtype;
      require(inputs[i].dtype() == wanted, kWrong, "on a GPU, input '{}' must be {}, not {}",
              network().inputs[i].name, name_of(wanted), name_of(inputs[i].dtype()));
    }
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      require(outputs[i] && type_of(outputs[i]) == plan.outputs[i], kWrong,
              "on a GPU, output '{}' must be {}, not {}", network().outputs[i].name,
              plan.outputs[i], type_of(outputs[i]));
    }
    plan.program->enqueue(inputs, outputs, stream);
  });
}

void NetworkRunner::call(std::span<const Tensor> inputs, std::vector<Tensor>& outputs,
                         const Execute& execute) {
  with_context(shared_->opened.name, [&] {
    const int64_t parts = count_parts(network(), inputs);
    check_allowed(shared_->opened.model, inputs);
    require(outputs.size() <= network().outputs.size(), ErrorCode::kInvalidArgument,
            "the model has {} outputs, but {} were given", network().outputs.size(),
            outputs.size());
    outputs.resize(network().outputs.size());
    if (!as_network_) {
      const Plan& plan = plan_for(inputs, parts);
      if (plan.program) return call_whole(plan, inputs, outputs, execute);
    } else if (parts == 1) {
      const std::vector<Tensor> results = call_as_network(inputs, execute);
      for (std::size_t i = 0; i < outputs.size(); ++i)
        deliver(results[i], outputs[i], network().outputs[i]);
      return;
    }

    std::vector<std::vector<Tensor>> pieces(outputs.size());
    for (int64_t part = 0; part < parts; ++part) {
      std::vector<Tensor> some_inputs;
      for (const Tensor& input : inputs) some_inputs.push_back(part_of(input, part, parts));
      std::vector<Tensor> results(outputs.size());
      if (as_network_) {
        results = call_as_network(some_inputs, execute);
      } else {
        call_whole(plan_for(some_inputs, 1), some_inputs, results, execute);
      }
      for (std::size_t i = 0; i < results.size(); ++i) {
        pieces[i].push_back(results[i].rank() == 0 ? results[i].reshaped({1}) : results[i]);
      }
    }
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      deliver(reference::evaluate(op::Concat{0}, pieces[i]).front(), outputs[i],
              network().outputs[i]);
    }
  });
}

void NetworkRunner::call_whole(const Plan& plan, std::span<const Tensor> inputs,
                               std::vector<Tensor>& outputs, const Execute& execute) const {
  const Graph& graph = plan.lowered->graph;
  const bool writes_in_place = plan.lowered->has_fixed_outputs();

  std::vector<Tensor> converted;
  converted.reserve(inputs.size());
  for (const ValueId id : graph.inputs()) {
    converted.push_back(inputs[converted.size()].to(graph.type(id).dtype));
  }
  std::vector<Tensor> results;
  results.reserve(graph.outputs().size());
  for (const TensorType& type : plan.outputs) {
    const Tensor bound = writes_in_place ? outputs[results.size()] : Tensor();
    results.push_back(bound && type_of(bound) == type ? bound : Tensor(type.dtype, type.shape));
  }
  execute(*plan.program, converted, results);
  results = plan.lowered->finish(std::move(results));
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const DType declared = network().outputs[i].dtype;
    const bool narrows = is_float(declared) && is_float(results[i].dtype());
    deliver(narrows ? results[i].to(declared) : results[i], outputs[i], network().outputs[i]);
  }
}

std::vector<Tensor> NetworkRunner::call_as_network(std::span<const Tensor> inputs,
                                                   const Execute& execute) const {
  std::vector<Tensor> converted;
  for (const TensorInfo& info : network().inputs)
    converted.push_back(inputs[converted.size()].to(info.dtype));
  execute(*as_network_, converted, {});
  return as_network_->take_results();
}

NetworkRunner::Plan& NetworkRunner::plan_for(std::span<const Tensor> inputs, int64_t parts) {
  std::vector<Shape> shapes;
  for (const Tensor& input : inputs) shapes.push_back(input.shape());
  return plans_.get(shapes, [&] {
    met_new_plan_ = true;
    std::vector<Shape> part_shapes = shapes;
    for (Shape& shape : part_shapes) {
      if (parts > 1) shape[0] /= parts;
    }
    auto lowered = shared_->graphs.get(part_shapes, [&] {
      Lowered made = lower(network(), part_shapes);
      if (shared_->optimizes) made.graph = optimize(made.graph);
      return made;
    });
    const Graph& graph = lowered->graph;
    Plan plan{lowered, nullptr, graph.types(graph.outputs())};
    if (parts == 1) {
      plan.program = backend_->compile(graph);
    } else if (lowered->has_fixed_outputs()) {
      plan.program = backend_->compile_batch(graph, parts);
      for (TensorType& type : plan.outputs) {
        if (type.shape.empty()) type.shape = {1};
        type.shape[0] *= parts;
      }
    }
    return plan;
  });
}

}  // namespace besra
