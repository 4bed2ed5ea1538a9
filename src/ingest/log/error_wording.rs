//! Which CUDA error a line reports. Every runtime has its own wording, but gives the error's name, text or number.

use crate::base::text::{clip, regex};
use crate::knowledge::table::mentions;
use crate::knowledge::{CUDA_CONTEXT, CudaError, ERRORS};
use crate::model::{ApiError, Origin, Record};
use std::ops::Range;

/// The table's older numbers start here. A lower number is too often a count or a device.
const LOWEST_NUMBER: u32 = 50;
/// From here on, a number is nothing but a kernel's fault or a failed launch.
const FIRST_KERNEL_ERROR: u32 = 700;

const SMALL_WORDS_IN_PROSE: usize = 3;

/// Every line that reports an error holds one of these.
pub fn phrases() -> Vec<&'static str> {
    let mut phrases: Vec<&str> = CUDA_CONTEXT.iter().map(String::as_str).collect();
    for error in &ERRORS.error {
        phrases.extend(error.phrases());
    }
    phrases
}

pub fn cuda_error(line: &str) -> Option<Record> {
    let text = without_hint(line);
    let error = by_name(text).or_else(|| by_context(text))?;
    if is_source_code(text) {
        return None;
    }
    let mut record = Record::new(Origin::ProgramOutput, error.kind, &error.text);
    let call = regex!(r"call to (cu[A-Za-z0-9_]+) returned").captures(text);
    record.api = Some(ApiError {
        call: call.map(|call| call[1].to_owned()),
        error: error.names.first().cloned(),
        code: Some(error.code),
    });
    record.details.push(clip(text.trim(), 300).into_owned());
    Some(record)
}

fn by_name(text: &str) -> Option<&'static CudaError> {
    let about_gpus = regex!(r"(?i-u)cuda|gpu|triton|nccl|cublas|cudnn|cupy");
    for error in &ERRORS.error {
        for phrase in error.phrases() {
            let Some(start) = text.find(phrase) else {
                continue;
            };
            let is_clear = !error.needs_context || about_gpus.is_match(text);
            if is_clear && reports(text, start..start + phrase.len()) {
                return Some(error);
            }
        }
    }
    None
}

/// A number or a loose wording counts only in a line that is plainly about a CUDA call.
fn by_context(text: &str) -> Option<&'static CudaError> {
    if !mentions(text, &CUDA_CONTEXT) {
        return None;
    }
    let lower = text.to_ascii_lowercase();
    let found = by_number(&lower)
        .or_else(|| by_hex_number(&lower))
        .or_else(|| by_loose_wording(&lower))?;
    if reports(text, found.place) {
        Some(found.error)
    } else {
        None
    }
}

struct PlacedError {
    error: &'static CudaError,
    place: Range<usize>,
}

fn by_number(lower: &str) -> Option<PlacedError> {
    let numbered = regex!(concat!(
        r"(?-u)(?:(?<cuda>cuda[ _]?(?:runtime |driver |api ?)?(?:error|failure)(?: code)?|cuda runtime|cuda driver)",
        r"|error in \w+:|(?:error|\berr|failed|failure|\bcode|status|result|\bres|returned|detected)(?: with)?)",
        r"[ :=(\[#]+(?<number>[0-9]{2,3})(?<unit>[.,]?[0-9a-z_%]| (?:times|ms|bytes|[kmg]i?b|of|calls|errors)\b)?"
    ));
    for found in numbered.captures_iter(lower) {
        let number = found.name("number")?;
        let code: u32 = number.as_str().parse().ok()?;
        let lowest = if found.name("cuda").is_some() {
            LOWEST_NUMBER
        } else {
            FIRST_KERNEL_ERROR
        };
        if code >= lowest
            && found.name("unit").is_none()
            && let Some(error) = CudaError::by_code(code)
        {
            return Some(PlacedError {
                error,
                place: number.range(),
            });
        }
    }
    None
}

/// As cuda-gdb and CUDA.jl give it.
fn by_hex_number(lower: &str) -> Option<PlacedError> {
    let numbered = regex!(r"(?:returned |cudaerror_enum)\((0x([0-9a-f]{2,8}))\)");
    let found = numbered.captures(lower)?;
    let code = u32::from_str_radix(&found[2], 16).ok()?;
    if code < LOWEST_NUMBER {
        return None;
    }
    Some(PlacedError {
        error: CudaError::by_code(code)?,
        place: found.get(1)?.range(),
    })
}

