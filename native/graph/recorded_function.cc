#include "graph/recorded_function.h"

#include <algorithm>

namespace hucc::graph {
namespace {

template <typename T, typename Sample>
std::function<void(Rng&)> Filling(DType dtype, std::span<std::byte> memory, Sample sample) {
  Require(dtype == kDTypeOf<T> && reinterpret_cast<std::uintptr_t>(memory.data()) % sizeof(T) == 0,
          "this noise needs aligned " + kDTypeOf<T>.name());
  const std::span values(reinterpret_cast<T*>(memory.data()), memory.size() / sizeof(T));
  return [=](Rng& rng) {
    for (T& value : values) value = static_cast<T>(sample(rng));
  };
}

std::vector<std::size_t> RowBytes(const Spec& spec) {
  std::vector<std::size_t> sizes;
  for (const Field& field : spec) sizes.push_back(field.bytes());
  return sizes;
}

bool HasRows(const std::vector<std::span<std::byte>>& columns,
             const std::vector<std::size_t>& row_bytes, std::size_t rows) {
  return std::ranges::equal(columns, row_bytes, [&](const auto& column, std::size_t bytes) {
    return column.size() == CheckedProduct(bytes, rows);
  });
}

}  // namespace

SharedWeights::SharedWeights(std::shared_ptr<const ModelLocker> locker, std::vector<Tensor> tensors,
                             std::vector<std::shared_ptr<Program>> preparations)
    : locker_(std::move(locker)),
      tensors_(std::move(tensors)),
      preparations_(std::move(preparations)) {
  for (const auto& [name, memory] : tensors_) {
    const std::optional<std::size_t> field = Find(locker_->spec(), name);
    Require(field && locker_->spec()[*field].bytes() == memory.size(),
            "no tensor '" + name + "' of that size is published");
    fields_.push_back(*field);
  }
}

std::mutex& SharedWeights::AddReader() {
  const std::lock_guard lock(mutex_);
  return readers_.emplace_back();
}

void SharedWeights::Load() {
  const std::lock_guard lock(mutex_);
  const auto [version, weights] = locker_->Latest();
  if (version == loaded_.load(std::memory_order_relaxed)) return;  // another thread came first
  const std::vector<std::unique_lock<std::mutex>> excluded(readers_.begin(), readers_.end());
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    std::copy_n(weights->At(fields_[i]), tensors_[i].memory.size(), tensors_[i].memory.data());
  }
  for (const auto& program : preparations_) program->Run();
  loaded_.store(version, std::memory_order_release);
}

Noise::Noise(const std::string& method, DType dtype, std::span<std::byte> memory, double first,
             double second) {
  const auto floats = [&](auto sample) { draw_ = Filling<float>(dtype, memory, sample); };
  if (method == "normal_") {
    floats([=](Rng& rng) { return first + second * rng.Normal(); });
  } else if (method == "uniform_") {
    // With 24 bits, rounding to float32 cannot make 1 of a number in [0, 1).
    const double unit = (second - first) * 0x1p-24;
    floats([=](Rng& rng) { return first + unit * static_cast<double>(rng.Bits() >> 40); });
  } else if (method == "exponential_") {
    floats([=](Rng& rng) { return -std::log(1 - rng.Uniform()) / first; });
  } else if (method == "bernoulli_") {
    floats([=](Rng& rng) { return rng.Uniform() < first; });
  } else {
    Require(method == "random_", "there is no such noise");
    Require(std::abs(first) < 0x1p53 && first < second && second - first < 0x1p32,
            "random integers need a range of fewer than 2^32");
    const auto low = static_cast<std::int64_t>(first);
    const auto count = static_cast<std::uint64_t>(second - first);
    draw_ = Filling<std::int64_t>(
        dtype, memory, [=](Rng& rng) { return low + static_cast<std::int64_t>(rng.Below(count)); });
  }
}

RecordedFunction::RecordedFunction(Spec inputs, Spec outputs, std::vector<Block> blocks,
                                   std::shared_ptr<SharedWeights> weights)
    : hucc::Function(std::move(inputs), std::move(outputs)),
      blocks_(std::move(blocks)),
      weights_(std::move(weights)),
      reading_(weights_->AddReader()),
      input_bytes_(RowBytes(this->inputs())),
      output_bytes_(RowBytes(this->outputs())) {
  Require(!blocks_.empty(), "a recorded function needs a block");
  for (const Block& block : blocks_) {
    Require(block.rows > 0 && HasRows(block.inputs, input_bytes_, block.rows) &&
                HasRows(block.outputs, output_bytes_, block.rows),
            "a block needs a column of its rows for each field");
  }
}

const RecordedFunction::Block& RecordedFunction::BlockFor(std::size_t rows) const {
  constexpr std::size_t kRowsOfOverhead = 4;  // a run of a program costs about as much as these
  if (rows >= blocks_.front().rows) return blocks_.front();
  return *std::ranges::min_element(blocks_, {}, [rows](const Block& block) {
    return (rows + block.rows - 1) / block.rows * (block.rows + kRowsOfOverhead);
  });
}

void RecordedFunction::Call(Inputs in, Outputs out, std::size_t rows, Rng& rng) {
  weights_->Refresh();
  const std::lock_guard lock(reading_);
  for (std::size_t first = 0; first < rows;) {
    const Block& block = BlockFor(rows - first);
    const std::size_t count = std::min(block.rows, rows - first);
    for (std::size_t i = 0; i < input_bytes_.size(); ++i) {
      const std::size_t bytes = input_bytes_[i];
      std::byte* end = std::copy_n(in[i] + first * bytes, count * bytes, block.inputs[i].data());
      for (std::size_t row = count; row < block.rows; ++row) {
        end = std::copy_n(end - bytes, bytes, end);
      }
    }
    for (const Noise& noise : block.noise) noise.Draw(rng);
    block.program->Run();
    for (std::size_t i = 0; i < output_bytes_.size(); ++i) {
      const std::size_t bytes = output_bytes_[i];
      std::copy_n(block.outputs[i].data(), count * bytes, out[i] + first * bytes);
    }
    first += count;
  }
}

}  // namespace hucc::graph
