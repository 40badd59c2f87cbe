#include "workspace.hpp"

#include <cstdlib>
#include <memory>
#include <new>

namespace condrift {
namespace {

constexpr Index max_retained_bytes = 80 * mebibyte; // a larger buffer is freed after the call

struct Deleter {
  void operator()(std::byte* memory) const { std::free(memory); }
};

struct Buffer {
  std::unique_ptr<std::byte, Deleter> memory;
  Index capacity = -1;
  Index allocation_count = 0;

  void free_memory() {
    memory.reset();
    capacity = -1;
  }
};

thread_local Buffer buffer;

} // namespace

Workspace::Workspace(Index size) {
  if (size > buffer.capacity) {
    buffer.free_memory();
    // Zeroed, so that the padding which kernels read after the end of a mask is defined.
    buffer.memory.reset(static_cast<std::byte*>(std::calloc(size + cache_line_bytes, 1)));
    if (!buffer.memory) {
      throw std::bad_alloc();
    }
    buffer.capacity = size;
    ++buffer.allocation_count;
  }
  const Word misalignment = reinterpret_cast<Word>(buffer.memory.get()) % cache_line_bytes;
  data_ = buffer.memory.get() + (cache_line_bytes - misalignment);
}

Workspace::~Workspace() {
  if (buffer.capacity > max_retained_bytes) {
    buffer.free_memory();
  }
}

Index get_allocation_count() { return buffer.allocation_count; }

} // namespace condrift
