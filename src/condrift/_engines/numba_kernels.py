"""The kernels of the C++ core in Numba, for installations without a compiler.

csrc/ documents the algorithms. All compiled functions share this file because Numba invalidates
its cache only when the file that defines a function changes.
"""

import math
from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from condrift._typing import BitArray, Float32Array, FloatArray, IntArray

Word = np.uint64
PANEL_WIDTH, CHUNK_ROWS, EXACT_ORDER, EXACT_RING_SIZE = 8, 128, 16, 16
MAX_FLOAT64_BOX_WIDTH, TILE_WIDTH = 1.1, 264
LOG2_E, LN2_HIGH, LN2_LOW = math.log2(math.e), 0.6931471803691238, 1.9082149292705877e-10
EXP_SERIES = tuple(1 / math.factorial(degree) for degree in range(12, -1, -1))
ONE, GOLDEN_GAMMA = Word(1), Word(0x9E3779B97F4A7C15)
WYRAND_STEP, WYRAND_SALT = Word(0xA0761D6478BD642F), Word(0xE7037ED1A0B428DB)


def compile_kernel[F: Callable[..., Any]](function: F) -> F:
    options = {"nogil": True, "error_model": "numpy"}
    try:
        return cast(F, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # no writable cache directory
        return cast(F, numba.njit(**options)(function))


@intrinsic  # type: ignore[untyped-decorator]
def _multiply_high(_context: Any, _a: Any, _b: Any) -> Any:
    def generate_code(_target: Any, builder: Any, _signature: Any, words: Any) -> Any:
        wide = ir.IntType(128)
        product = builder.mul(builder.zext(words[0], wide), builder.zext(words[1], wide))
        return builder.trunc(builder.lshr(product, wide(64)), ir.IntType(64))

    return numba.uint64(numba.uint64, numba.uint64), generate_code


@intrinsic  # type: ignore[untyped-decorator]
def _count_bits(_context: Any, _word: Any) -> Any:
    return numba.int64(numba.uint64), lambda _, builder, __, words: builder.ctpop(words[0])


@intrinsic  # type: ignore[untyped-decorator]
def _accumulate_lookups(
    _context: Any, tables: Any, _group: Any, _bits: Any, sums: Any, _draw: Any
) -> Any:
    """sums[draw] += the 8 entries of tables[group:] that `bits` selects, as vector operations."""

    def generate_code(target: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        def get_vector_pointer(array_type: Any, array: Any, element_type: Any) -> Any:
            data = target.make_array(array_type)(target, builder, array).data
            return builder.bitcast(data, ir.VectorType(element_type, PANEL_WIDTH).as_pointer())

        table, group, bits, out, draw = arguments
        word, rows, terms = ir.IntType(64), get_vector_pointer(tables, table, ir.FloatType()), []
        rows = builder.gep(rows, [builder.mul(group, word(16))])
        for index in range(8):
            subset = builder.and_(builder.lshr(bits, word(4 * index)), word(15))
            terms.append(
                builder.load(builder.gep(rows, [builder.add(subset, word(16 * index))]), align=4)
            )
        while len(terms) > 1:
            terms = list(map(builder.fadd, terms[::2], terms[1::2], strict=False))
        destination = builder.gep(get_vector_pointer(sums, out, ir.DoubleType()), [draw])
        wide = builder.fpext(terms[0], ir.VectorType(ir.DoubleType(), PANEL_WIDTH))
        builder.store(builder.fadd(builder.load(destination, align=8), wide), destination, align=8)

    return numba.void(tables, numba.int64, numba.uint64, sums, numba.int64), generate_code


def _build_chebyshev_basis(order: int) -> tuple[FloatArray, FloatArray]:
    angles = np.pi * (order - np.arange(order) - 0.5) / order
    weights = 2 / order * np.cos(np.outer(np.arange(order), angles))
    weights[0] /= 2
    return np.cos(angles), weights


PANEL_POINTS, PANEL_WEIGHTS = _build_chebyshev_basis(PANEL_WIDTH)
EXACT_POINTS, EXACT_WEIGHTS = _build_chebyshev_basis(EXACT_ORDER)


@compile_kernel
def _mix_bits(x: Word) -> Word:
    x = (x ^ (x >> Word(30))) * Word(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> Word(27))) * Word(0x94D049BB133111EB)
    return x ^ (x >> Word(31))


@compile_kernel
def _hash_state(state: Word) -> Word:
    return Word(_multiply_high(state, state ^ WYRAND_SALT) ^ (state * (state ^ WYRAND_SALT)))


@compile_kernel
def encode_bit_planes(probabilities: FloatArray, rounded: FloatArray, out: BitArray) -> None:
    denominator = 2.0 ** out.shape[1]
    out[:] = 0
    for row, probability in enumerate(probabilities):
        numerator = (
            min(np.rint(probability * denominator), denominator - 1) if probability > 0 else 0.0
        )
        rounded[row] = numerator / denominator
        for digit in range(out.shape[1]):
            out[row >> 6, digit] |= (Word(numerator) >> Word(digit) & ONE) << Word(row & 63)


@compile_kernel
def _sample_bernoulli_mask(planes: BitArray, state: Word, mask: BitArray) -> Word:
    a = _hash_state(state + WYRAND_STEP)
    b = _hash_state(state + Word(2) * WYRAND_STEP)
    c = _hash_state(state + Word(3) * WYRAND_STEP)
    counter = Word(0)
    for word in range(len(mask)):
        bits = nonzero_digits = Word(0)
        for digit in range(planes.shape[1]):
            random, plane = a + b + counter, planes[min(word, len(planes) - 1), digit]
            nonzero_digits |= plane
            if nonzero_digits == 0:
                continue
            a = b ^ (b >> Word(11))
            b = c + (c << Word(3))
            c = (c << Word(24) | c >> Word(40)) + random
            bits, counter = (bits & (random | plane)) | (random & plane), counter + ONE
        mask[word] = bits
    return state + Word(3) * WYRAND_STEP


@compile_kernel
def sample_masks(
    seed: Word,
    row_count: int,
    size: int,
    planes: BitArray,
    order: IntArray,
    first_draw: int,
    out: BitArray,
) -> None:
    key, word_count = _mix_bits(seed + GOLDEN_GAMMA), out.shape[1]
    mask = np.zeros(word_count, np.uint64)
    for draw in range(len(out)):
        state, surplus = _mix_bits(key + Word(first_draw + draw) * GOLDEN_GAMMA), -size
        if planes.size:
            state = _sample_bernoulli_mask(planes, state, mask)
        else:
            mask[:] = 0
        mask[-1] &= ~Word(0) >> Word(64 * word_count - row_count)
        for word in range(word_count):
            surplus += _count_bits(mask[word])
        invert = Word(0) if surplus > 0 else ~Word(0)
        remaining_count = abs(surplus) if size >= 0 else 0
        while remaining_count > 0:
            state += WYRAND_STEP
            row = _multiply_high(_hash_state(state), Word(row_count))
            flip = (mask[row >> Word(6)] ^ invert) & (ONE << (row & Word(63)))
            mask[row >> Word(6)] ^= flip
            remaining_count -= int(flip != 0)
        for word in range(word_count):
            out[draw, word] = Word(0) if len(order) else mask[word]
        for position, row in enumerate(order):
            out[draw, position >> 6] |= (mask[row >> 6] >> Word(row & 63) & ONE) << Word(
                position & 63
            )


@compile_kernel
def _sum_chunk(
    rows: Float32Array, pivot: FloatArray, masks: BitArray, start: int, stop: int, sums: FloatArray
) -> None:
    """Add the selected `rows` to `sums`. rows[0] has the row draw `start`, a multiple of 32."""
    step_count = (stop - start + 31) // 32
    tables = np.zeros((8 * step_count, 16, PANEL_WIDTH), np.float32)
    for group in range(8 * step_count):
        for bit in range(4):
            for bits in range(1 << bit):
                for column in range(PANEL_WIDTH):
                    entry = tables[group, bits, column] + rows[4 * group + bit, column]
                    tables[group, bits + (1 << bit), column] = entry
    for draw in range(len(masks)):
        member_count = sums[draw, 0]
        for step in range(step_count):
            row = Word(start + 32 * step)
            bits = masks[draw, row >> Word(6)] >> (row & Word(63))
            _accumulate_lookups(tables, 8 * step, bits, sums, draw)
        member_count = sums[draw, 0] - member_count
        for column in range(1, PANEL_WIDTH):
            sums[draw, column] += member_count * pivot[column]


@compile_kernel
def _sum_panel(table: Float32Array, first: int, effects: FloatArray, masks: BitArray) -> FloatArray:
    """If `effects` is not empty, sum the strict lower triangle of `table` minus `effects`."""
    below_diagonal = len(effects) > 0
    column_count = min(PANEL_WIDTH, len(table) - first)
    end = first + column_count if below_diagonal else table.shape[1]
    sums = np.zeros((len(masks), PANEL_WIDTH))
    for start in range(0, end, CHUNK_ROWS):
        stop, rows = min(start + CHUNK_ROWS, end), np.zeros((CHUNK_ROWS, PANEL_WIDTH), np.float32)
        for column in range(column_count):
            for row in range(start, min(stop, first + column) if below_diagonal else stop):
                effect = effects[first + column] + effects[row] if below_diagonal else 0.0
                rows[row - start, column] = table[first + column, row] - effect
        _sum_chunk(rows, np.zeros(PANEL_WIDTH), masks, start, stop, sums)
    return sums


@compile_kernel
def compute_subset_sums(
    table: Float32Array, expected_sums: FloatArray, masks: BitArray, offset: int, out: Float32Array
) -> None:
    for first in range(0, len(table), PANEL_WIDTH):
        sums = _sum_panel(table, first, expected_sums[:0], masks)
        for column in range(first, min(first + PANEL_WIDTH, len(table))):
            for draw in range(len(masks)):
                out[column, offset + draw] = sums[draw, column - first] - expected_sums[column]


@compile_kernel
def accumulate_kernel_block(
    block: FloatArray, offset: float, contrast: FloatArray, row_sums: FloatArray, out: Float32Array
) -> tuple[float, float]:
    form = squares = 0.0
    for block_row, row in enumerate(range(block.shape[1] - len(block), block.shape[1])):
        total = product_sum = square_sum = 0.0
        for column in range(row):
            value = block[block_row, column] - offset
            total, product_sum = total + value, product_sum + value * contrast[column]
            square_sum += value * value
            row_sums[column] += value
        for column in range(row if out.size else 0):
            out[row, column] = block[block_row, column] - offset
        row_sums[row] += total
        form, squares = form + 2 * contrast[row] * product_sum, squares + 2 * square_sum
    return form, squares


@compile_kernel
def compute_matrix_forms(
    matrix: Float32Array, row_effects: FloatArray, masks: BitArray, offset: int, out: FloatArray
) -> None:
    out[offset : offset + len(masks)] = 0
    for first in range(0, len(matrix), PANEL_WIDTH):
        sums = _sum_panel(matrix, first, row_effects, masks)
        for draw in range(len(masks)):
            bits, selected = masks[draw, first >> 6] >> Word(first & 63), 0.0
            for column in range(PANEL_WIDTH):
                selected += sums[draw, column] * (bits >> Word(column) & ONE)
            out[offset + draw] += 2 * selected


@compile_kernel
def _assign_box_rows(
    values: FloatArray,
    begin: int,
    bandwidth: float,
    width: float,
    points: FloatArray,
    nodes: FloatArray,
) -> tuple[int, bool]:
    """Set `nodes` to [anchors, offsets]. Return the end index and whether the box interpolates."""
    low, end = values[begin], min(begin + len(points), len(values))
    tight = width <= MAX_FLOAT64_BOX_WIDTH
    stop = len(values) - tight
    interpolated = (
        (begin > 0 or not tight) and end < stop and values[end] - low <= width * bandwidth
    )
    while interpolated and end < stop and values[end] - low <= width * bandwidth:
        end += 1
    radius = (values[end - 1] - low) / bandwidth / 2
    for node, point in enumerate(points):
        nodes[0, node] = low if interpolated else values[min(begin + node, end - 1)]
        nodes[1, node] = radius * (1 + point) if interpolated else 0.0
    return end, interpolated


@compile_kernel
def _evaluate_polynomials(x: float, low: float, high: float, out: FloatArray) -> None:
    two_x = (x - low) / (high - low if high > low else 1.0) * 4 - 2
    previous, current = 1.0, two_x / 2
    for degree in range(len(out)):
        out[degree] = previous
        previous, current = current, two_x * current - previous


@compile_kernel
def _evaluate_kernel(
    nodes: FloatArray, node: int, other_nodes: FloatArray, other_node: int, bandwidth: float
) -> float:
    distance = (nodes[0, node] - other_nodes[0, other_node]) / bandwidth + (
        nodes[1, node] - other_nodes[1, other_node]
    )
    return math.exp(-0.5 * distance * distance) if distance * distance < 160 else 0.0


@compile_kernel
def _interpolate_values(values: FloatArray, low: float, high: float, weights: FloatArray) -> None:
    terms = np.empty(EXACT_ORDER)
    for start in range(0, len(values), 256):
        moments = np.zeros(EXACT_ORDER)
        for x in values[start : start + 256]:
            _evaluate_polynomials(x, low, high, terms)
            for degree in range(EXACT_ORDER):
                moments[degree] += terms[degree]
        for node in range(EXACT_ORDER):
            weight = 0.0
            for degree in range(EXACT_ORDER):
                weight += moments[degree] * EXACT_WEIGHTS[degree, node]
            weights[node] += weight


@compile_kernel
def compute_gauss_sums(
    values: FloatArray,
    bandwidth: float,
    width: float,
    cutoff_radius: float,
    centering: float,
    members: FloatArray,
) -> tuple[float, float, float, float]:
    ring, highs = np.zeros((EXACT_RING_SIZE, 5, EXACT_ORDER)), np.zeros(EXACT_RING_SIZE)
    weight, contrast, row_sum = 2, 3, 4  # indices into a ring entry; 0 and 1 hold the nodes
    form = total = squared_row_sums = squares = 0.0
    begin = consumed = box_index = oldest = 0
    while oldest < box_index or begin < len(values):
        if box_index - oldest == EXACT_RING_SIZE or begin == len(values):
            finished = ring[oldest % EXACT_RING_SIZE]
            for node in range(EXACT_ORDER):
                total += finished[weight, node] * finished[row_sum, node]
                squared_row_sums += finished[weight, node] * finished[row_sum, node] ** 2
            finished[:] = 0
            oldest += 1
            continue
        current = ring[box_index % EXACT_RING_SIZE]
        end, interpolated = _assign_box_rows(values, begin, bandwidth, width, EXACT_POINTS, current)
        low, high, first = values[begin], values[end - 1], consumed
        if interpolated:
            while consumed < len(members) and members[consumed] <= high:
                consumed += 1
            _interpolate_values(values[begin:end], low, high, current[weight])
            _interpolate_values(members[first:consumed], low, high, current[contrast])
        for node in range(EXACT_ORDER):
            if not interpolated and node < end - begin:
                current[weight, node] = 1
                if consumed < len(members) and members[consumed] == current[0, node]:
                    current[contrast, node], consumed = 1, consumed + 1
            current[contrast, node] -= centering * current[weight, node]
        highs[box_index % EXACT_RING_SIZE] = high
        for earlier in range(box_index, oldest - 1, -1):
            if low - highs[earlier % EXACT_RING_SIZE] > cutoff_radius * bandwidth:
                break
            other, mirrored = ring[earlier % EXACT_RING_SIZE], int(earlier != box_index)
            pair_form = pair_squares = 0.0
            for current_node in range(EXACT_ORDER):
                for node in range(EXACT_ORDER):
                    kernel = _evaluate_kernel(current, current_node, other, node, bandwidth)
                    pair_form += kernel * current[contrast, current_node] * other[contrast, node]
                    pair_squares += kernel**2 * current[weight, current_node] * other[weight, node]
                    current[row_sum, current_node] += kernel * other[weight, node]
                    other[row_sum, node] += mirrored * kernel * current[weight, current_node]
            form += (1 + mirrored) * pair_form
            squares += (1 + mirrored) * pair_squares
        begin, box_index = end, box_index + 1
    return form, total, squared_row_sums, squares


@compile_kernel
def _sum_box(
    values: FloatArray, begin: int, end: int, interpolated: bool, centering: float, masks: BitArray
) -> FloatArray:
    """Return the contrast-weighted sums of one box as [column, draw]."""
    sums = np.zeros((len(masks), PANEL_WIDTH))
    totals = np.zeros(PANEL_WIDTH)
    terms = np.zeros(PANEL_WIDTH)
    pivot = np.zeros(PANEL_WIDTH)
    for start in range(begin // 32 * 32, end, CHUNK_ROWS):
        stop, rows = min(start + CHUNK_ROWS, end), np.zeros((CHUNK_ROWS, PANEL_WIDTH), np.float32)
        if interpolated:
            middle = values[(max(start, begin) + stop) // 2]
            _evaluate_polynomials(middle, values[begin], values[end - 1], pivot)
            pivot[0] = 0
        for row in range(max(start, begin), stop):
            if interpolated:
                _evaluate_polynomials(values[row], values[begin], values[end - 1], terms)
            for column in range(PANEL_WIDTH):
                term = terms[column] if interpolated else 1.0 * (column == row - begin)
                rows[row - start, column] = term - pivot[column]
                totals[column] += term
        _sum_chunk(rows, pivot, masks, start, stop, sums)
    centered = np.empty((PANEL_WIDTH, len(masks)))
    for column in range(PANEL_WIDTH):
        for draw in range(len(masks)):
            centered[column, draw] = sums[draw, column] - centering * totals[column]
    return centered


@compile_kernel
def _transform_to_chebyshev(interpolated: bool, kernel: FloatArray) -> FloatArray:
    transformed = np.zeros((PANEL_WIDTH, PANEL_WIDTH))
    for row in range(PANEL_WIDTH):
        for node in range(PANEL_WIDTH):
            weight = PANEL_WEIGHTS[row, node] if interpolated else 1.0 * (row == node)
            for column in range(PANEL_WIDTH):
                transformed[row, column] += weight * kernel[column, node]
    return transformed


@compile_kernel
def compute_gauss_forms(
    values: FloatArray,
    bandwidth: float,
    width: float,
    cutoff_radius: float,
    centering: float,
    masks: BitArray,
    offset: int,
    out: FloatArray,
) -> None:
    ring_size = int(cutoff_radius / width) + 4
    forms = np.zeros(len(masks))
    node_kernel = np.empty((PANEL_WIDTH, PANEL_WIDTH))
    nodes = np.empty((ring_size, 2, PANEL_WIDTH))
    highs = np.empty(ring_size)
    interpolated = np.empty(ring_size, np.bool_)
    sums = [np.empty((0, 0))] * ring_size
    begin = box_index = 0
    while begin < len(values):
        slot = box_index % ring_size
        end, interpolated[slot] = _assign_box_rows(
            values, begin, bandwidth, width, PANEL_POINTS, nodes[slot]
        )
        highs[slot] = values[end - 1]
        sums[slot] = _sum_box(values, begin, end, interpolated[slot], centering, masks)
        for lag in range(min(box_index + 1, ring_size)):
            other = (box_index - lag) % ring_size
            if values[begin] - highs[other] > cutoff_radius * bandwidth:
                break
            for node in range(PANEL_WIDTH):
                for box_node in range(PANEL_WIDTH):
                    kernel = _evaluate_kernel(nodes[slot], box_node, nodes[other], node, bandwidth)
                    node_kernel[node, box_node] = 2 * kernel if lag else kernel
            interaction = _transform_to_chebyshev(
                interpolated[other], _transform_to_chebyshev(interpolated[slot], node_kernel)
            )
            box_sums, neighbor_sums = sums[slot], sums[other]
            for box_node in range(PANEL_WIDTH):
                for draw in range(len(forms)):
                    product = 0.0
                    for column in range(PANEL_WIDTH):
                        product += interaction[column, box_node] * neighbor_sums[column, draw]
                    forms[draw] += product * box_sums[box_node, draw]
        begin, box_index = end, box_index + 1
    for draw, form in enumerate(forms):
        out[offset + draw] = form


@compile_kernel
def _apply_negative_exp(gamma: float, values: FloatArray) -> None:
    """Replace each value v by exp(-gamma v). Unlike `math.exp`, this loop vectorizes."""
    for index in range(len(values)):
        t = min(gamma * values[index], 80.0)
        exponent = np.rint(t * LOG2_E)
        remainder, series = (exponent * LN2_HIGH - t) + exponent * LN2_LOW, 0.0
        for coefficient in EXP_SERIES:
            series = series * remainder + coefficient
        scale = np.int64(1023 - np.int32(exponent) << 52).view(np.float64)
        values[index] = series * scale if t < 80 else 0.0


@compile_kernel
def compute_pairwise(
    points: FloatArray, others: FloatArray, gamma: float, lower_triangle: bool, out: FloatArray
) -> None:
    other_count, width = others.shape
    diagonal = other_count - len(points) if lower_triangle else other_count
    # Axes are zero-padded to a multiple of 4, so that one store covers four axes.
    packed, padded = np.zeros((width + -width % 4, TILE_WIDTH)), np.zeros(width + -width % 4)
    for start in range(0, other_count, TILE_WIDTH):
        for index in range(min(TILE_WIDTH, other_count - start)):
            for axis in range(width):
                packed[axis, index] = others[start + index, axis]
        for point in range(max(start - diagonal, 0), len(points)):
            squares = out[point, start : min(start + TILE_WIDTH, diagonal + point, other_count)]
            squares[:] = 0
            for axis in range(width):
                padded[axis] = points[point, axis]
            for axis in range(0, width, 4):
                a, b, c, d = padded[axis], padded[axis + 1], padded[axis + 2], padded[axis + 3]
                for index in range(len(squares)):
                    first_pair = (packed[axis, index] - a) ** 2 + (packed[axis + 1, index] - b) ** 2
                    second_pair = (packed[axis + 2, index] - c) ** 2 + (
                        packed[axis + 3, index] - d
                    ) ** 2
                    squares[index] += first_pair + second_pair
            if gamma > 0:
                _apply_negative_exp(gamma, squares)


@compile_kernel
def sum_kernel_by_bin(
    points: FloatArray, bins: IntArray, landmarks: FloatArray, gamma: float, out: FloatArray
) -> None:
    packed, values = np.ascontiguousarray(landmarks.T), np.empty(len(landmarks))
    out[:] = 0
    for bin_index in range(len(bins)):
        for row in bins[bin_index]:
            values[:] = 0
            for axis in range(len(packed)):
                coordinate = points[row, axis]
                for index in range(len(values)):
                    values[index] += (packed[axis, index] - coordinate) ** 2
            _apply_negative_exp(gamma, values)
            for index in range(len(values)):
                out[bin_index, index] += values[index]


@compile_kernel
def merge_sorted(a: FloatArray, b: FloatArray, out: FloatArray) -> None:
    a_index = b_index = 0
    while a_index < len(a) and b_index < len(b):
        out[a_index + b_index], from_b = min(a[a_index], b[b_index]), int(b[b_index] < a[a_index])
        a_index, b_index = a_index + 1 - from_b, b_index + from_b
    for index, value in enumerate(a[a_index:] if a_index < len(a) else b[b_index:]):
        out[a_index + b_index + index] = value


@compile_kernel
def count_distances(values: FloatArray, limit: float) -> int:
    pair_count = first_within = 0
    for row, value in enumerate(values):
        while first_within < row and value - values[first_within] > limit:
            first_within += 1
        pair_count += row - first_within
    return pair_count


@compile_kernel
def sample_distances(
    values: FloatArray, low: float, high: float, step: int, out: FloatArray
) -> int:
    written, offset, begin, end = 0, step // 2, 0, 0
    for row, value in enumerate(values):
        while begin < row and value - values[begin] > high:
            begin += 1
        while end < row and value - values[end] > low:
            end += 1
        while offset < end - begin and written < len(out):
            out[written] = value - values[begin + offset]
            written, offset = written + 1, offset + step
        offset -= end - begin
    return written
