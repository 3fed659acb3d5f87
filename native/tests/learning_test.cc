#include <gtest/gtest.h>

#include <numeric>

#include "actors/step_log.h"
#include "nn/ensemble.h"
#include "tests/threads.h"

namespace hucc {
namespace {

TEST(ThreadPool, DoesEveryTaskOnceForEveryCaller) {
  ThreadPool thread_pool(3);
  InParallel(2, [&](int) {
    for (std::size_t tasks = 0; tasks < 200; ++tasks) {
      std::vector<int> done(tasks);
      thread_pool.Run(tasks, [&](std::size_t task) { ++done[task]; });
      ASSERT_EQ(done, std::vector<int>(tasks, 1));
    }
  });
}

TEST(ThreadPool, RethrowsATaskErrorAndStaysUsable) {
  ThreadPool thread_pool(2);
  EXPECT_THROW(thread_pool.Run(4, [](std::size_t task) { Require(task != 2, "two"); }),
               std::invalid_argument);
  EXPECT_NO_THROW(thread_pool.Run(4, [](std::size_t) {}));
}

// When every weight is 1 / width and the bias is zero, a layer outputs the mean of its inputs.
TEST(Ensemble, GradientsOfAMeanAreCorrectForEveryKernelAndPoolSize) {
  constexpr std::size_t kWidth = 101, kRows = 299;
  const std::vector<float> weight(kWidth * kWidth, 1.f / kWidth), bias(kWidth),
      ones(2 * kRows * kWidth, 1);
  for (const Kernels* kernels : AvailableKernels()) {
    for (std::size_t threads : {1, 2, 4}) {
      const Backprop member({{weight.data(), bias.data(), kWidth, kWidth, Activation::kRelu},
                             {weight.data(), bias.data(), kWidth, 1, Activation::kNone}},
                            *kernels);
      const Ensemble ensemble({member, member}, std::make_shared<ThreadPool>(threads));
      std::vector<float> y(2 * kRows);
      std::vector<float> dx(kRows * kWidth, 7);
      std::vector<std::vector<float>> gradients;
      std::vector<float*> pointers;
      for (std::size_t size : ensemble.ParameterSizes()) {
        pointers.push_back(gradients.emplace_back(size, 7.f).data());
      }
      ensemble.Backward(ensemble.Forward(ones.data(), y.data(), kRows, true), ones.data(),
                        dx.data(), pointers);
      EXPECT_NEAR(y.back(), 1, 1e-4);
      EXPECT_NEAR(gradients[0].back(), 1.0 * kRows / kWidth, 1e-3);
      EXPECT_EQ(gradients[3][1], kRows);
      EXPECT_NEAR(dx.back(), 2.0 / kWidth, 1e-6);
    }
  }
}

TEST(StepLog, StacksStayConsistentWhileThreadsOverwriteFrames) {
  constexpr std::size_t kDepth = 4;
  const auto replay = std::make_shared<Replay>(
      Replay::Options{.item_fields = {},
                      .capacity = 64,
                      .step_fields = {FieldOf<std::int64_t>("obs", {kDepth})},
                      .step_capacity = 64,
                      .window = 1,
                      .alpha = 1,
                      .stacks = {"obs"}});
  std::atomic<int> writing = 2;
  InParallel(3, [&](int thread) {
    if (thread < 2) {
      StepLog log(replay, 1);
      for (std::int64_t t = 0; t < 3000; ++t) {
        std::int64_t stack[kDepth];
        // The frame numbers jump every 10 steps, as they would at a reset.
        std::iota(stack, stack + kDepth, thread * 1'000'000 + t + t / 10 * 100);
        const std::int64_t id = log.Store(std::vector{AsBytes(stack)}, 0);
        replay->Add({}, &id, nullptr, 1);
      }
      --writing;
    }
    while (thread == 2 && writing > 0) {
      const auto sample = replay->Draw(1);
      if (!sample) continue;
      const auto* stack = sample->steps.Column<std::int64_t>("obs", {kDepth});
      for (std::size_t i = 1; i < kDepth; ++i) ASSERT_EQ(stack[i], stack[i - 1] + 1);
    }
  });
  EXPECT_EQ(replay->steps().Read().end(), 2 * (3000 + 300 * 3));
}

}  // namespace
}  // namespace hucc
