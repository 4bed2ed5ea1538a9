//! Whether a reproducer failed as the job did.

use super::suspect::{OperationEnd, SuspectCall};
use crate::model::{Finding, Kind, symbol};

/// One run's failure: the operation that it ended in, and the GPU fault that tools reported.
#[derive(Clone, Copy)]
pub struct SeenFailure<'a> {
    pub suspect: Option<&'a SuspectCall>,
    pub finding: Option<&'a Finding>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Likeness {
    SameKernel,
    SameOperatorAndError,
    Different,
    NoFailure,
}

impl Likeness {
    pub fn confirms(self) -> bool {
        matches!(self, Likeness::SameKernel | Likeness::SameOperatorAndError)
    }
}

impl SeenFailure<'_> {
    pub fn kernel(&self) -> Option<String> {
        Some(symbol::base(self.finding?.record.kernel.as_deref()?))
    }

    fn kind(&self) -> Option<Kind> {
        Some(self.finding?.record.kind)
    }

    fn lost_its_context(&self) -> bool {
        let is_device_error =
            |suspect: &SuspectCall| matches!(suspect.end, OperationEnd::DeviceError(_));
        self.kind().is_some_and(Kind::kills_context) || self.suspect.is_some_and(is_device_error)
    }
}

pub fn compare(job: SeenFailure, script: SeenFailure) -> Likeness {
    if script.suspect.is_none() && script.finding.is_none() {
        return Likeness::NoFailure;
    }
    match job.kernel() {
        Some(_) if script.kernel() == job.kernel() => Likeness::SameKernel,
        None if is_same_operator_and_error(job, script) => Likeness::SameOperatorAndError,
        _ => Likeness::Different,
    }
}

fn is_same_operator_and_error(job: SeenFailure, script: SeenFailure) -> bool {
    let (Some(in_job), Some(in_script)) = (job.suspect, script.suspect) else {
        return false;
    };
    if !in_job.has_operator_of(in_script) {
        return false;
    }
    // The sanitizer turns an illegal access into another error, and a core dump turns it into an abort.
    if let (Some(job_kind), Some(script_kind)) = (job.kind(), script.kind())
        && (job_kind == script_kind || is_bad_address(job_kind) && is_bad_address(script_kind))
    {
        return true;
    }
    match &in_job.end {
        // The script holds the same bad value by construction, so that alone proves nothing.
        OperationEnd::SilentBadValue => {
            in_script.end != OperationEnd::SilentBadValue || script.finding.is_some()
        }
        // In the script the tensor has other neighbours, or none, so the same write may end in any of these ways.
        // On the heap it may break malloc's own records, and glibc then aborts before the call returns.
        OperationEnd::Overran(_) => {
            matches!(
                in_script.end,
                OperationEnd::Overran(_) | OperationEnd::Signal(libc::SIGSEGV | libc::SIGABRT)
            ) || script.kind().is_some_and(is_bad_address)
        }
        // The driver aborts a job that is to dump its core, even if no dump can be written. The script may not be one.
        OperationEnd::Signal(libc::SIGABRT)
            if job.finding.is_none() && script.lost_its_context() =>
        {
            true
        }
        end => *end == in_script.end,
    }
}

