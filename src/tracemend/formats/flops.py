"""The floating-point operations of torch's operators, from their recorded inputs.

A multiply and an add are two, and biases and masks are ignored, as in torch's FlopCounterMode.
"""

import re
from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any, NamedTuple

from tracemend.scan.columns import Array
from tracemend.scan.labels import Labels

type Shape = list[int]

NO_FORMULA = "no formula"
NO_INPUTS = "shapes or strides not recorded"
NO_LENGTHS = "sequence lengths not recorded"

_MATRIX_OPERATOR = re.compile(
    r"(\w+::|triton_tem_)\w*?(?<![a-z])"
    r"([a-z]*gem[mv]|(b?add|sp|hsp)?b?mm|matmul|addr|(tri)?linear|attention|attn|fmha|mha|sdpa|mla"
    r"|conv([123]d|olution)?|rnn|lstm_mps|fused_experts|fused_moe|moe_forward)(?![a-z0-9])\w*\Z",
    re.IGNORECASE,
)
_MATRIX_KEYWORDS = (
    *("gem", "mm", "matmul", "addr", "linear", "att", "mha", "sdpa", "mla"),
    *("conv", "rnn", "lstm", "fused_", "moe_"),
)
"""Every match of `_MATRIX_OPERATOR` holds one, which is much quicker to search for."""
_NOT_A_PRODUCT = re.compile(
    r"reorder|flatten_weight|prepack|_search|linear_combination|metadata|repack|_unpack"
    r"|_pack_|quantize_weight|merge_attn|_use_|^(autograd|prim|profiler)::"
)


class _UnknownLengthsError(ValueError):
    """The count depends on the contents of a tensor of offsets, which no trace records."""


class Count(NamedTuple):
    """Exactly one is None: `reason` says why there is no count."""

    flops: int | None
    reason: str | None = None


class Inputs:
    """An operator's shapes and scalar values. Asking for what was not recorded is a ValueError."""

    def __init__(self, shapes: Any, values: Any, types: Any = None) -> None:
        self._shapes, self._values, self._types = shapes, values, types

    def has_tensor(self, position: int) -> bool:
        return bool(_at(self._shapes, position))

    def get_values_per_element(self, position: int) -> int:
        """Return 2 if the tensor at `position` has a packed type such as `Float4_e2m1fn_x2`."""
        return 2 if str(_at(self._types, position)).endswith("_x2") else 1

    def get_list(self, position: int) -> list[int]:
        """Return the integers of the list at `position`, or none if it was not recorded."""
        return list(map(int, re.findall("-?[0-9]{1,9}", str(_at(self._values, position)))))

    def shape(self, position: int) -> Shape:
        shape = _at(self._shapes, position)
        if not (isinstance(shape, list) and 0 < len(shape) < 32 and all(map(_is_size, shape))):
            raise ValueError(position)
        return shape

    def numbers(self, position: int) -> list[int]:
        """Of a value such as `[2, 2]` or `True`."""
        words = re.findall("True|False|[0-9]{1,9}", str(_at(self._values, position)))
        if not words:
            raise ValueError(position)
        return [int(word) if word.isdigit() else int(word == "True") for word in words]


def find_matrix_operators(names: Labels) -> Array:
    """Return a mask of the `names` of matrix products, convolutions and attention."""
    all_text = names.text.tobytes().lower()
    keywords = [keyword for keyword in _MATRIX_KEYWORDS if keyword.encode() in all_text]
    candidates = (names.lowered() if keywords else names).holding(*keywords)
    mask: Array = names.passing(_is_matrix_operator, candidates) | names.equal(*FORMULAS)
    return mask


def _is_matrix_operator(name: str) -> bool:
    return bool(_MATRIX_OPERATOR.match(name) and not _NOT_A_PRODUCT.search(name))


