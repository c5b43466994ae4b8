//! A small Bloom filter of the names of sets, which a look-up can test with one read of memory.

const BITS_PER_NAME: usize = 16;

/// The hash of a set's name, which is worked out once for all the filters that a look-up tests.
#[derive(Clone, Copy)]
pub(super) struct NameHash(u32);

impl NameHash {
    pub fn of(name: &[u8]) -> Self {
        Self(crc32fast::hash(name))
    }
}

/// Says of a name that it is surely not among some, or that it may be. About one name in a hundred gets the
/// wrong "may be".
pub(super) struct SetFilter(Vec<u64>);

impl SetFilter {
    pub fn new(names: impl ExactSizeIterator<Item = NameHash>) -> Self {
        let mut filter = Self(vec![0; names.len() * BITS_PER_NAME / 64 + 1]);
        for name in names {
            let (word, bits) = filter.place(name);
            filter.0[word] |= bits;
        }
        filter
    }

    pub fn may_have(&self, name: NameHash) -> bool {
        let (word, bits) = self.place(name);
        self.0[word] & bits == bits
    }

    /// The word that stands for a name, and the three bits of it that do.
    fn place(&self, NameHash(hash): NameHash) -> (usize, u64) {
        let word = (u64::from(hash) * self.0.len() as u64) >> 32;
        (word as usize, [0, 6, 12].iter().fold(0, |bits, shift| bits | 1 << (hash >> shift & 63)))
    }
}
