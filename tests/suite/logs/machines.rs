//! Errors that come from the machine or the installation, for which a check of the job is of no use.

use super::*;
use serde_json::json;

#[test]
fn each_such_error_gets_its_own_advice_and_leads_to_doctor() {
    for (message, advice) in [
        (
            "CUDA unknown error - this may be due to an incorrectly set up environment",
            "nvidia_uvm",
        ),
        ("cuInit failed: CUDA_ERROR_UNKNOWN", "nvidia_uvm"),
        ("CUDA error: system not yet initialized", "Fabric Manager"),
        ("cudaErrorSystemNotReady", "Fabric Manager"),
        ("CUDA driver error: operation not supported", "vGPU"),
        (
            "CUDA error: CUBLAS_STATUS_ARCH_MISMATCH when calling `cublasGemmEx`",
            "bfloat16",
        ),
        (
            "CUDA error: CUBLAS_STATUS_INVALID_VALUE when calling `cublasSgemm`",
            "LD_LIBRARY_PATH",
        ),
    ] {
        text_of(traceback(
            "",
            &["/job/a.py"],
            &format!("RuntimeError: {message}"),
        ))
        .says(advice)
        .says("Next       cutriage doctor")
        .omits("reason of its own");
    }
}

#[test]
fn the_same_words_from_another_program_are_not_cudas() {
    let log = "mount: operation not supported\nffmpeg: unknown error\n";
    assert_eq!(report_of(log)["warnings"], json!([]));
}

#[test]
fn the_drivers_lack_of_memory_is_a_lack_of_memory() {
    for words in ["CUDA driver error", "Triton Error [CUDA]"] {
        text_of(format!("RuntimeError: {words}: out of memory\n"))
            .says("the GPU ran out of memory");
    }
}

fn page_fault(process: &str, engine: &str) -> String {
    format!(
        "[ 50.1] NVRM: Xid (PCI:0000:01:00): 31, pid=70, name={process}, Ch 00000008. MMU Fault: ENGINE {engine} faulted @ 0x0_1f000000. Fault is of type FAULT_PTE ACCESS_TYPE_VIRT_READ\n"
    )
}

#[test]
fn only_a_page_fault_of_a_jobs_kernel_leads_to_memcheck() {
    let kernels = report_of(page_fault("python", "GRAPHICS GPCCLIENT_T1_0"));
    assert_eq!(kernels["next"], MEMCHECK_NEXT);
    for (process, engine) in [
        ("python", "CE2 HUBCLIENT_CE0"),
        ("ffmpeg", "NVDEC0"),
        ("Xorg", "GRAPHICS"),
    ] {
        let report = report_of(page_fault(process, engine));
        assert_eq!(report["next"], "nvidia-smi -q");
        assert_eq!(report["findings"][0]["id"], kernels["findings"][0]["id"]);
    }
}

#[test]
fn a_lack_of_main_memory_is_no_aftermath_of_an_xid() {
    let log =
        page_fault("python", "GRAPHICS") + "[ 9000.5] Out of memory: Killed process 81 (db)\n";
    assert_eq!(report_of(log)["aftermath"], json!([]));
}

#[test]
fn a_job_on_windows_gets_a_step_that_works_there() {
    text_of(traceback("", &[r"C:\job\a.py"], ILLEGAL_ACCESS)).says("On Windows itself");
    text_of(traceback("", &["/job/a.py"], ILLEGAL_ACCESS)).omits("Windows");
}
