// Runs programs as a Function, such as an actor's network or its whole policy.
#pragma once

#include <deque>

#include "core/function.h"
#include "core/model_locker.h"
#include "graph/program.h"

namespace hucc::graph {

// A copy of a locker's tensors, in the memory from which programs read them. The functions of all
// threads share one, so a version is copied and prepared once.
// Threads: any thread may call any method.
class SharedWeights {
 public:
  struct Tensor {
    std::string name;
    std::span<std::byte> memory;
  };

  // `preparations` compute whatever depends on the weights alone. Throws std::invalid_argument if
  // the locker has no tensor of such a name and size.
  SharedWeights(std::shared_ptr<const ModelLocker> locker, std::vector<Tensor> tensors,
                std::vector<std::shared_ptr<Program>> preparations);

  // Returns a mutex for one reader to hold while it reads. Readers do not contend with each other.
  std::mutex& AddReader();
  // Loads the locker's latest version, once no reader reads. Call it without a reader's mutex.
  void Refresh() {
    if (loaded_.load(std::memory_order_acquire) != locker_->version()) Load();
  }

 private:
  void Load();

  const std::shared_ptr<const ModelLocker> locker_;
  const std::vector<Tensor> tensors_;
  const std::vector<std::shared_ptr<Program>> preparations_;
  std::vector<std::size_t> fields_;  // each tensor's index in the locker
  std::mutex mutex_;                 // held while loading, and guards `readers_`
  std::deque<std::mutex> readers_;
  std::atomic<std::int64_t> loaded_ = -1;
};

// Fills memory with random numbers, as the method of torch.Tensor with that name does.
class Noise {
 public:
  // `first` and `second` are that method's arguments. Throws std::invalid_argument if it is not
  // normal_, uniform_, exponential_ or bernoulli_ in float32, or random_ in int64.
  Noise(const std::string& method, DType dtype, std::span<std::byte> memory, double first,
        double second);

  void Draw(Rng& rng) const { draw_(rng); }

 private:
  std::function<void(Rng&)> draw_;
};

// A program has a fixed number of rows. So a call is cut into blocks, and the last one is filled up
// with copies of its last row. No row's result may depend on another row.
// Threads: use from one thread at a time, so each actor needs its own instance and programs.
class RecordedFunction : public hucc::Function {
 public:
  struct Block {
    std::size_t rows;
    std::shared_ptr<Program> program;
    std::vector<std::span<std::byte>> inputs, outputs;  // one column for each field
    std::vector<Noise> noise;
  };

  // `blocks` are in order of falling size. Throws std::invalid_argument if there is none, or if a
  // column's size does not match its field.
  RecordedFunction(Spec inputs, Spec outputs, std::vector<Block> blocks,
                   std::shared_ptr<SharedWeights> weights);

  // All rows get the same version of the weights.
  void Call(Inputs in, Outputs out, std::size_t rows, Rng& rng) override;

 private:
  const Block& BlockFor(std::size_t rows) const;

  const std::vector<Block> blocks_;
  const std::shared_ptr<SharedWeights> weights_;
  std::mutex& reading_;
  std::vector<std::size_t> input_bytes_, output_bytes_;  // of one row of each field
};

}  // namespace hucc::graph
