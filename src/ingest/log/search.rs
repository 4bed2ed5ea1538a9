//! Searching for many phrases at once, at close to the speed of reading.
//!
//! A gram is six bytes in a row. Any phrase of nine bytes or more has a gram at one of every fourth position, so only
//! those positions are hashed and looked up. Vector searches such as Teddy slow down with this many phrases.

const STRIDE: usize = 4;
const GRAM: usize = 6;
const SHORTEST_PHRASE: usize = GRAM + STRIDE - 1;
/// Grams are loaded as whole words.
const WORD: usize = size_of::<u64>();
/// This many bytes are tested with no branch, since nearly every block has nothing.
const BLOCK: usize = 16 * STRIDE;
const TABLE_BITS: u32 = 18;

/// One of the grams by which a phrase is found.
struct PhraseGram {
    gram: u64,
    /// Where the gram starts in its phrase.
    offset: usize,
    phrase: &'static [u8],
    group: usize,
}

impl PhraseGram {
    /// Where the whole phrase starts, if it stands around the gram at `at`.
    fn start_in(&self, bytes: &[u8], at: usize) -> Option<usize> {
        let start = at.checked_sub(self.offset)?;
        let text = bytes.get(start..start + self.phrase.len())?;
        if text == self.phrase {
            Some(start)
        } else {
            None
        }
    }
}

/// Which groups of phrases a text holds.
#[derive(Clone, Copy, Default)]
pub struct PhraseGroups(u64);

impl PhraseGroups {
    pub fn has(self, group: usize) -> bool {
        self.0 & (1 << group) != 0
    }
}

pub struct PhraseSearch {
    /// Whether any gram has this hash.
    hashes: Box<[bool; 1 << TABLE_BITS]>,
    /// Sorted by gram.
    grams: Vec<PhraseGram>,
}

impl PhraseSearch {
    pub fn new(groups: &[Vec<&'static str>]) -> PhraseSearch {
        let mut search = PhraseSearch {
            hashes: vec![false; 1 << TABLE_BITS]
                .try_into()
                .expect("the lengths are the same"),
            grams: Vec::new(),
        };
        for (group, phrases) in groups.iter().enumerate() {
            for phrase in phrases {
                assert!(
                    phrase.len() >= SHORTEST_PHRASE,
                    "`{phrase}` is too short to search for"
                );
                search.add(phrase.as_bytes(), group);
            }
        }
        search.grams.sort_unstable_by_key(|known| known.gram);
        search
    }

    fn add(&mut self, phrase: &'static [u8], group: usize) {
        let first = rarest_grams(phrase);
        for offset in first..first + STRIDE {
            let gram = gram_at(phrase, offset);
            self.hashes[hash(gram)] = true;
            self.grams.push(PhraseGram {
                gram,
                offset,
                phrase,
                group,
            });
        }
    }

    /// Where a phrase starts, in the first line that has one.
    pub fn find(&self, bytes: &[u8]) -> Option<usize> {
        let mut start = 0;
        while let Some(block) = bytes[start..].first_chunk() {
            if self.may_hold_phrase(block)
                && let Some(found) = self.find_between(bytes, start, start + BLOCK)
            {
                return Some(found);
            }
            start += BLOCK;
        }
        self.find_between(bytes, start, bytes.len())
    }

    pub fn groups_in(&self, bytes: &[u8]) -> PhraseGroups {
        let mut groups = PhraseGroups::default();
        for at in (0..bytes.len()).step_by(STRIDE) {
            for known in self.grams_like(gram_at(bytes, at)) {
                if known.start_in(bytes, at).is_some() {
                    groups.0 |= 1 << known.group;
                }
            }
        }
        groups
    }

    fn may_hold_phrase(&self, block: &[u8; BLOCK + WORD]) -> bool {
        let mut any = false;
        for sample in 0..BLOCK / STRIDE {
            any |= self.hashes[hash(gram_at(block, sample * STRIDE))];
        }
        any
    }

    fn find_between(&self, bytes: &[u8], start: usize, end: usize) -> Option<usize> {
        for at in (start..end).step_by(STRIDE) {
            for known in self.grams_like(gram_at(bytes, at)) {
                if let Some(found) = known.start_in(bytes, at) {
                    return Some(found);
                }
            }
        }
        None
    }

    fn grams_like(&self, gram: u64) -> &[PhraseGram] {
        if !self.hashes[hash(gram)] {
            return &[];
        }
        let first = self.grams.partition_point(|known| known.gram < gram);
        let end = self.grams.partition_point(|known| known.gram <= gram);
        &self.grams[first..end]
    }
}

/// Where the run of `STRIDE` grams starts that has the fewest plain words, such as `device`, which are in every other
/// line of a log.
fn rarest_grams(phrase: &[u8]) -> usize {
    let plain_words = |first: &usize| {
        let grams = phrase[*first..].windows(GRAM).take(STRIDE);
        grams
            .filter(|gram| gram.trim_ascii().iter().all(u8::is_ascii_lowercase))
            .count()
    };
    (0..=phrase.len() - SHORTEST_PHRASE)
        .min_by_key(plain_words)
        .unwrap_or(0)
}

#[inline(always)]
fn gram_at(bytes: &[u8], at: usize) -> u64 {
    let rest = &bytes[at..];
    let mut word = [0; WORD];
    match rest.first_chunk() {
        Some(whole) => word = *whole,
        None => word[..rest.len()].copy_from_slice(rest),
    }
    u64::from_le_bytes(word) << (8 * (WORD - GRAM))
}

fn hash(gram: u64) -> usize {
    (gram.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - TABLE_BITS)) as usize
}
