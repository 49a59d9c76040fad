// The choice of a convolution's algorithm, and what the algorithms share.
#include "backends/cpu/conv/conv.hpp"

#include "backends/cpu/conv/winograd.hpp"

namespace besra::cpu {

Region Image::region(const float* start, int64_t first, int64_t count) const {
  count = std::min(count, pixels() - first);
  if (count <= 0 || 2 * channels < stride) return {};
  return {start + first * stride, count * stride * kFloatBytes};
}

Interval steps_inside(int64_t start, int64_t step, int64_t count, int64_t extent) {
  const int64_t first = start >= 0 ? 0 : std::min(count, ceil_div(-start, step));
  if (start + (count - 1) * step < extent) return {first, count};
  return {first, std::max(first, start >= extent ? 0 : ceil_div(extent - start, step))};
}

Epilogue::Epilogue(const StepContext& context)
    : conv_(*context.node.as<op::Conv>()),
      kernel_(unary_kernel(context.machine.isa, conv_.activation.kind)),
      out_(context.output(), context.output_stride()),
      residual_(context.output(),
                conv_.residual == op::Conv::kNoResidual ? 0 : context.input_stride(3)) {
  if (conv_.integers.residual.dtype != DType::kF32 || conv_.integers.output.dtype != DType::kF32) {
    coded_.emplace(context);
  }
}

void Epilogue::finish(const Frame& frame, const float* sums, int64_t sums_stride, Interval pixels,
                      Interval channels) const {
  if (coded_) {
    return coded_->finish(frame, {pixels.size(), channels.size(), sums, sums_stride}, pixels.first,
                          channels.first);
  }
  UnaryBlock block{.rows = pixels.size(),
                   .columns = channels.size(),
                   .in = sums,
                   .in_stride = sums_stride,
                   .out = frame.output() + pixels.first * out_.stride + channels.first,
                   .out_stride = out_.stride,
                   .residual_stride = residual_.stride};
  if (conv_.residual != op::Conv::kNoResidual) {
    (conv_.residual == op::Conv::kBeforeActivation ? block.before : block.after) =
        frame.input(3) + pixels.first * residual_.stride + channels.first;
  }
  kernel_(conv_.activation, block);
}

Region Epilogue::region(const Frame& frame, Interval pixels) const {
  if (coded_) return {};
  return conv_.residual == op::Conv::kNoResidual
             ? out_.region(frame.output(), pixels.first, pixels.size())
             : residual_.region(frame.input(3), pixels.first, pixels.size());
}

void PrefetchQueue::add(const Region& region) {
  if (region.bytes == 0 || count_ == std::ssize(regions_)) return;
  regions_[count_++] = region;
  bytes_ += region.bytes;
}

void PrefetchQueue::share_among(int64_t products) {
  // take() never goes past the end of a region, so each region's last share is half empty on
  // average. That takes count_ / 2 products more, and the shares are made larger to allow for it.
  share_ = round_up(ceil_div(bytes_, std::max<int64_t>(products - count_ / 2, 1)), kCacheLine);
}

Region PrefetchQueue::take() {
  if (next_ == count_) return {};
  Region& region = regions_[next_];
  const Region taken{region.start, std::min(share_, region.bytes)};
  region = {static_cast<const std::byte*>(region.start) + taken.bytes, region.bytes - taken.bytes};
  if (region.bytes == 0) ++next_;
  return taken;
}

Step make_step(const StepContext& context, const op::Conv& conv) {
  if (Step narrow = make_narrow_conv(context); narrow.run) return narrow;
  const Shape& weights = context.input(1).shape;
  if (conv.groups > 1 && conv.groups == weights[0] && weights[1] == 1) {
    return make_depthwise_conv(context);
  }
  const WinogradPlan winograd = plan_winograd(context);
  const double cost = direct_cost(context);
  const bool is_direct =
      winograd.scheme == nullptr || winograd.cost * context.machine.winograd_cost_factor >= cost;
  Step step = is_direct ? make_direct_conv(context) : make_winograd_conv(context, winograd);
  if (!context.is_lazy || conv.groups > 1) return step;
  // The direct convolution cannot skip pixels, so its one tile is the whole image.
  return is_direct ? with_sparse_conv(context, step, context.output().size(), cost)
                   : with_sparse_conv(context, step, winograd.scheme->outputs, winograd.cost);
}

}  // namespace besra::cpu
