//! A key's hash, on which the members of a fleet must agree however each was built.

use std::hash::{Hash, Hasher};

use xxhash_rust::xxh3::xxh3_64_with_seed;

#[inline]
pub(crate) fn hash(key: impl Hash) -> u64 {
    let mut hasher = KeyHasher(0);
    key.hash(&mut hasher);
    hasher.finish()
}

/// The standard library's hasher may change with any release.
struct KeyHasher(u64);

/// Byte order and pointer width differ between machines. Signed numbers come here too.
macro_rules! write_portably {
    ($($method:ident: $from:ty as $to:ty),*) => {$(
        #[inline]
        fn $method(&mut self, number: $from) {
            self.write(&(number as $to).to_le_bytes());
        }
    )*};
}

impl Hasher for KeyHasher {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        self.0 = xxh3_64_with_seed(bytes, self.0);
    }

    write_portably!(
        write_u16: u16 as u64,
        write_u32: u32 as u64,
        write_u64: u64 as u64,
        write_u128: u128 as u128,
        write_usize: usize as u64,
        write_isize: isize as i64
    );

    #[inline]
    fn finish(&self) -> u64 {
        self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_hash_as_in_every_other_build() {
        let hashes = [hash("tenant"), hash(7_u64), hash(("a", Some(-1_i32), b"bytes"))];
        assert_eq!(hashes, [0xe50f_eb9e_9caf_4a15, 0x8167_1e58_d6b5_96af, 0x408b_e0cd_c57a_7ec8]);
        assert_eq!([hash(String::from("tenant")), hash(7_usize)], hashes[..2]);
    }
}
