// Scratch memory that each calling thread reuses between kernel calls.
#pragma once

#include "kernels.hpp"

#include <cstddef>

namespace condrift {

constexpr Index cache_line_bytes = 64;
constexpr Index mebibyte = Index{1} << 20;

// At least `size` initialized bytes of the calling thread, aligned to a cache line. A thread holds
// one `Workspace` at a time.
class Workspace {
public:
  explicit Workspace(Index size);
  ~Workspace();
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;

  template <typename T> [[nodiscard]] T* get_data() const { return static_cast<T*>(data_); }

private:
  void* data_;
};

// For tests only: the number of times that the calling thread has allocated its memory.
Index get_allocation_count();

} // namespace condrift
