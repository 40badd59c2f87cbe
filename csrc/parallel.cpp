#include "parallel.hpp"
#include "workspace.hpp"

#include <algorithm>
#include <cstddef>
#include <system_error>
#include <thread>
#include <vector>

namespace condrift {
namespace {

constexpr Index max_tile_draws = 1024;          // draws per pass over the table
constexpr Index max_tile_bytes = 32 * mebibyte; // of masks
constexpr Index min_work_per_thread = 1000000;  // rows times panels times draws

// Runs task(0) to task(thread_count - 1). All threads are joined on return, so fork is safe.
template <typename Task> void run_in_parallel(Index thread_count, const Task& task) {
  std::vector<std::thread> threads;
  threads.reserve(thread_count - 1);
  for (Index index = 1; index < thread_count; ++index) {
    try {
      threads.emplace_back(task, index);
    } catch (const std::system_error&) {
      task(index); // the process has reached its thread limit
    }
  }
  task(0);
  for (std::thread& thread : threads) {
    thread.join();
  }
}

// Calls callback(masks, scratch, offset of the tile's first draw) for each tile. `work_panels` is
// the cost per row and draw, and `scratch_panels` the scratch size per draw in panels of doubles.
template <typename Callback>
void process_tiles(const Job& job, Index work_panels, Index scratch_panels, Callback callback) {
  if (job.draw_count == 0) {
    return;
  }
  const Subsets& subsets = job.subsets;
  // Padded for reads of a whole chunk. An odd count maps adjacent blocks to different cache sets.
  const Index mask_words = (count_words(subsets.row_count) + 2) | 1;
  const Index useful_threads =
      subsets.row_count * work_panels / 1000 * job.draw_count / (min_work_per_thread / 1000);
  const Index thread_count =
      std::clamp(useful_threads, Index{1}, std::min(job.workers, job.draw_count));
  const Index thread_draws = round_up(job.draw_count, thread_count) / thread_count;
  const Index capacity =
      std::clamp(max_tile_bytes / (8 * mask_words), tile_alignment, max_tile_draws);
  const Index tile_count = round_up(thread_draws, capacity) / capacity;
  const Index tile_draws =
      round_up(round_up(thread_draws, tile_count) / tile_count, tile_alignment);
  const Index mask_bytes = round_up((tile_draws + 1) * mask_words * 8, cache_line_bytes);
  const Index thread_bytes = mask_bytes + tile_draws * scratch_panels * panel_width * 8;
  const bool sparse = subsets.size >= 0 && subsets.size * 512 < subsets.row_count;

  const Workspace workspace(thread_count * thread_bytes);
  auto* const memory = workspace.get_data<std::byte>();
  run_in_parallel(thread_count, [&](Index thread) {
    auto* const words = reinterpret_cast<Word*>(memory + thread * thread_bytes);
    auto* const scratch = reinterpret_cast<double*>(memory + thread * thread_bytes + mask_bytes);
    const Index end = std::min((thread + 1) * thread_draws, job.draw_count);
    for (Index offset = thread * thread_draws; offset < end; offset += tile_draws) {
      const Index draw_count = std::min(tile_draws, end - offset);
      const Masks masks = {words, mask_words * block_draws, draw_count, sparse};
      job.kernels.sample_masks(subsets, job.first_draw + offset, masks,
                               words + tile_draws * mask_words);
      callback(masks, scratch, offset);
    }
  });
}

} // namespace

void run_subset_sums(const Job& job, Matrix<const float> table, const double* probabilities,
                     float* out) {
  process_tiles(job, table.height / panel_width + 1, max_band_panels / 2,
                [&](const Masks& masks, double* scratch, Index offset) {
                  job.kernels.compute_subset_sums(table, probabilities, masks,
                                                  reinterpret_cast<float*>(scratch), out + offset,
                                                  job.draw_count);
                });
}

void run_matrix_forms(const Job& job, Matrix<const float> matrix, const double* row_effects,
                      double* out) {
  const Index work_panels = matrix.height / (2 * panel_width) + 1;
  process_tiles(job, work_panels, 1, [&](const Masks& masks, double* scratch, Index offset) {
    job.kernels.compute_matrix_forms(matrix, row_effects, masks, scratch, out + offset);
  });
}

void run_gauss_forms(const Job& job, const SortedSample& sample, double* out) {
  const Index scratch_panels = get_ring_size(sample) + 2;
  process_tiles(job, 1, scratch_panels, [&](const Masks& masks, double* scratch, Index offset) {
    job.kernels.compute_gauss_forms(sample, masks, scratch, out + offset);
  });
}

void run_mask_sampling(const Job& job, Word* out) {
  const Index word_count = count_words(job.subsets.row_count);
  process_tiles(job, 1, 0, [&](const Masks& masks, double* /*scratch*/, Index offset) {
    for (Index draw = 0; draw < masks.draw_count; ++draw) {
      for (Index word = 0; word < word_count; ++word) {
        out[(offset + draw) * word_count + word] = get_mask(masks, draw)[word * block_draws];
      }
    }
  });
}

} // namespace condrift
