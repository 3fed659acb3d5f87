#include "core/batch.h"

#include <sys/mman.h>

#include <cstring>
#include <new>
#include <stdexcept>

namespace hucc {
namespace {

constexpr std::size_t kCacheLine = 64;
constexpr std::size_t kMinMmapBytes = std::size_t{1} << 30;

constexpr std::size_t RoundUp(std::size_t value, std::size_t unit) {
  return (value + unit - 1) / unit * unit;
}

// Sampling reads a replay at random addresses. With small pages, nearly every read misses the TLB.
void AskForHugePages([[maybe_unused]] void* memory, [[maybe_unused]] std::size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr std::size_t kHugePage = std::size_t{2} << 20;
  if (bytes < 2 * kHugePage) return;
  const auto address = reinterpret_cast<std::uintptr_t>(memory);
  const std::uintptr_t first = RoundUp(address, kHugePage);
  madvise(reinterpret_cast<void*>(first), (address + bytes - first) / kHugePage * kHugePage,
          MADV_HUGEPAGE);
#endif
}

// When `Size` is a compile-time constant, each copy compiles to a single move instruction.
template <typename Size>
void GatherRows(std::byte* target, const std::byte* source, Size size,
                std::span<const std::size_t> rows) {
  for (std::size_t row : rows) {
    std::memcpy(target, source + row * size, size);
    target += std::size_t{size};
  }
}

template <std::size_t kBytes>
constexpr std::integral_constant<std::size_t, kBytes> kFixed;

}  // namespace

void Batch::Free::operator()(void* memory) const {
  if (mapped_bytes == 0) return std::free(memory);
  munmap(memory, mapped_bytes);
}

Batch::Batch(Spec spec, std::size_t rows) : spec_(std::move(spec)), rows_(rows) {
  std::size_t total = kCacheLine;
  for (const Field& field : spec_) {
    row_bytes_.push_back(field.bytes());
    total += RoundUp(CheckedProduct(row_bytes_.back(), rows), kCacheLine);
  }
  if (total < kMinMmapBytes) {
    memory_.reset(std::calloc(total, 1));
  } else {
    // MAP_NORESERVE lets a short run use a replay whose capacity exceeds the machine's memory.
    void* mapped = mmap(nullptr, total, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapped != MAP_FAILED) memory_ = {mapped, Free{total}};
  }
  if (!memory_) throw std::bad_alloc();
  AskForHugePages(memory_.get(), total);

  auto* next = reinterpret_cast<std::byte*>(
      RoundUp(reinterpret_cast<std::uintptr_t>(memory_.get()), kCacheLine));
  for (std::size_t bytes : row_bytes_) {
    columns_.push_back(next);
    next += RoundUp(bytes * rows, kCacheLine);
  }
}

void Batch::Write(std::size_t to, Inputs source, std::size_t from, std::size_t count) {
  if (count == 0) return;
  for (std::size_t f = 0; f < columns_.size(); ++f) {
    std::memcpy(At(f, to), source[f] + from * row_bytes_[f], count * row_bytes_[f]);
  }
}

void Batch::Read(std::size_t from, Outputs target, std::size_t to, std::size_t count) const {
  if (count == 0) return;
  for (std::size_t f = 0; f < columns_.size(); ++f) {
    std::memcpy(target[f] + to * row_bytes_[f], At(f, from), count * row_bytes_[f]);
  }
}

std::vector<const std::byte*> Select(const Spec& wanted,
                                     std::initializer_list<const Batch*> sources) {
  std::vector<const std::byte*> columns;
  for (const Field& field : wanted) {
    const Batch* owner = nullptr;
    for (const Batch* source : sources) {
      if (!owner && Find(source->spec(), field.name)) owner = source;
    }
    if (!owner) throw std::invalid_argument("no input provides the field " + field.Describe());
    columns.push_back(owner->At(IndexOf(owner->spec(), field)));
  }
  return columns;
}

void Gather(std::byte* target, const std::byte* source, std::size_t row_bytes,
            std::span<const std::size_t> rows) {
  switch (row_bytes) {
    case 1:
      return GatherRows(target, source, kFixed<1>, rows);
    case 4:
      return GatherRows(target, source, kFixed<4>, rows);
    case 8:
      return GatherRows(target, source, kFixed<8>, rows);
    case 16:
      return GatherRows(target, source, kFixed<16>, rows);
    default:
      return GatherRows(target, source, row_bytes, rows);
  }
}

}  // namespace hucc
