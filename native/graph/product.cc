// Checks a matrix product's arrays, chooses the form that suits its shape, and splits it among
// threads.
#include <algorithm>
#include <limits>
#include <numeric>

#include "graph/operations.h"

namespace hucc::graph {
namespace {

// A thread's share of a product has at least this many multiplications.
constexpr double kMinShare = 1.5e6;
constexpr std::int64_t kSharesPerThread = 4;
// Storing an element of a large result takes about as long as this many of them.
constexpr std::int64_t kDepthOfStoring = 16;

// A group of an array's axes, which a product treats as one axis.
struct Axes {
  std::int64_t size = 1, stride = 0;
  std::vector<std::int32_t> offsets;  // of each element, unless one stride gives them all

  Axes(const Array& array, std::size_t first, std::size_t end) {
    bool is_regular = true;
    std::int64_t last_offset = 0;
    for (std::size_t axis = end; axis-- > first; size *= array.shape[axis]) {
      if (size == 1) stride = array.strides[axis];
      is_regular &= array.shape[axis] == 1 || array.strides[axis] == stride * size;
      last_offset += (array.shape[axis] - 1) * array.strides[axis];
    }
    Require(std::max(last_offset, size) <= std::numeric_limits<std::int32_t>::max(),
            "a matrix is too large");
    if (is_regular) return;
    stride = 1;  // the kernels ignore it, unless it is zero
    offsets.reserve(size);
    offsets.push_back(0);
    for (std::size_t axis = end; axis-- > first;) {
      const std::size_t inner = offsets.size();
      for (std::size_t i = inner; i < inner * array.shape[axis]; ++i) {
        offsets.push_back(offsets[i - inner] + static_cast<std::int32_t>(array.strides[axis]));
      }
    }
  }