/// Words such as "launch failed" must stand where a message gives its error: after a colon, or before the call.
fn by_loose_wording(lower: &str) -> Option<PlacedError> {
    let spaced = lower.replace('_', " ");
    let introduces =
        regex!(r#"(?:error|fail|exception)[^:]{0,60}[:(=] ?['"]?(?:cuda ?)?(?:error ?)?(?:an )?$"#);
    for error in &ERRORS.error {
        for wording in &error.loosely {
            let Some((before, after)) = spaced.split_once(wording) else {
                continue;
            };
            // "launch failed: out of memory" goes on to give another error.
            let is_placed = introduces.is_match(before) || after.starts_with(" in cu");
            if is_placed && !after.starts_with(':') && !after.starts_with(" with ") {
                return Some(PlacedError {
                    error,
                    place: before.len()..before.len() + wording.len(),
                });
            }
        }
    }
    None
}

/// Code and advice quote error messages without being one.
pub fn is_source_code(text: &str) -> bool {
    let heading = regex!(r"^#+ (?:\S*Error: |CUDA [Ee]rror)");
    let code = regex!(concat!(
        // A statement, perhaps behind a listing's line number or pytest's mark.
        r"^\s*(?:(?:-+> *)?[0-9]+ +|>\s+)?",
        r#"(?:(?:el)?if .*["'].* in |if ?\(|case [A-Za-z_]|except |assert |with .*(?:[Rr]aises)|raise |#|//)"#,
        r"|^HEAD is now at |assertRaises|::.*\] (?:PASSED|SKIPPED|XFAIL)|Search for `cudaError"
    ));
    code.is_match(text) && !heading.is_match(text)
}

/// The line up to any hint in it, since a hint quotes the manual.
pub fn without_hint(text: &str) -> &str {
    match regex!(r"\[(?:Hint|Advise): |^\s*(?i-u:hint|tip): ").find(text) {
        Some(hint) => &text[..hint.start()],
        None => text,
    }
}

/// Whether the name, text or number at `place` is given as an error that happened.
fn reports(text: &str, place: Range<usize>) -> bool {
    let before = &text[..place.start];
    let after = &text[place.end..];
    let is_a_message = regex!(r"^\s*[A-Za-z.]*(?:Error|error|ERROR): ").is_match(text);
    let is_quoted_alone = before.ends_with('`') && after.starts_with('`') && !is_a_message;
    if is_quoted_alone || is_someones_sentence(before) || foretells(before) || defines(after) {
        return false;
    }
    // This is how a message gives its error, however wordy the rest of it is.
    if regex!(r#"(?i-u:error|fail|warning|exception|returned|what\(\)).*[:=(\[,] *['"]?$"#)
        .is_match(before)
    {
        return true;
    }
    // Python's usual log format has a dash after its timestamp, which is no bullet.
    let has_a_level = regex!(r"^- (?:\S+ - )?(?:WARNING|ERROR|CRITICAL) - ").is_match(text);
    let is_markup = regex!(r"^\s*(?:[-*|]|[0-9]{1,2}\.) ").is_match(text) && !has_a_level;
    !is_markup && small_words(before) + small_words(after) < SMALL_WORDS_IN_PROSE
}

/// Whether the words before an error are a person's, who tells of it or quotes it.
pub fn is_someones_sentence(before: &str) -> bool {
    is_quoted_in_a_sentence(before) || is_told_by_a_person(before)
}

fn is_quoted_in_a_sentence(before: &str) -> bool {
    let is_in_backticks = !before.matches('`').count().is_multiple_of(2);
    let Some((sentence, _)) = before.rsplit_once('`') else {
        return false;
    };
    // A program may quote the error that it failed with.
    let tells_of_failure = regex!(r"(?i-u)error|fail|exception|abort|fatal").is_match(sentence);
    is_in_backticks
        && !tells_of_failure
        && !sentence.ends_with('`')
        && sentence.split(' ').count() > SMALL_WORDS_IN_PROSE
        && small_words(sentence) > 0
        && sentence.starts_with(char::is_uppercase)
}

/// A person who gives the whole exception has pasted it, and that counts.
fn is_told_by_a_person(before: &str) -> bool {
    let speaks = regex!(r"^(?:I|I'm|I've|(?:Has|Does|Did) any(?:one|body)|Why|How) [a-z]+ ");
    speaks.is_match(before) && !regex!(r"[a-z]Error: |failed[^:]*: ").is_match(before)
}

/// A library's warning can name an error that has not happened, and its release notes one that no longer does.
fn foretells(before: &str) -> bool {
    let warning = regex!(concat!(
        r"(?i-u)(?:\bif you (?:see|get|hit|encounter|run into)",
        r"|\b(?:may|might|can|could|will) (?:cause|lead to|result in|fail with|crash with)",
        r"|\bto (?:avoid|prevent|work around)|\bsuch as",
        // A line of release notes, or a commit's subject after its hash.
        r"|^\s*(?:[-*] )?(?:fix|fixe[sd]|avoid|handle)",
        r"|^(?:[0-9a-f]{7,9}|[0-9a-f]{40}) (?:\[[a-z]+\] ?)*fix)",
        r"\b[ -\-/-~]{0,40}$"
    ));
    warning.is_match(before)
}

/// A manual's sentence about an error, or its line in a header.
fn defines(after: &str) -> bool {
    let definition = regex!(concat!(
        r#"^['")*]* +(?:(?:usually|often|typically|generally) )?"#,
        r"(?:means|indicates|tells|occurs|happens|is (?:an?|the|returned|raised|caused|sticky)\b|= +[0-9]+,)"
    ));
    definition.is_match(after)
}

/// A sentence that a person wrote has several of these, and a program's message few.
fn small_words(text: &str) -> usize {
    let words = regex!(concat!(
        r"(?-u)\b(?:[Tt]he|a|an|[Yy]our?|[Tt]hat|[Tt]his|is|are|[Ii]t|[Ww]hen|which|[Ww]e|I|my|but|because|should|would",
        r"|can|have|get|gives)\b "
    ));
    words.find_iter(text).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn code_in(line: &str) -> Option<u32> {
        cuda_error(line)?.api?.code
    }

    #[test]
    fn each_runtimes_wording_gives_its_error() {
        for (line, code) in [
            (
                "call to cuMemcpyDtoHAsync returned error 700: Illegal address during kernel execution",
                700,
            ),
            (
                "Accelerator Fatal Error: call to cuLaunchKernel returned error 701: Launch out of resources",
                701,
            ),
            (
                "Cuda driver error 700 in call at file 'geryon/nvd_timer.h' in line 76.",
                700,
            ),
            ("Cuda failure: 700", 700),
            ("CUDA error 77 at src/net.cpp:163", 700),
            ("[TRT] engine.cpp (212) - Cuda Error in execute: 716", 716),
            (
                "[TRT] [E] 1: [context.cpp::run::31] Error Code 1: Cuda Runtime (700)",
                700,
            ),
            (
                "CUDA failure 719: whatever ; GPU=0 ; hostname=n1 ; expr=cudaStreamSynchronize(s);",
                719,
            ),
            ("CUDA driver error: CUDA_ERROR_UNKNOWN (code: 700)", 700),
            ("RuntimeError: CUDA error detected: 700", 700),
            ("cudaMemcpy failed with code 715", 715),
            (
                "[n2:13924] CUDA: Error in cuMemcpy: res=700, dest=0x2b7a, size=39456",
                700,
            ),
            (
                "ERROR: CUDA error (code 716, ERROR_MISALIGNED_ADDRESS)",
                716,
            ),
            (
                "CUDA error: Illegal address in cuCtxSynchronize(), line 970",
                700,
            ),
            ("CUDA error at cuCtxCreate: Illegal address", 700),
            (
                "Misaligned address in CUDA queue copy_from_device (integrator_shade_surface)",
                716,
            ),
            ("CUDA error: ILLEGAL_ADDRESS in cuCtxSynchronize()", 700),
            (
                "pycuda._driver.LaunchError: cuCtxSynchronize failed: launch failed",
                719,
            ),
            (
                "cudaDeviceSynchronize() error( cudaErrorIllegalAddress): an illegal memory access was encountered",
                700,
            ),
            (
                "called `Result::unwrap()` on an `Err` value: DriverError(CUDA_ERROR_ASSERT, \"it failed\")",
                710,
            ),
            (
                "`RuntimeError: CUDA error: device-side assert triggered`",
                710,
            ),
            ("    | RuntimeError: CUDA error: misaligned address", 716),
            ("CUDA_ERROR_ILLEGAL_ADDRESS", 700),
            (
                "warning: Cuda API error detected: cudaFree returned (0x2bc)",
                700,
            ),
            (
                "CuError(code=CUDA.cudaError_enum(0x000002cc), details=nothing)",
                716,
            ),
            (
                "Error synchronizing on event: Invalid error code (700) at a.cpp:8",
                700,
            ),
            ("ManagedCuda.CudaException: ErrorIllegalAddress", 700),
            ("I get RuntimeError: CUDA error: misaligned address", 716),
            (
                "I tensorflow/a.cc:7] failed to query event: CUDA_ERROR_ASSERT",
                710,
            ),
            ("  \"message\": \"CUDA error: misaligned address\",", 716),
        ] {
            assert_eq!(code_in(line), Some(code), "{line}");
        }
    }

    #[test]
    fn a_programs_error_is_not_taken_for_prose() {
        for line in [
            "    \"§\",",
            "RuntimeError: Error in the forward pass: `§`",
            "Task 3 failed with an error: `§`",
            "Error: the operation failed with `CUDA_ERROR_MISALIGNED_ADDRESS`",
            "- train - ERROR - Handle request failed: §",
            "[ERROR] Handle request failed: §",
            "[worker] fixed-point solve: §",
            "1735689600 handle 5: §",
            "I failed to synchronize: §",
            "case 3: §",
            "#### CUDA Error at a.cu:3: misaligned address",
        ] {
            let line = line.replace('§', "CUDA error: misaligned address");
            assert_eq!(code_in(&line), Some(716), "{line}");
        }
    }

    #[test]
    fn a_number_or_a_word_that_is_no_cuda_error_is_passed_over() {
        for line in [
            "CUDA error at solver.cu:700: invalid argument",
            "CUDA error in file a.cpp line 719: out of memory",
            "cudaMemcpy returned 700 bytes",
            "cudaLaunchKernel result: 700.25 us",
            "cudaMalloc failed 700 times",
            "HTTP request returned error 700",
            "CUDA error: kernel launch failed: out of memory",
            "run.sh: line 4: 881 Illegal instruction (core dumped) python train.py --device cuda",
            "CUDA driver version 700 is too new",
        ] {
            assert_eq!(code_in(line), None, "{line}");
        }
    }

    #[test]
    fn prose_and_hints_that_name_an_error_are_no_fault() {
        for line in [
            "A bad pointer gives `cudaErrorIllegalAddress`.",
            "   `CUDA_ERROR_ILLEGAL_ADDRESS`.",
            "700 is CUDA_ERROR_ILLEGAL_ADDRESS. That is a segfault inside a kernel.",
            "CUDA error 700 usually means that a pointer was bad.",
            "The CUDA error cudaErrorIllegalAddress (error code 700) that you saw is from the grid size.",
            "- cudaErrorMisalignedAddress: a pointer with the wrong alignment",
            "| 710 | cudaErrorAssert | an assert failed |",
            "HEAD is now at 3fa9c1d Work on CUDA error: misaligned address",
            "3fa9c1d [Bugfix] Fix CUDA error: misaligned address in the decoder",
            "I keep getting this CUDA error (700) and have to restart.",
            "Has anyone seen CUDA error: misaligned address on two GPUs?",
            "When a run dies with `CUDA error #700 (cudaErrorIllegalAddress)`, look at its input.",
            "* Fixed CUDA error: misaligned address in the decoder",
            "    cudaErrorIllegalAddress               =     700,",
            "  [Hint: 'cudaErrorLaunchFailure'. An exception occurred on the device.]",
            "Hint: errors such as CUDA_ERROR_ILLEGAL_ADDRESS are sticky",
            "OSError: (External) CUDA error(2), out of memory. [Hint: unlike 'cudaErrorLaunchFailure', try again]",
        ] {
            assert_eq!(code_in(line), None, "{line}");
        }
    }
}
