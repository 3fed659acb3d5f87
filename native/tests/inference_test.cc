#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "core/batch_runner.h"
#include "graph/recorded_function.h"
#include "nn/kernels.h"
#include "tests/threads.h"

namespace hucc {

extern const Kernels kKernels_wide;

namespace {

template <typename T, typename U>
void Call(Function& function, const std::vector<T>& in, std::vector<U>& out, std::size_t rows) {
  const std::byte* input = AsBytes(in.data());
  auto* output = reinterpret_cast<std::byte*>(out.data());
  Rng rng;
  function.Call({&input, 1}, {&output, 1}, rows, rng);
}

std::vector<const Kernels*> AllKernels() {
  std::vector<const Kernels*> all(AvailableKernels().begin(), AvailableKernels().end());
  all.push_back(&kKernels_wide);
  return all;
}

TEST(Kernels, PowerEqualsPow) {
  std::vector<float> x = {0, 1, 1e-42f};
  for (float value = 1e-30f; value < 1e30f; value *= 1.37f) x.push_back(value);
  std::vector<float> y(x.size());
  for (const Kernels* kernels : AllKernels()) {
    for (float exponent : {0.f, 0.4f, 0.6f, 0.9f}) {
      kernels->power(x.data(), exponent, y.data(), x.size());
      for (std::size_t i = 0; i < x.size(); ++i) {
        const double expected = std::pow(double{x[i]}, exponent);
        ASSERT_NEAR(y[i], expected, 1e-5 * expected) << kernels->name << " at " << x[i];
      }
    }
  }
}

TEST(RecordedFunction, ActorsNeverSeeAPartialUpdate) {
  constexpr std::size_t kWidth = 64, kRows = 3;
  constexpr int kVersions = 2000;
  const auto bytes = [](std::vector<float>& values) {
    return std::as_writable_bytes(std::span(values));
  };
  const auto locker = std::make_shared<ModelLocker>(Spec{FieldOf<float>("w", {kWidth})});
  std::vector<float> loaded(kWidth), doubled(kWidth);
  const auto preparation = std::make_shared<graph::Program>();
  preparation->Append(
      [&] { std::ranges::transform(loaded, doubled.begin(), [](float w) { return 2 * w; }); });
  const auto weights = std::make_shared<graph::SharedWeights>(
      locker, std::vector<graph::SharedWeights::Tensor>{{"w", bytes(loaded)}},
      std::vector{preparation});
  InParallel(4, [&](int thread) {
    if (thread == 0) {
      for (int version = 1; version <= kVersions; ++version) {
        const std::vector<float> values(kWidth, static_cast<float>(version));
        locker->Publish(std::vector{AsBytes(values.data())});
      }
      return;
    }
    std::vector<float> input(1), output(kWidth), y(kRows * kWidth);
    const auto program = std::make_shared<graph::Program>();
    program->Append([&] { std::ranges::copy(doubled, output.begin()); });
    graph::RecordedFunction function({FieldOf<float>("x")}, {FieldOf<float>("y", {kWidth})},
                                     {{1, program, {bytes(input)}, {bytes(output)}, {}}}, weights);
    for (float last = 0; last < 2 * kVersions; last = y[0]) {
      Call(function, std::vector(kRows, 1.f), y, kRows);  // every output is twice the version
      ASSERT_EQ(std::ranges::count(y, y[0]), std::ssize(y));
      ASSERT_EQ(std::fmod(y[0], 2), 0);
      ASSERT_GE(y[0], last);
    }
  });
}

TEST(BatchRunner, EveryThreadGetsItsOwnOutputs) {
  constexpr std::size_t kMaxBatch = 16;
  std::size_t calls = 0;  // not atomic: the model runs on one thread at a time
  BatchRunner runner({FieldOf<int>("x")}, {FieldOf<int>("y")}, kMaxBatch,
                     [&](const auto& in, const auto& out, std::size_t rows) {
                       ASSERT_LE(rows, kMaxBatch);
                       const int* x = in->template Column<int>("x");
                       int* y = out->template Column<int>("y");
                       for (std::size_t r = 0; r < rows; ++r) y[r] = -x[r];
                       ++calls;
                       std::this_thread::sleep_for(Seconds{1e-4});
                     });
  constexpr int kThreads = 8, kRequests = 200;
  InParallel(kThreads, [&](int thread) {
    for (int request = 0; request < kRequests; ++request) {
      std::vector<int> x(request % 50 == 0 ? 40 : 1 + request % 3), y(x.size());
      for (int r = 0; r < std::ssize(x); ++r) x[r] = (thread * kRequests + request) * 100 + r;
      Call(runner, x, y, x.size());
      for (std::size_t r = 0; r < x.size(); ++r) ASSERT_EQ(y[r], -x[r]);
    }
  });
  EXPECT_LT(calls, std::size_t{kThreads * kRequests}) << "no requests were merged";
}

TEST(BatchRunner, AnErrorReachesEveryRequestButNotLaterBatches) {
  bool broken = true;
  BatchRunner runner({FieldOf<int>("x")}, {FieldOf<int>("y")}, 8, [&](auto&, auto&, std::size_t) {
    if (broken) throw std::runtime_error("boom");
  });
  const auto request = [&] {
    std::vector<int> y(1);
    Call(runner, std::vector{1}, y, 1);
  };
  InParallel(4, [&](int) { EXPECT_THROW(request(), std::runtime_error); });
  broken = false;
  EXPECT_NO_THROW(request());
}

}  // namespace
}  // namespace hucc