fn is_bad_address(kind: Kind) -> bool {
    matches!(
        kind,
        Kind::IllegalAddress | Kind::OutOfBounds | Kind::InvalidAccess | Kind::UseAfterFree
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ingest::probe::PythonError;
    use crate::ingest::probe::samples::call;

    fn suspect(operator: &str, end: OperationEnd) -> SuspectCall {
        SuspectCall {
            rank: 0,
            rank_folder: Default::default(),
            process: Default::default(),
            end,
            call: call(operator, serde_json::json!({})),
            function: None,
            within: None,
            earlier: Vec::new(),
            had_company: false,
        }
    }

    fn seen<'a>(suspect: &'a SuspectCall, finding: Option<&'a Finding>) -> SeenFailure<'a> {
        SeenFailure {
            suspect: Some(suspect),
            finding,
        }
    }

    fn error(message: &str) -> PythonError {
        PythonError {
            class: "RuntimeError".into(),
            message: message.into(),
        }
    }

    #[test]
    fn where_the_job_named_a_kernel_only_that_kernel_confirms() {
        let crash = suspect("f", OperationEnd::Signal(6));
        let in_job = Finding::sample(Kind::IllegalAddress, Some("void scatter<float>(float*)"));
        let with =
            |other: Option<&Finding>| compare(seen(&crash, Some(&in_job)), seen(&crash, other));
        assert_eq!(
            with(Some(&Finding::sample(
                Kind::OutOfBounds,
                Some("scatter<float>")
            ))),
            Likeness::SameKernel
        );
        assert_eq!(
            with(Some(&Finding::sample(Kind::OutOfBounds, Some("gather")))),
            Likeness::Different
        );
        assert_eq!(with(None), Likeness::Different);
    }

    #[test]
    fn with_no_kernel_the_operator_and_the_error_must_both_be_the_same() {
        let in_job = suspect("f", OperationEnd::Raised(error("out of range")));
        let with =
            |operator, end| compare(seen(&in_job, None), seen(&suspect(operator, end), None));
        assert_eq!(
            with("f", in_job.end.clone()),
            Likeness::SameOperatorAndError
        );
        assert_eq!(with("g", in_job.end.clone()), Likeness::Different);
        assert_eq!(
            with("f", OperationEnd::Raised(error("wrong shape"))),
            Likeness::Different
        );
        assert_eq!(with("f", OperationEnd::Signal(11)), Likeness::Different);
    }

    #[test]
    fn an_illegal_access_is_confirmed_by_the_sanitizers_own_words_for_it() {
        let in_job = suspect(
            "f",
            OperationEnd::DeviceError(error("an illegal memory access")),
        );
        let in_script = suspect(
            "f",
            OperationEnd::DeviceError(error("unspecified launch failure")),
        );
        let returned = Finding::sample(Kind::IllegalAddress, None);
        let with = |kind| {
            compare(
                seen(&in_job, Some(&returned)),
                seen(&in_script, Some(&Finding::sample(kind, Some("k")))),
            )
        };
        assert_eq!(with(Kind::OutOfBounds), Likeness::SameOperatorAndError);
        assert_eq!(with(Kind::Assert), Likeness::Different);
    }

    #[test]
    fn an_abort_that_left_no_dump_is_confirmed_by_a_gpu_fault_in_the_same_operator() {
        let ends_with = |signal, operator, end| {
            let in_job = suspect("f", OperationEnd::Signal(signal));
            compare(seen(&in_job, None), seen(&suspect(operator, end), None)).confirms()
        };
        let fault = || OperationEnd::DeviceError(error("unspecified launch failure"));
        assert!(ends_with(libc::SIGABRT, "f", fault()));
        assert!(!ends_with(libc::SIGABRT, "g", fault()));
        assert!(!ends_with(libc::SIGKILL, "f", fault()));
        assert!(!ends_with(
            libc::SIGABRT,
            "f",
            OperationEnd::Raised(error("wrong shape"))
        ));
    }

    #[test]
    fn an_overrun_is_confirmed_by_each_way_in_which_a_broken_heap_ends_the_same_operator() {
        let in_job = suspect("f", OperationEnd::Overran(Default::default()));
        let with = |operator, end| {
            compare(seen(&in_job, None), seen(&suspect(operator, end), None)).confirms()
        };
        assert!(with("f", in_job.end.clone()));
        assert!(with("f", OperationEnd::Signal(libc::SIGSEGV)));
        assert!(with("f", OperationEnd::Signal(libc::SIGABRT)));
        assert!(!with("g", OperationEnd::Signal(libc::SIGABRT)));
        assert!(!with("f", OperationEnd::Signal(libc::SIGKILL)));
        assert!(!with("f", OperationEnd::Raised(error("wrong shape"))));
    }

    #[test]
    fn a_bad_value_that_is_silent_in_the_script_too_confirms_nothing() {
        let silent = suspect("f", OperationEnd::SilentBadValue);
        assert_eq!(
            compare(seen(&silent, None), seen(&silent, None)),
            Likeness::Different
        );
    }
}
