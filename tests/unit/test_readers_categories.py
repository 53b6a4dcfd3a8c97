"""Kernel names in which a library's name or a part of a word points to the wrong category."""

import pytest

from flagprof.model.categories import categorise


@pytest.mark.parametrize(
    ("name", "category"),
    [
        ("void split_embedding_forward_kernel<float>(fbgemm_gpu::FixedDivisor)", "embedding"),
        ("void fbgemm_gpu::permute_rows<int>(int*)", "layout"),
        ("void fbgemm_gpu::grouped_gemm<int>(int*)", "gemm"),
        ("void rms_norm<cutlass::bfloat16_t>(Params)", "norm"),
        ("kernel_cutlass_kernel_RMSNormKernel", "norm"),
        ("void cutlass::Kernel<Tile>(Params)", "gemm"),
        ("tiled_matrix_multiplication", "gemm"),
        ("void ep::internode::dispatch<8>(int4*)", "communication"),
        ("All2All_Pooled_Req", "communication"),
        ("void fft2d_r2c_32x32<float>(float2*)", "convolution"),
        ("void cask__5x_cudnn::computeOffsetsKernel<false>", "convolution"),
        ("void ComputeFusedParamsCUDAKernel<float>(long)", "norm"),
        ("hadamard_transform", "other"),
        ("dtype_conversion", "other"),
        ("aten::expand", "other"),
    ],
)
def test_misleading_names(name, category):
    assert categorise(name) == category
