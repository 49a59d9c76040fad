#include "backends/cuda/chain/trial.hpp"

#include <utility>

#include "backends/cuda/conv/kernels/plain.cuh"
#include "backends/cuda/conv/launchers/geometry.hpp"
#include "backends/cuda/conv/launchers/plain.hpp"
#include "backends/cuda/tuning/timing_lock.hpp"

namespace besra::cuda::chain {
namespace {

// The largest error, as a share of a map's root mean square. A step that is rounded the other way
// in an INT8 map moves all that follows.
constexpr float kHalfTolerance = 0.02F;
constexpr float kIntegerTolerance = 0.2F;

int64_t products_in_image(const ConvProblem& problem) {
  const op::Conv& conv = problem.conv;
  return extent_between(problem.output_shape(), 1, 4) * conv.window.size[0] * conv.window.size[1] *
         (problem.input_shape[3] / conv.groups);
}

/// The plain kernels are slow, so they do only this many images, from the end of the batch.
int64_t checked_images(const ChainProblem& problem) {
  constexpr int64_t kMostProducts = int64_t{1} << 31;
  int64_t products = 0;
  for (const ChainLayer& layer : problem.layers) products += products_in_image(layer.problem);
  return std::clamp<int64_t>(kMostProducts / products, 1, problem.layers[0].problem.input_shape[0]);
}

/// Room for all that a chain touches, for some number of images.
class Maps {
 public:
  Maps(const ChainProblem& problem, int64_t images, Address& end)
      : images_(images), image_bytes_(problem.buffers()) {
    const auto note = [&](ChainView view, const Shape& shape, const ConvOperand& operand) {
      image_bytes_[view.buffer] =
          operand.image_size(shape) * static_cast<int64_t>(size_of(operand.dtype));
    };
    for (const ChainLayer& layer : problem.layers) {
      const ConvProblem& own = layer.problem;
      note(layer.input, own.input_shape, own.input);
      note(layer.output, own.output_shape(), own.output);
      if (layer.has_residual()) note(layer.residual, own.residual_shape(), own.residual);
    }
    for (const int64_t bytes : image_bytes_) {
      starts_.push_back(std::exchange(end, end + round_up(images * bytes, 256)));
    }
  }

  Address at(ChainView view, const ConvOperand& operand, int64_t image = 0) const {
    if (view.buffer < 0) return 0;
    return starts_[view.buffer] + image * image_bytes_[view.buffer] +
           view.first * size_of(operand.dtype);
  }
  ConvAddresses of(const ChainLayer& layer) const {
    return {at(layer.input, layer.problem.input), at(layer.output, layer.problem.output),
            at(layer.residual, layer.problem.residual)};
  }
  /// Takes as many of the last images as there is room for.
  void copy_from(const Maps& all, const Stream& stream) const {
    for (int buffer = 0; buffer < std::ssize(starts_); ++buffer) {
      stream.copy(starts_[buffer], all.at({buffer}, {}, all.images_ - images_),
                  images_ * image_bytes_[buffer]);
    }
  }

 private:
  int64_t images_;
  std::vector<int64_t> image_bytes_;
  std::vector<Address> starts_;
};

struct Workspace {
  Workspace(const ChainProblem& problem, Address start)
      : end(start),
        tested(problem, batch_of(problem), end),
        plain(problem, checked_images(problem), end) {
    alarms = take(4 * batch_of(problem));
    squares = take(4 * problem.layers.size());
    differs = take(4);
  }
  static int64_t batch_of(const ChainProblem& problem) {
    return problem.layers[0].problem.input_shape[0];
  }
  Address take(std::size_t bytes) {
    return std::exchange(end, end + round_up(static_cast<int64_t>(bytes), 256));
  }

