//! Matrix products by cuBLAS, for single operations and for measuring a card's peak rates. No pass uses it.
#![allow(unsafe_code)]

use std::ptr;
use std::sync::OnceLock;

use cudarc::cublas::sys::{self, cublasOperation_t as Operation, cudaDataType_t as DataType};
use cudarc::driver::sys::CUstream;

use super::api::{CublasApi, call};
use super::search::Package;
use super::start::Driver;
use crate::gpu::{Element, Gemm, GpuError};

/// A cuBLAS that a `driver` for this major version of CUDA can run, if one is installed.
pub(super) fn api(driver: i32) -> Option<&'static CublasApi> {
    static FOUND: OnceLock<Option<CublasApi>> = OnceLock::new();
    FOUND.get_or_init(|| Package::Cublas.find(driver, CublasApi::open)).as_ref()
}

/// A handle. Its stream's context must be current whenever it is made, used or dropped.
pub(super) struct Cublas(&'static CublasApi, sys::cublasHandle_t);

impl Cublas {
    /// The stream must outlive the result.
    pub(super) unsafe fn new(stream: CUstream) -> Result<Self, GpuError> {
        let missing = GpuError::Missing { library: "cuBLAS", remedy: "install the one for the driver's CUDA" };
        let api = api(Driver::get()?.major).ok_or(missing)?;
        let mut handle = ptr::null_mut();
        // SAFETY: the caller's promise.
        unsafe {
            call!(api, cublasCreate_v2(&mut handle))?;
            let cublas = Self(api, handle);
            call!(api, cublasSetStream_v2(handle, stream.cast()))?;
            Ok(cublas)
        }
    }

    /// The operands must be allocated, and the stream's context current.
    pub(super) unsafe fn gemm(&self, gemm: Gemm) -> Result<(), GpuError> {
        let ColumnMajor { shape: [m, n, k], a, b, c } = ColumnMajor::of(gemm)?;
        let element = match gemm.element {
            Element::F32 => DataType::CUDA_R_32F,
            Element::Bf16 => DataType::CUDA_R_16BF,
        };
        let alpha = 1f32;
        let beta = 0f32;
        // SAFETY: the caller's promise. The two factors are read before the call returns.
        unsafe {
            call!(
                self.0,
                cublasGemmEx(
                    self.1,
                    a.operation,
                    b.operation,
                    m,
                    n,
                    k,
                    (&raw const alpha).cast(),
                    a.address as _,
                    element,
                    a.leading,
                    b.address as _,
                    element,
                    b.leading,
                    (&raw const beta).cast(),
                    c.address as _,
                    DataType::CUDA_R_32F,
                    c.leading,
                    // In a handle's default math mode this does not round to TF32.
                    sys::cublasComputeType_t::CUBLAS_COMPUTE_32F,
                    sys::cublasGemmAlgo_t::CUBLAS_GEMM_DFALT,
                )
            )
        }
    }
}

impl Drop for Cublas {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and is not used again.
        let _ = unsafe { (self.0.cublasDestroy_v2)(self.1) };
    }
}

struct Matrix {
    address: u64,
    operation: Operation,
    /// Elements from one stored column to the next.
    leading: i32,
}

/// A product as BLAS states it: `c`, of m by n, is `op(a)`, of m by k, times `op(b)`, of k by n.
struct ColumnMajor {
    shape: [i32; 3],
    a: Matrix,
    b: Matrix,
    c: Matrix,
}

impl ColumnMajor {
    /// Read by columns, a row-major matrix is its own transpose. So `c = a bᵀ` is asked for as `cᵀ = (bᵀ)ᵀ aᵀ`.
    fn of(gemm: Gemm) -> Result<Self, GpuError> {
        let Gemm { shape: (rows, columns, depth), addresses: [a, b, c], stride, .. } = gemm;
        let too_large = |_| GpuError::Unusable(format!("a product of shape {:?} is too large for cuBLAS", gemm.shape));
        let int = |count: usize| i32::try_from(count).map_err(too_large);
        Ok(Self {
            shape: [int(columns)?, int(rows)?, int(depth)?],
            a: Matrix { address: b, operation: Operation::CUBLAS_OP_T, leading: int(depth)? },
            b: Matrix { address: a, operation: Operation::CUBLAS_OP_N, leading: int(depth)? },
            c: Matrix { address: c, operation: Operation::CUBLAS_OP_N, leading: int(stride)? },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blas_computes_the_row_major_product() {
        // Addresses count elements here.
        let a = [1, 2, 3, 4, 0, -1, 0, 2];
        let b = [1, 0, 0, 0, 1, 1, 1, 1, 1000, 100, 10, 1];
        let mut memory = [&a[..], &b, &[-7; 10]].concat();
        let gemm = Gemm { element: Element::F32, shape: (2, 3, 4), addresses: [0, 8, 20], stride: 5 };

        let ColumnMajor { shape: [m, n, k], a, b, c } = ColumnMajor::of(gemm).unwrap();
        let at = |matrix: &Matrix, row: i32, column: i32| {
            let (row, column) = if matrix.operation == Operation::CUBLAS_OP_T { (column, row) } else { (row, column) };
            assert!(row < matrix.leading);
            matrix.address as usize + (row + column * matrix.leading) as usize
        };
        for i in 0..m {
            for j in 0..n {
                memory[at(&c, i, j)] = (0..k).map(|l| memory[at(&a, i, l)] * memory[at(&b, l, j)]).sum();
            }
        }
        assert_eq!(memory[20..], [1, 10, 1234, -7, -7, 0, 1, -98, -7, -7]);
        assert!(ColumnMajor::of(Gemm { stride: 1 << 31, ..gemm }).is_err());
    }
}
