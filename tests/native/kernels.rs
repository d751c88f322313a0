//! A program's own kernels, and the static runtime that nvcc links by default.

use crate::{Bench, Checks, cuda};

#[test]
#[ignore = "needs NCCL and CUDA: run tests/run"]
fn kernels_run_and_what_they_touch_is_known_to_the_element() {
    let bench = Bench::with(cuda().join("bin/nvcc"), "kernels.cu", &["-g", "--default-stream=per-thread"]);
    bench.record("--ranks 2 -- ./a.out").expect_safe_with(4).says("sum  496.0 of 32 lanes, 100%");
    bench.record("--ranks 2 -- ./a.out overlap").expect(1, "invalid").points_at("kernels.cu", "kernel");

    assert!(std::process::Command::new("strip").arg(bench.path("a.out")).status().unwrap().success());
    bench.record("--ranks 2 -- ./a.out").expect(3, "inconclusive").says("stripped");
}

#[test]
#[ignore = "needs NCCL and CUDA: run tests/run"]
fn a_kernel_without_ptx_is_named() {
    let flags = ["-gencode=arch=compute_80,code=sm_80", "-cudart=none", "-l:libcudart.so.13", "-Xlinker=-s"];
    let ran = Bench::with(cuda().join("bin/nvcc"), "kernels.cu", &flags).record("--ranks 2 -- ./a.out");
    ran.expect(3, "inconclusive").says("the kernel `scale(float*, int, float)`").says("code=compute_80");
}