def count_flops(operator: str, inputs: Inputs | None) -> Count:
    """Return the count for one call of `operator`. `inputs` is None if none were recorded."""
    if operator not in FORMULAS:
        return Count(None, NO_FORMULA)
    try:
        flops = FORMULAS[operator](inputs) if inputs else -1
    except _UnknownLengthsError:
        return Count(None, NO_LENGTHS)
    except ValueError, ZeroDivisionError, IndexError:
        flops = -1
    return Count(flops) if 0 <= flops < 2**63 else Count(None, NO_INPUTS)


def _at(values: Any, position: int) -> Any:
    return values[position] if isinstance(values, list) and position < len(values) else None


def _is_size(value: object) -> bool:
    return type(value) is int and 0 <= value < 2**63


def _product(first: int, inputs: Inputs) -> int:
    """This holds for grouped products too: each row or column belongs to exactly one group."""
    left, right = inputs.shape(first), inputs.shape(first + 1)
    return 2 * prod(left) * inputs.get_values_per_element(first) * (right[-1] if right[1:] else 1)


def _count_contraction(first: int, axes_position: int, inputs: Inputs) -> int:
    """Count a product whose `contraction_dim` argument is at `axes_position`."""
    axes, right = inputs.get_list(axes_position), inputs.shape(first + 1)
    if len(axes) != 2 or axes[1] % len(right) != len(right) - 1:
        return _product(first, inputs)
    return 2 * prod(inputs.shape(first)) * inputs.get_values_per_element(first) * right[-2]


def _count_grouped_product(count_product: Callable[[Inputs], int], inputs: Inputs) -> int:
    """A 3-D left operand with a 2-D right one has one matrix for each group of columns."""
    left, right = inputs.shape(0), inputs.shape(1)
    return count_product(inputs) // (left[0] if (len(left), len(right)) == (3, 2) else 1)


def _count_quantized_product(output_axis: int, inputs: Inputs) -> int:
    """The weights are packed, so the number of outputs is `output_axis` of the scales."""
    scales = inputs.shape(3 if output_axis else 2)
    return 2 * prod(inputs.shape(0)) * scales[output_axis]


def _convolution(inputs: Inputs) -> int:
    (batch, _, *sizes), weight = inputs.shape(0), inputs.shape(1)
    if not inputs.numbers(6)[0]:  # a transposed one applies the weights at each input position
        settings = [(inputs.numbers(at) * len(sizes))[: len(sizes)] for at in (3, 4, 5)]
        axes = zip(sizes, weight[2:], *settings, strict=True)
        sizes = [
            (size + 2 * padding - dilation * (kernel - 1) - 1) // stride + 1
            for size, kernel, stride, padding, dilation in axes
        ]
    return 2 * batch * prod(sizes) * prod(weight)


def _convolution_backward(inputs: Inputs) -> int:
    """The gradients of the input and of the weights each cost as much as the forward pass."""
    batch, _, *sizes = inputs.shape(1 if inputs.numbers(7)[0] else 0)
    return sum(inputs.numbers(10)[:2]) * 2 * batch * prod(sizes) * prod(inputs.shape(2))


class _AttentionSignature(NamedTuple):
    """Positions of an operator's arguments. Key and value follow `query`. `offsets` is followed by
    the keys' offsets, and `max_length` by the keys' maximum."""

    query: int
    length_axis: int
    is_backward: bool = False
    offsets: int | None = None
    max_length: int = 0
    key_limits: tuple[int, ...] = ()  # tensors that say how many of the keys are used


def _count_attention(signature: _AttentionSignature, inputs: Inputs) -> int:
    """The backward pass works out the scores again, and takes four more products."""
    query, key, value = (inputs.shape(signature.query + index) for index in range(3))
    widths = 3 * query[-1] + 2 * value[-1] if signature.is_backward else query[-1] + value[-1]
    if any(map(inputs.has_tensor, signature.key_limits)):
        raise _UnknownLengthsError
    if signature.offsets is not None and inputs.has_tensor(signature.offsets):
        sequence_count = inputs.shape(signature.offsets)[0] - 1
        totals = prod(query[:-2]), prod(key[:-2])
        return (
            2 * query[-2] * _count_packed_pairs(signature, inputs, sequence_count, totals) * widths
        )
    if {len(query), len(key)} != {4}:
        raise _UnknownLengthsError
    return 2 * prod(query[:-1]) * key[signature.length_axis] * widths