  Address end;
  Maps tested, plain;
  Address alarms = 0, squares = 0, differs = 0;
};

template <class... Values>
Launch plain_launch(std::string entry, int64_t elements, const Values&... values) {
  Launch launch = conv::plain_launch("chain", std::move(entry), elements);
  launch.arguments = Arguments::of(values...);
  return launch;
}

PlainImage plain_image(Address address, const ConvOperand& operand, const Shape& shape = Shape(4)) {
  return {address,
          operand.pixel_stride,
          static_cast<int>(size_of(operand.dtype)),
          static_cast<int>(shape[1]),
          static_cast<int>(shape[2]),
          operand.image_stride,
          operand.band_stride,
          operand.band,
          operand.row_stride};
}

Launch layer_launch(ChainLayer layer, int64_t images, const ConvAddresses& at) {
  ConvProblem& problem = layer.problem;
  problem.input_shape[0] = problem.images = images;
  if (layer.kind == ChainLayer::kConv) return conv_launch(problem, {ConvTactic::kPlain}, at);
  const Shape shape = problem.output_shape();
  const int64_t elements = element_count(shape);
  const PlainImage output = plain_image(at.output, problem.output);
  if (layer.kind == ChainLayer::kInterleave) {
    return plain_launch("chain_interleave", elements, at.input, output, layer.channels(),
                        static_cast<int>(shape[1] * shape[2]), elements);
  }
  const op::Window& window = problem.conv.window;
  const auto axis = [&](int index) {
    return PlainAxis{static_cast<int>(problem.input_shape[1 + index]),
                     static_cast<int>(shape[1 + index]),
                     window.size[index],
                     window.stride[index],
                     window.dilation[index],
                     window.pad_before[index]};
  };
  return plain_launch("chain_pool", elements, plain_image(at.input, problem.input), output, axis(0),
                      axis(1), layer.channels(), elements);
}

/// What comes from inside stays NaN, which shows if a kernel reads it from memory.
void fill_inputs(const ChainProblem& problem, const Maps& maps, conv::TrialBench& bench) {
  unsigned seed = 0;
  const auto fill = [&](const std::vector<ChainPiece>& pieces, ChainView view, Shape shape,
                        const ConvOperand& operand) {
    for (const ChainPiece& piece : pieces) {
      if (piece.layer != ChainPiece::kOutside) continue;
      shape[3] = piece.count;
      // Seeds that are near give the same numbers, shifted.
      bench.launch(conv::randomize_launch(shape, operand,
                                          maps.at({view.buffer, view.first + piece.first}, operand),
                                          seed += 1U << 27));
    }
  };
  for (int index = 0; index < problem.size(); ++index) {
    const ChainLayer& layer = problem.layers[index];
    const ConvProblem& own = layer.problem;
    fill(problem.input_pieces(index), layer.input, own.input_shape, own.input);
    fill(problem.residual_pieces(index), layer.residual, own.residual_shape(), own.residual);
  }
}

}  // namespace

std::size_t Trial::bytes_for(const ChainProblem& problem) { return Workspace(problem, 0).end; }

Trial::Trial(ChainProblem problem, ConvTactic tactic)
    : problem_(std::move(problem)), tactic_(std::move(tactic)), plain_weights_(problem_.size()) {
  std::vector<LayerConstants> constants(problem_.size());
  for (int index = 0; index < problem_.size(); ++index) {
    ChainLayer& layer = problem_.layers[index];
    if (layer.kind != ChainLayer::kConv) continue;
    conv::TrialWeights own(layer.problem, index);
    layer.problem.conv.integers = own.integers;
    constants[index] = {own.weights, own.bias};
    plain_weights_[index] = std::move(own.plain);
  }
  weights_ = pack_chain_weights(problem_, tactic_, constants);
}

std::optional<double> Trial::run(conv::TrialBench& bench) const {
  Workspace sized(problem_, 0);
  sized.take(weights_.size());
  for (const std::vector<std::byte>& bytes : plain_weights_) sized.take(bytes.size());
  const conv::TimingLock lock;
  Workspace room(problem_, bench.clear_workspace(sized.end));
  const Stream& stream = bench.stream();
  const auto upload = [&](const std::vector<std::byte>& bytes) {
    const Address address = room.take(bytes.size());
    stream.upload(address, bytes);
    return address;
  };

  ChainAddresses addresses{.weights = upload(weights_), .alarms = room.alarms};
  for (const ChainLayer& layer : problem_.layers) addresses.layers.push_back(room.tested.of(layer));
  fill_inputs(problem_, room.tested, bench);
  const double microseconds = bench.time(chain_launch(problem_, tactic_, addresses));

  room.plain.copy_from(room.tested, stream);
  stream.fill(room.squares, 0, 4 * problem_.layers.size());
  const int64_t images = checked_images(problem_);
  float tolerance = kHalfTolerance;
  for (int index = 0; index < problem_.size(); ++index) {
    const ChainLayer& layer = problem_.layers[index];
    ConvAddresses at = room.plain.of(layer);
    at.weights = upload(plain_weights_[index]);
    at.alarms = room.alarms;
    bench.launch(layer_launch(layer, images, at));
    const ConvOperand& output = layer.problem.output;
    if (layer.is_stored) {
      const Shape shape = layer.problem.output_shape();
      const int64_t elements = images * extent_between(shape, 1, 4);
      const PlainImage wanted = plain_image(at.output, output, shape);
      const PlainImage found =
          plain_image(room.tested.at(layer.output, output, Workspace::batch_of(problem_) - images),
                      output, shape);
      const Address square = room.squares + 4 * index;
      bench.launch(
          plain_launch("chain_measure", elements, wanted, layer.filters(), elements, square));
      if (!bench.passes(plain_launch("chain_compare", elements, found, wanted, layer.filters(),
                                     elements, square, tolerance, room.differs),
                        room.differs)) {
        return std::nullopt;
      }
    }
    if (output.dtype == DType::kI8) tolerance = kIntegerTolerance;
  }
  return microseconds;
}

}  // namespace besra::cuda::chain
