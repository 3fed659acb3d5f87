#include "core/context.h"

#include <gtest/gtest.h>

#include "tests/threads.h"

namespace hucc {
namespace {

class ScriptedWorker : public Worker {
 public:
  explicit ScriptedWorker(std::function<void()> step) : step_(std::move(step)) {
    SetStage("testing");
  }
  bool AwaitWork(Seconds) override { return true; }
  void Step() override { step_(); }

 private:
  std::function<void()> step_;
};

void Start(Context& context, std::string name, std::function<void()> step) {
  context.Start(std::move(name), std::make_shared<ScriptedWorker>(std::move(step)));
}

TEST(Context, PausedWorkersAreSafeToRead) {
  int steps[4] = {};  // not atomic: ThreadSanitizer checks that a pause orders the accesses
  std::atomic<int> total = 0;
  Context context(kTestTimeout);
  for (int& count : steps) Start(context, "worker", [&] { ++count, ++total; });
  for (int round = 0; round < 100; ++round) {
    const int before = total;
    context.Resume();
    ASSERT_TRUE(Eventually([&] { return total > before; }));
    ASSERT_TRUE(context.Pause(kTestTimeout));
    EXPECT_EQ(steps[0] + steps[1] + steps[2] + steps[3], total);
  }
  EXPECT_TRUE(context.Terminate(kTestTimeout));
}

TEST(Context, RoundsRunEachWorkerOnceInOrder) {
  std::string order;
  Context context(kTestTimeout);
  for (char name : {'a', 'b', 'c'}) Start(context, "worker", [&order, name] { order += name; });
  for (int round = 0; round < 3; ++round) ASSERT_TRUE(context.Advance(kTestTimeout));
  EXPECT_EQ(order, "abcabcabc");
}

TEST(Context, AnErrorStopsAllWorkersAndNamesTheFailedOne) {
  Context context(kTestTimeout);
  Start(context, "healthy", [] {});
  Start(context, "faulty", [] { throw std::runtime_error("boom"); });
  context.Resume();
  ASSERT_TRUE(Eventually([&] { return context.Check().has_value(); }));
  const Context::Failure failure = *context.Check();
  EXPECT_EQ(failure.worker, "faulty");
  EXPECT_EQ(failure.stage, "testing");
  EXPECT_THROW(std::rethrow_exception(failure.error), std::runtime_error);
  EXPECT_TRUE(context.Terminate(kTestTimeout));
}

TEST(Context, WatchdogReportsAStuckWorkerAndTerminateDetachesIt) {
  auto released = std::make_shared<std::atomic<bool>>(false);
  {
    Context context(Seconds{0.05});
    Start(context, "stuck", [released] { released->wait(false); });
    context.Resume();
    ASSERT_TRUE(Eventually([&] { return context.Check().has_value(); }));
    EXPECT_EQ(context.Check()->worker, "stuck");
    EXPECT_FALSE(context.Check()->error);
    EXPECT_FALSE(context.Pause(Seconds{0.01}));
    EXPECT_FALSE(context.Terminate(Seconds{0.01}));
  }
  // The detached thread outlives its context, and frees its objects when it ends.
  *released = true;
  released->notify_all();
  EXPECT_TRUE(Eventually([&] { return released.use_count() == 1; }));
}

}  // namespace
}  // namespace hucc
