//! Searching for many phrases at once, at close to the speed of reading.
//!
//! Any phrase of nine bytes or more covers one of every fourth position with six of its bytes, so only those
//! positions are hashed and looked up. Vector searches such as Teddy slow down with this many phrases.

use crate::knowledge::{ERRORS, SYMPTOMS};
use std::sync::LazyLock;

const STRIDE: usize = 4;
const GRAM: usize = 6;
const TABLE_BITS: u32 = 17;

/// Every line that a parser can start on holds one of these, or a phrase from the tables of errors and symptoms.
const FIXED: &[&str] = &[
    "========= ",
    "<ComputeSanitizerOutput",
    "compute-sanitizer ",
    "coredump: ",
    "NVRM: Xid",
    "] Assertion",
    "CUDA Exception",
    "received signal ",
    "to CUDA kernel ",
    "Invocation",
    "Illegal access to address ",
    "CUDA error",
    "CUDA Error",
    "Cuda error",
    "Cuda Error",
    "cuda error",
    "CUDA runtime error",
    "cuda runtime error",
    "CUDA driver error",
    "CudaAPIError",
    "(exitcode",
    "Root Cause (",
    "MPI_Abort",
    "process rank",
    "accelerate launch",
];

struct Needles {
    /// Whether any gram has this hash.
    hashes: Box<[bool; 1 << TABLE_BITS]>,
    /// Each gram, its place in its phrase, and that phrase; sorted.
    grams: Vec<(u64, usize, &'static [u8])>,
}

static NEEDLES: LazyLock<Needles> = LazyLock::new(|| {
    let mut needles = Needles {
        hashes: Box::new([false; 1 << TABLE_BITS]),
        grams: Vec::new(),
    };
    for phrase in phrases().map(str::as_bytes) {
        // A gram that is one plain word, such as `device`, is in every other line of a log.
        let is_plain = |at: &usize| {
            phrase[*at..][..GRAM]
                .trim_ascii()
                .iter()
                .all(u8::is_ascii_lowercase)
        };
        let windows = (0..=phrase.len() - (GRAM + STRIDE - 1)).map(|start| start..start + STRIDE);
        for offset in windows
            .min_by_key(|window| window.clone().filter(is_plain).count())
            .unwrap_or_default()
        {
            let gram = padded_gram(&phrase[offset..]);
            needles.hashes[hash(gram)] = true;
            needles.grams.push((gram, offset, phrase));
        }
    }
    needles.grams.sort_unstable();
    needles
});

fn phrases() -> impl Iterator<Item = &'static str> {
    let errors = ERRORS
        .error
        .iter()
        .flat_map(|error| error.names.iter().chain([&error.text]));
    errors
        .chain(SYMPTOMS.symptom.iter().flat_map(|symptom| &symptom.phrases))
        .map(String::as_str)
        .chain(FIXED.iter().copied())
}

fn gram(bytes: [u8; 8]) -> u64 {
    u64::from_le_bytes(bytes) << (8 * (8 - GRAM))
}

fn padded_gram(bytes: &[u8]) -> u64 {
    gram(std::array::from_fn(|at| {
        bytes.get(at).copied().unwrap_or(0)
    }))
}

fn hash(gram: u64) -> usize {
    (gram.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - TABLE_BITS)) as usize
}

impl Needles {
    fn phrase_at(&self, bytes: &[u8], at: usize) -> Option<usize> {
        let gram = bytes[at..]
            .first_chunk()
            .map_or_else(|| padded_gram(&bytes[at..]), |word| gram(*word));
        self.hashes[hash(gram)].then_some(())?;
        let same = self.grams[self.grams.partition_point(|known| known.0 < gram)..]
            .iter()
            .take_while(|known| known.0 == gram);
        same.filter_map(|(_, offset, phrase)| {
            at.checked_sub(*offset)
                .filter(|start| bytes[*start..].starts_with(phrase))
        })
        .next()
    }
}

/// Where a phrase starts, in the first line that has one.
pub fn find(bytes: &[u8]) -> Option<usize> {
    const BLOCK: usize = 8 * STRIDE;
    let needles = &*NEEDLES;
    let (hashes, mut start) = (&*needles.hashes, 0);
    while let Some(block) = bytes[start..].first_chunk::<{ BLOCK + 8 }>() {
        // No branch within a block, since nearly every block has nothing.
        let is_known = |at: usize| {
            block[at..]
                .first_chunk()
                .is_some_and(|word| hashes[hash(gram(*word))])
        };
        if (0..BLOCK / STRIDE).fold(false, |any, sample| any | is_known(sample * STRIDE)) {
            let found = (start..start + BLOCK)
                .step_by(STRIDE)
                .find_map(|at| needles.phrase_at(bytes, at));
            if found.is_some() {
                return found;
            }
        }
        start += BLOCK;
    }
    (start..bytes.len())
        .step_by(STRIDE)
        .find_map(|at| needles.phrase_at(bytes, at))
}

#[cfg(test)]
#[test]
fn every_phrase_is_found_wherever_it_stands() {
    for phrase in phrases() {
        for (before, after) in (0..45).flat_map(|before| [(before, 0), (before, 50)]) {
            let text = format!("{}{phrase}{}", ".".repeat(before), ".".repeat(after));
            assert!(
                find(text.as_bytes())
                    .is_some_and(|at| (before..before + phrase.len()).contains(&at)),
                "{phrase} after {before}"
            );
        }
    }
    assert_eq!(
        find(b"epoch 3: mean error 0.1 on cuda:0, NCCL INFO [=========>....]"),
        None
    );
}
