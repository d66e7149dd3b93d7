"""The multiply-accumulates (MACs) of each torch operator, as the dispatcher sees it."""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from commbench.harness.model_size import unpack_weights

Formula = Callable[[Sequence[Any], Any], int]
"""From an operator's positional arguments and its output to its MACs."""

# Operators without a matrix product, convolution or attention that torch tags as neither pointwise nor a view.
# Names have no leading or trailing underscore, and cover the `aten` and `quantized` namespaces.
_MAC_FREE_GROUPS = {
    "creation": """arange bartlett_window blackman_window complex efficientzerotensor empty empty_affine_quantized
        empty_like empty_permuted empty_strided eye fft_fftfreq fft_rfftfreq fill full full_like hamming_window
        hann_window kaiser_window linspace logspace new_empty new_empty_strided new_full new_ones new_zeros ones
        ones_like polar range scalar_tensor tril_indices triu_indices zero zeros zeros_like""",
    "random": """bernoulli binomial cauchy dropout exponential geometric log_normal multinomial native_dropout normal
        poisson rand rand_like randint randint_like randn randn_like random randperm uniform""",
    "copying": """block_diag cat cat_relu channel_shuffle col2im constant_pad_nd copy diag_embed flip im2col lazy_clone
        lift lift_fresh_copy mkldnn_reshape mkldnn_transpose pack_padded_sequence pixel_shuffle pixel_unshuffle
        reflection_pad1d reflection_pad2d reflection_pad3d repeat repeat_interleave replication_pad1d replication_pad2d
        replication_pad3d reshape_copy resize resize_as roll rot90 set stack to_copy to_dense to_mkldnn to_sparse tril
        triu unsafe_split unsafe_split_with_sizes unsafe_view""",
    "indexing": """as_strided_scatter diagonal_scatter embedding embedding_4bit embedding_bag embedding_bag_forward_only
        embedding_byte gather index index_add index_copy index_fill index_put index_put_impl index_reduce index_select
        masked_fill masked_scatter masked_select nonzero put scatter scatter_add scatter_reduce select_scatter
        slice_scatter take unsafe_index unsafe_index_put""",
    "sorting": """bincount bucketize histc histogram isin kthvalue median mode nanmedian searchsorted sort unique
        unique2 unique_consecutive unique_dim""",
    "reduction": """all allclose amax amin aminmax any argmax argmin count_nonzero cummax cummax_helper cummin
        cummin_helper cumprod cumsum dist equal is_all_true is_any_true linalg__powsum linalg_vector_norm logcumsumexp
        logsumexp max mean min mse_loss nansum norm prod std std_mean sum trace var var_mean""",
    "elementwise": """add_relu add_scalar add_scalar_relu floor_divide gelu glu hardswish heaviside ilshift irshift
        log_sigmoid_forward mish mul_relu mul_scalar mul_scalar_relu prelu prelu_kernel relu6 rrelu_with_noise
        threshold""",
    "normalization": """batch_norm batch_norm1d batch_norm1d_relu batch_norm2d batch_norm2d_relu batch_norm3d
        batch_norm3d_relu batch_norm_no_update batch_norm_relu batch_norm_with_update group_norm instance_norm
        layer_norm log_softmax masked_softmax native_batch_norm native_batch_norm_legit
        native_batch_norm_legit_no_training native_group_norm native_layer_norm renorm safe_softmax softmax
        weight_norm_interface""",
    "resampling": """adaptive_avg_pool2d adaptive_avg_pool3d adaptive_max_pool2d adaptive_max_pool3d avg_pool2d
        avg_pool3d grid_sampler_2d grid_sampler_3d max_pool1d max_pool2d max_pool2d_with_indices max_pool3d_with_indices
        max_unpool2d max_unpool3d quantized_max_pool1d quantized_max_pool2d quantized_max_pool3d upsample_bicubic2d
        upsample_bicubic2d_aa upsample_bilinear2d upsample_bilinear2d_aa upsample_linear1d upsample_nearest1d
        upsample_nearest2d upsample_nearest3d upsample_nearest_exact1d upsample_nearest_exact2d
        upsample_nearest_exact3d upsample_trilinear3d""",
    "quantization": """dequantize fake_quantize_learnable_per_channel_affine fake_quantize_learnable_per_tensor_affine
        fake_quantize_per_channel_affine_cachemask fake_quantize_per_tensor_affine_cachemask
        fake_quantize_per_tensor_affine_cachemask_tensor_qparams fused_moving_avg_obs_fq_helper int_repr
        make_per_channel_quantized_tensor make_per_tensor_quantized_tensor q_per_channel_axis q_per_channel_scales
        q_per_channel_zero_points q_scale q_zero_point qscheme quantize_per_channel quantize_per_tensor
        quantize_per_tensor_dynamic""",
    "metadata": """assert_async assert_scalar assert_tensor_metadata fused_sdp_choice is_same_size linalg_check_errors
        local_scalar_dense record_function_enter_new record_function_exit sym_constrain_range_for_size""",
}
_MAC_FREE = frozenset(name for names in _MAC_FREE_GROUPS.values() for name in names.split())
_MAC_FREE_TAGS = frozenset((torch.Tag.pointwise, torch.Tag.inplace_view, torch.Tag.view_copy))
_BUILTIN_NAMESPACES = ("aten", "quantized", "profiler")
# Labels in `macs_omit` for families of operators, by the first word of the operator's name.
_FAMILY_LABELS = {"fft": "FFTs", "linalg": "decompositions", "topk": "searches", "cdist": "searches"}


