// Compiled once per instruction set, with CONDRIFT_ISA defined as its name and
// CONDRIFT_VECTOR_BYTES as its vector width.
//
// All code in this directory has internal linkage and instantiates no standard-library template.
// Otherwise the linker could select the AVX2 copy of a function for the baseline kernels.
#include "kernels.hpp"
#include "kernels/candidate_sums.hpp"
#include "kernels/cholesky.hpp"
#include "kernels/four_russians.hpp"
#include "kernels/gauss_transform_forms.hpp"
#include "kernels/gauss_transform_sums.hpp"
#include "kernels/log_mixtures.hpp"
#include "kernels/matrix_forms.hpp"
#include "kernels/matrix_products.hpp"
#include "kernels/pairwise.hpp"
#include "kernels/subset_sampling.hpp"

#define CONDRIFT_QUOTE(name) #name
#define CONDRIFT_NAME(name) CONDRIFT_QUOTE(name)

namespace condrift {

extern const Kernels CONDRIFT_ISA;
const Kernels CONDRIFT_ISA = {
    CONDRIFT_NAME(CONDRIFT_ISA),
    encode_bit_planes,
    sample_masks,
    compute_subset_sums,
    accumulate_kernel_block,
    compute_matrix_forms,
    compute_gauss_forms,
    compute_gauss_sums,
    compute_pairwise,
    sum_kernel_by_bin,
    {{compute_inner_products<float>, multiply_matrices<float>},
     {compute_inner_products<double>, multiply_matrices<double>},
     invert_cholesky_factor,
     compute_candidate_sums,
     project_out_column,
     score_candidates,
     compute_log_mixtures},

};

} // namespace condrift
