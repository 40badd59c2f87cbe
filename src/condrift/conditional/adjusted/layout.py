"""The assignment of the score matrix's columns to alternatives and interfaces, with their priors.

An alternative is a block of columns that are tested together, or a single column.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from condrift._typing import Float32Array, FloatArray, IntArray
from condrift.conditional.adjusted import parameters


class ScoreBlock(NamedTuple):
    """Columns of one interface that form one alternative."""

    interface: str
    column_weights: tuple[float, ...]  # relative prior variances
    residual_fraction: float = 1.0  # of their variance that the earlier blocks leave


class ColumnGroup(NamedTuple):
    """Columns of one interface that are one alternative each."""

    interface: str
    size: int
    weight: float  # of the group within its interface


class Layout(NamedTuple):
    """The parts of the Bayes factor that depend only on the shape of the score matrix.

    The columns are: the outcome's blocks, the slopes, and the other groups. The slopes form both
    the last block and the first group.
    """

    interfaces: tuple[str, ...]
    first_slope: int  # column index
    block_indices: IntArray  # of each block column
    is_whitened_together: FloatArray  # (block columns, block columns)
    prior_precision_map: FloatArray  # from column variances to precisions, at noncentrality 1
    group_indices: IntArray  # of each single-column alternative
    interface_indices: IntArray  # of each alternative
    prior_weights: FloatArray  # of each alternative's block or group, within its interface
    interface_weights: Float32Array


@lru_cache(maxsize=64)
def build_layout(outcome_blocks: tuple[ScoreBlock, ...], groups: tuple[ColumnGroup, ...]) -> Layout:
    """`groups` begins with the slopes, and may hold empty groups."""
    slope_count = groups[0].size
    blocks = (*outcome_blocks, *[ScoreBlock("slopes", (1.0,) * slope_count)] * bool(slope_count))
    block_indices = np.repeat(
        np.arange(len(blocks)), [len(block.column_weights) for block in blocks]
    )
    column_weights = np.array([weight for block in blocks for weight in block.column_weights])
    residual_fractions = np.array([block.residual_fraction for block in blocks])[block_indices]
    is_slope = block_indices == len(outcome_blocks)
    in_same_block = np.equal.outer(block_indices, block_indices)

    groups = tuple(group for group in groups if group.size)
    parts = [*(ColumnGroup(block.interface, 1, 1.0) for block in blocks), *groups]
    interfaces = tuple(dict.fromkeys(part.interface for part in parts))
    interface_indices = np.array([interfaces.index(part.interface) for part in parts])
    weights, counts = np.array([part.weight for part in parts]), [part.size for part in parts]
    weights /= np.bincount(interface_indices, weights)[interface_indices]
    interface_weights = np.array([parameters.INTERFACE_WEIGHTS[name] for name in interfaces])
    return Layout(
        interfaces,
        len(block_indices) - slope_count,
        block_indices,
        np.equal.outer(is_slope, is_slope).astype(np.float64),
        in_same_block * column_weights * (residual_fractions / column_weights)[:, None],
        np.repeat(np.arange(len(groups)), [group.size for group in groups]),
        interface_indices.repeat(counts),
        weights.repeat(counts),
        (interface_weights / interface_weights.sum()).astype(np.float32),
    )