def _count_product(left_index: int, arguments: Sequence[Any], output: Tensor) -> int:
    real_products = 4 if output.is_complex() else 1
    return int(output.numel() * arguments[left_index].shape[-1] * real_products)


def _count_kernel_macs(source: Tensor, weight: Tensor, output: Tensor, transposed: bool) -> int:
    real_products = 4 if output.is_complex() else 1
    position_count = (source if transposed else output).numel()
    return position_count * math.prod(weight.shape[1:]) * real_products


def _count_convolution(arguments: Sequence[Any], output: Tensor) -> int:
    return _count_kernel_macs(arguments[0], arguments[1], output, transposed=arguments[6])


def _count_mkldnn_convolution(arguments: Sequence[Any], output: Tensor) -> int:
    return _count_kernel_macs(arguments[0], arguments[1], output, transposed=False)


def _count_packed_convolution(arguments: Sequence[Any], output: Tensor) -> int:
    packed: Any = next(argument for argument in arguments if isinstance(argument, torch.ScriptObject))
    return _count_kernel_macs(arguments[0], packed.weight(), output, packed.transpose())


def _count_attention(arguments: Sequence[Any], output: Any) -> int:
    query, key, value = arguments[:3]
    return int(math.prod(query.shape[:-1]) * key.shape[-2] * (query.shape[-1] + value.shape[-1]))


def _count_recurrent_macs(sequence: Tensor, weights: Sequence[Tensor]) -> int:
    """Count a recurrent layer, which applies each weight matrix once for each time step of each sample."""
    step_count = math.prod(sequence.shape[:-1])
    return step_count * sum(weight.numel() for weight in weights if weight.ndim == 2)


def _count_mkldnn_recurrent_layer(arguments: Sequence[Any], output: Any) -> int:
    return _count_recurrent_macs(arguments[0], arguments[1:3])


def _count_packed_recurrent_layer(arguments: Sequence[Any], output: Any) -> int:
    values = [value for argument in arguments for value in (argument if isinstance(argument, list) else [argument])]
    packed = [value for value in values if isinstance(value, torch.ScriptObject)]
    return _count_recurrent_macs(arguments[0], [weight for layer in packed for weight in unpack_weights(layer)])


_FORMULA_GROUPS: dict[Formula, str] = {
    partial(_count_product, 0): """bmm dot int_mm linear linear_dynamic linear_dynamic_fp16 linear_leaky_relu
        linear_relu linear_relu_dynamic linear_relu_dynamic_fp16 linear_tanh matmul mkldnn_linear mm mv scaled_mm vdot
        weight_int4pack_mm weight_int4pack_mm_for_cpu weight_int8pack_mm dyn_quant_matmul_4bit euclidean_dist""",
    partial(_count_product, 1): "addmm addmm_activation addmv baddbmm",
    _count_convolution: "convolution",
    _count_mkldnn_convolution: "mkldnn_convolution",
    _count_packed_convolution: """conv1d conv1d_dynamic conv1d_relu conv2d conv2d_add conv2d_add_relu conv2d_dynamic
        conv2d_relu conv3d conv3d_dynamic conv3d_relu conv_transpose1d conv_transpose1d_dynamic conv_transpose2d
        conv_transpose2d_dynamic conv_transpose3d conv_transpose3d_dynamic""",
    _count_attention: """scaled_dot_product_cudnn_attention scaled_dot_product_efficient_attention
        scaled_dot_product_flash_attention scaled_dot_product_flash_attention_for_cpu""",
    _count_mkldnn_recurrent_layer: "mkldnn_rnn_layer",
    _count_packed_recurrent_layer: """quantized_gru quantized_gru_cell_dynamic quantized_lstm
        quantized_lstm_cell_dynamic quantized_rnn_relu_cell_dynamic quantized_rnn_tanh_cell_dynamic""",
}
_FORMULAS = {name: formula for formula, names in _FORMULA_GROUPS.items() for name in names.split()}


def _get_base_name(operator: Any) -> str:
    """Return the name that an operator shares with its in-place and internal variants."""
    return str(operator.overloadpacket.__name__).strip("_")


def _is_tagged_mac_free(operator: Any) -> bool:
    # torch omits the tags from many in-place variants and overloads, so those of the base operator count too.
    packets = [operator.overloadpacket, getattr(torch.ops.aten, _get_base_name(operator), operator.overloadpacket)]
    overloads = [getattr(packet, name) for packet in packets for name in packet.overloads()]
    return operator.is_view or any(_MAC_FREE_TAGS.intersection(overload.tags) for overload in overloads)


@cache
def find_formula(operator: Any) -> Formula | None:
    """Return the formula for an operator's MACs, or None if the operator cannot be counted."""
    if operator.namespace not in _BUILTIN_NAMESPACES:
        return None
    name = _get_base_name(operator)
    if name in _FORMULAS:
        return _FORMULAS[name]
    if name in _MAC_FREE or _is_tagged_mac_free(operator):
        return lambda arguments, output: 0
    return None


def get_omission_label(operator: Any) -> str:
    """Return the entry in `macs_omit` for an operator that cannot be counted."""
    first_word = _get_base_name(operator).partition("_")[0]
    if operator.namespace == "aten" and first_word in _FAMILY_LABELS:
        return _FAMILY_LABELS[first_word]
    return f"{operator.namespace}::{operator.overloadpacket.__name__}"