def _count_packed_pairs(
    signature: _AttentionSignature, inputs: Inputs, sequence_count: int, totals: tuple[int, int]
) -> int:
    """Return the number of query-key pairs, from the `totals` of query and key tokens. It is known
    if all sequences have the stated maximum length, for either the queries or the keys."""
    if sequence_count == 1:
        return prod(totals)
    for side, total in enumerate(totals):
        for max_length in inputs.get_list(signature.max_length + side)[:1]:
            if max_length * sequence_count == total:
                return max_length * totals[1 - side]
    raise _UnknownLengthsError


_ATTENTION_SIGNATURES = {
    "aten::_flash_attention_forward": _AttentionSignature(0, 1, False, 3, 5, (13, 16)),
    "aten::_flash_attention_forward_no_dropout_inplace": _AttentionSignature(
        1, 1, False, 4, 6, (14,)
    ),
    "aten::_flash_attention_backward": _AttentionSignature(1, 1, True, 6, 8),
    "aten::_efficient_attention_forward": _AttentionSignature(0, 1, False, 4, 6, (12,)),
    "aten::_efficient_attention_backward": _AttentionSignature(1, 1, True, 6, 8),
    "aten::_cudnn_attention_forward": _AttentionSignature(0, 2, False, 4, 6, (13,)),
    "aten::_cudnn_attention_backward": _AttentionSignature(1, 2, True, 9, 11),
    "flash_attn::_flash_attn_forward": _AttentionSignature(0, 1),
    "flash_attn::_flash_attn_backward": _AttentionSignature(1, 1, True),
}
for _name in (
    *("flash_attention", "flash_attention_for_cpu", "efficient_attention", "cudnn_attention"),
    "fused_attention_overrideable",
):
    _ATTENTION_SIGNATURES[f"aten::_scaled_dot_product_{_name}"] = _AttentionSignature(0, 2)
    _ATTENTION_SIGNATURES[f"aten::_scaled_dot_product_{_name}_backward"] = _AttentionSignature(
        1, 2, True
    )

FORMULAS: dict[str, Callable[[Inputs], int]] = {
    "aten::convolution": _convolution,
    "aten::_convolution": _convolution,
    "aten::convolution_backward": _convolution_backward,
    "aten::_scaled_mm_v2": partial(_count_contraction, 0, 10),
    "aten::_scaled_addmm": partial(_count_contraction, 1, 9),
    "aten::_scaled_addmm_": partial(_count_contraction, 1, 9),
    "aten::_grouped_mm": partial(_count_grouped_product, partial(_product, 0)),
    "aten::_scaled_grouped_mm": partial(_count_grouped_product, partial(_product, 0)),
    "aten::_scaled_grouped_mm_v2": partial(
        _count_grouped_product, partial(_count_contraction, 0, 11)
    ),
    "aten::_weight_int8pack_mm": partial(_count_quantized_product, 0),
    "aten::_weight_int4pack_mm": partial(_count_quantized_product, 1),
    "aten::_weight_int4pack_mm_for_cpu": partial(_count_quantized_product, 1),
    **{name: partial(_count_attention, each) for name, each in _ATTENTION_SIGNATURES.items()},
}
for _name in ("mm", "bmm", "mv", "dot", "vdot", "_int_mm", "_scaled_mm"):
    FORMULAS[f"aten::{_name}"] = partial(_product, 0)
for _name in (
    *("addmm", "addmm_", "_addmm_activation", "baddbmm", "baddbmm_"),
    *("addbmm", "addbmm_", "addmv", "addmv_"),
):
    FORMULAS[f"aten::{_name}"] = partial(_product, 1)
