#include <gtest/gtest.h>

#include <numeric>

#include "actors/step_log.h"
#include "core/thread_pool.h"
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