  const std::int32_t* table() const { return offsets.empty() ? nullptr : offsets.data(); }
};

float* FloatsAt(const Array& array) { return reinterpret_cast<float*>(array.data); }

std::int64_t CountOf(std::int64_t size, std::int64_t unit) { return (size + unit - 1) / unit; }

bool HasTables(const Product& p) { return p.a_rows || p.a_depths || p.b_depths || p.c_rows; }

// Returns a view of the first float of each pair along the axis, if `array` is float32.
Array FirstOfPairs(Array array, std::size_t axis) {
  if (array.dtype != kDTypeOf<float>) return array;
  Require(array.shape.size() == 3 && array.shape[axis] % 2 == 0,
          "an operand that a product rounds needs three axes and an even depth");
  array.shape[axis] /= 2;
  array.strides[axis] *= 2;
  return array;
}

// Returns the product that computes the same c as its transpose.
Product TransposeOf(Product p) {
  std::swap(p.a, p.b);
  std::swap(p.rows, p.columns);
  for (Matrix* each : {&p.c, &p.a, &p.b, &p.start, &p.saved}) {
    if (each->data) std::swap(each->row_stride, each->column_stride);
  }
  return p;
}

// Sets `transposes` and `uses_dots` by estimates of the cycles that each form takes.
void ChooseForm(Product& product, std::int64_t lanes) {
  const auto cycles = [lanes](const Product& p, bool uses_dots) {
    const auto rows = static_cast<double>(p.rows), depth = static_cast<double>(p.depth);
    const auto vectors = static_cast<double>(CountOf(p.columns, lanes));
    if (!uses_dots) {
      const double packing = p.b.column_stride != 1 ? 2.5 : p.columns % lanes ? 1 : 0;
      return depth * (std::max(rows * vectors / 2, 4.0) + vectors * packing);
    }
    // Dot products read all of b again for each row, which the estimate leaves out.
    const bool is_suitable = p.a.column_stride == 1 && p.b.row_stride == 1 && p.rows <= 8;
    if (!is_suitable) return std::numeric_limits<double>::max();
    const auto loads = static_cast<double>(CountOf(p.depth, lanes) * CountOf(p.columns, 8) * 9);
    return rows * (loads / 2 + vectors * 1.5 * static_cast<double>(lanes));
  };
  double best = std::numeric_limits<double>::max();
  const auto turning = static_cast<double>(4 * product.rows * CountOf(product.columns, lanes));
  for (const bool transposes : {false, true}) {
    if (transposes && product.columns > kMaxTransposedColumns) break;
    for (const bool uses_dots : {false, true}) {
      const double own = transposes ? cycles(TransposeOf(product), uses_dots) + turning
                                    : cycles(product, uses_dots);
      if (own >= best) continue;
      best = own;
      product.transposes = transposes;
      product.uses_dots = uses_dots;
    }
  }
}

Product RowsOf(Product p, std::int64_t first, std::int64_t end) {
  p.rows = end - first;
  p.a_rows ? void(p.a_rows += first) : void(p.a.data += first * p.a.row_stride);
  if (p.c_rows) {
    p.c_rows += first;
    return p;
  }
  for (Matrix* each : {&p.c, &p.start, &p.saved}) each->data += first * each->row_stride;
  return p;
}

Product ColumnsOf(Product p, std::int64_t first, std::int64_t end) {
  p.columns = end - first;
  for (Matrix* each : {&p.c, &p.b, &p.start, &p.saved}) {
    if (each->data) each->data += first * each->column_stride;
  }
  return p;
}

// Divides a product into up to `parts`. Rows are divided only at multiples of `row_unit`.
void Split(const Product& p, std::int64_t parts, std::int64_t row_unit, bool by_columns,
           std::vector<Product>& shares) {
  const std::int64_t size = by_columns ? p.columns : p.rows, unit = by_columns ? 64 : row_unit;
  const std::int64_t share = CountOf(CountOf(size, unit), parts) * unit;
  for (std::int64_t first = 0; first < size; first += share) {
    shares.push_back((by_columns ? ColumnsOf : RowsOf)(p, first, std::min(first + share, size)));
  }
}

}  // namespace

Operation MatrixProduct(const Array& c, const Array& left, const Array& right, const Array* start,
                        Epilogue epilogue, const Array* saved, const Kernels& kernels,
                        std::shared_ptr<ThreadPool> thread_pool) {
  for (const DType dtype : {left.dtype, right.dtype}) {
    Require(dtype == kDTypeOf<float> || dtype == kDTypeOf<std::int32_t>,
            "a matrix product needs float32 arrays, or pairs of bfloat16");
  }
  const bool rounds = left.dtype != right.dtype;
  const bool has_pairs = rounds || left.dtype != kDTypeOf<float>;
  const Array a = rounds ? FirstOfPairs(left, 2) : left;
  const Array b = rounds ? FirstOfPairs(right, 1) : right;
  Require(c.shape.size() >= 3 && b.shape.size() >= 3, "a matrix product needs three axes or more");
  const std::size_t c_last = c.shape.size() - 1, b_last = b.shape.size() - 1;
  Shape a_shape(c.shape.begin(), c.shape.end() - 1);
  a_shape.insert(a_shape.end(), b.shape.begin() + 1, b.shape.end() - 1);
  Require(a.shape == a_shape && b.shape[0] == c.shape[0] && b.shape.back() == c.shape.back(),
          "a matrix product's shapes don't match");
  Require((saved != nullptr) == (epilogue >= Epilogue::kReluBackward),
          "a saved output goes with a backward epilogue, and with no other");

  const auto axes = std::make_shared<const std::array<Axes, 4>>(std::array{
      Axes(c, 1, c_last), Axes(a, 1, c_last), Axes(a, c_last, a.shape.size()), Axes(b, 1, b_last)});
  const auto& [c_rows, a_rows, a_depths, b_depths] = *axes;
  const std::int64_t columns = c.shape.back();
  const auto like_c = [&, &c_rows = c_rows](const Array* array) -> Matrix {
    if (!array) return {};
    Require(array->dtype == kDTypeOf<float> && array->shape == c.shape,
            "a matrix product's result, start and saved output must be float32, of one shape");
    const Axes rows(*array, 1, c_last);
    Require(rows.stride == 0 || rows.offsets == c_rows.offsets,
            "a matrix product's start and saved output must be laid out like its result");
    return {FloatsAt(*array), rows.stride, columns == 1 ? 1 : array->strides.back()};
  };
  Product product{like_c(&c),
                  {FloatsAt(a), a_rows.stride, a_depths.stride},
                  {FloatsAt(b), b_depths.stride, columns == 1 ? 1 : b.strides.back()},
                  c_rows.size,
                  columns,
                  a_depths.size,
                  like_c(start),
                  epilogue,
                  like_c(saved),
                  a_rows.table(),
                  a_depths.table(),
                  b_depths.table(),
                  c_rows.table(),
                  has_pairs,
                  rounds};
  const ProductKernels& products = ProductKernelsOf(kernels, has_pairs);
  // Rows that are added to may overlap, if they have the same index along the first row axis.
  const bool may_overlap = start && start->data == c.data && c_last > 2;
  Require(!may_overlap || epilogue == Epilogue::kNone || !c_rows.table(),
          "rows that may overlap cannot have an epilogue");
  bool is_swapped = false;
  if (HasTables(product) || may_overlap) {
    Require(product.start.column_stride == 1 && product.saved.column_stride == 1,
            "the columns of a matrix product's start and saved output must be adjacent");
  } else {
    // A single column with adjacent elements is a single row of the transpose.
    is_swapped = (product.c.row_stride == 1 || product.rows == 1) &&
                 (product.c.column_stride != 1 || columns == 1);
    if (is_swapped) product = TransposeOf(product);
    if (product.columns == 1) product.c.column_stride = 1;
    if (!rounds) ChooseForm(product, products.lanes);
  }
  if (rounds) {
    Require(!HasTables(product) && (is_swapped ? a : b).dtype == kDTypeOf<float>,
            "a product can round only the operand that runs along its result's adjacent elements");
    Require(product.columns % 16 == 0 && product.depth % 16 == 0 &&
                (product.b.column_stride == 1 || product.b.row_stride == 2),
            "an operand that a product rounds must consist of whole vectors");
  }
  Require(product.c.column_stride == 1, "a matrix product's rows or columns must be adjacent");
  product.streams_b = product.rows <= kFewRows && product.depth * product.columns > kUncachedFloats;

  const std::int64_t batch = c.shape[0];
  const double work = static_cast<double>(batch * product.rows * product.columns) *
                      static_cast<double>(product.depth + kDepthOfStoring);
  const auto threads = static_cast<std::int64_t>(
      std::clamp(work / kMinShare, 1.0, static_cast<double>(thread_pool->size())));
  std::int64_t parts = threads / std::gcd(threads, batch);
  const bool by_columns = !may_overlap && product.columns >= std::max(product.rows, 64 * parts);
  // Zeros make some shares quicker. Shares of columns repeat no work, so there can be more of them.
  if (by_columns && work >= kSharesPerThread * kMinShare * static_cast<double>(threads) &&
      threads > 1) {
    parts *= kSharesPerThread;
  }
  std::vector<Product> shares;
  for (std::int64_t member = 0; member < batch; ++member) {
    Product own = product;
    own.c.data += member * c.strides[0];
    (is_swapped ? own.b : own.a).data += member * a.strides[0];
    (is_swapped ? own.a : own.b).data += member * b.strides[0];
    if (start) own.start.data += member * start->strides[0];
    if (saved) own.saved.data += member * saved->strides[0];
    Split(own, parts, may_overlap ? c_rows.size / c.shape[1] : 4, by_columns, shares);
  }
  const std::size_t count = shares.size();
  const std::function<void(std::size_t)> run = [shares = std::move(shares), axes,
                                                &products](std::size_t share) {
    products.multiply(shares[share]);
  };
  if (threads > 1) return [=] { thread_pool->Run(count, run); };
  return [=] {
    for (std::size_t share = 0; share < count; ++share) run(share);
  };
}

Operation Pair(const Array& pairs, const Array& first, const Array& second,
               const Kernels& kernels) {
  Require(pairs.dtype == kDTypeOf<std::int32_t> && first.dtype == kDTypeOf<float> &&
              second.dtype == kDTypeOf<float>,
          "pairs of bfloat16 are int32, and are made from float32");
  const RowLoop loop(std::array{pairs, first, second});
  return [loop, &products = ProductKernelsOf(kernels, true)] {
    const std::int64_t strides[] = {loop.step(0) / 4, loop.step(1) / 4, loop.step(2) / 4};
    loop.ForEachRow([&](const RowLoop::Pointers& at) {
      const auto floats = [&](std::size_t i) { return reinterpret_cast<float*>(at[i]); };
      products.pair(floats(0), floats(1), floats(2), strides, loop.length());
    });
  };
}

}  // namespace hucc::graph
