#include <gtest/gtest.h>

#include "graph/burst.h"
#include "nn/kernels.h"
#include "tests/threads.h"

namespace hucc::graph {
namespace {

template <typename Floats>
Bytes BytesOf(Floats& floats) {
  return std::as_writable_bytes(std::span(floats));
}

TEST(MatrixProduct, IsTheSameOnAnyNumberOfThreads) {
  constexpr std::int64_t kRows = 131, kDepth = 270, kColumns = 37;
  std::vector<float> a(kRows * kDepth, 2), b(kDepth * kColumns, 3), c(kRows * kColumns);
  const auto matrix = [](std::vector<float>& values, std::int64_t rows, std::int64_t columns) {
    return Array::Within(BytesOf(values), kDTypeOf<float>, 0, {1, rows, columns}, {0, columns, 1});
  };
  for (const hucc::Kernels* dense : AvailableKernels()) {
    for (std::size_t threads : {1, 2, 4}) {
      std::ranges::fill(c, 1.f);
      const Array result = matrix(c, kRows, kColumns);
      MatrixProduct(result, matrix(a, kRows, kDepth), matrix(b, kDepth, kColumns), &result,
                    Epilogue::kNone, nullptr, KernelsNamed(dense->name),
                    std::make_shared<ThreadPool>(threads))();
      EXPECT_EQ(c, std::vector<float>(c.size(), 1 + 6 * kDepth));
    }
  }
}

// The update adds one to its only weight, and reports the items' values as priorities.
TEST(Burst, LearnsAndPublishesWhileAnotherThreadInserts) {
  constexpr std::size_t kBatch = 4, kUpdates = 200;
  const auto replay = std::make_shared<Replay>(Replay::Options{
      .item_fields = {FieldOf<float>("x")}, .capacity = 32, .alpha = 1, .rate_limit = {1, 1, 8}});
  const auto locker = std::make_shared<ModelLocker>(Spec{FieldOf<float>("weight")});
  std::array<float, kBatch> x{}, weights{};
  std::array<float, 1> weight{};
  const auto program = std::make_shared<Program>();
  program->Append([&] { ++weight[0]; });
  const std::array<float, kUpdates> betas{};
  ReplayFeeder feeder({{BytesOf(x)}, BytesOf(weights), x, betas},
                      std::make_shared<Sampler>(replay, kBatch, 0), std::make_shared<Progress>(),
                      Publisher(locker, {BytesOf(weight)}), 3);
  Burst burst(program, {}, weight, kBatch, kUpdates);
  std::atomic<bool> is_done = false;
  InParallel(2, [&](int thread) {
    if (thread == 0) {
      EXPECT_EQ(burst.Run(feeder, nullptr, 0, {kUpdates, 1, kTestTimeout, true}), kUpdates);
      is_done = true;
    }
    for (const float value = 2; !is_done; locker->Latest()) {
      if (replay->rate_limiter().AwaitInsert(Seconds{0.001})) {
        replay->Add(std::array{AsBytes(&value)}, nullptr, nullptr, 1);
      }
    }
  });
  EXPECT_EQ(burst.log().Column<float>("metrics", {1})[kUpdates - 1], kUpdates);
  EXPECT_EQ(locker->version(), kUpdates / 3);
  EXPECT_EQ(*locker->Latest().weights->Column<float>("weight"), kUpdates / 3 * 3);
  EXPECT_NEAR(replay->largest_mass(), 2, 1e-4);
}

}  // namespace
}  // namespace hucc::graph
