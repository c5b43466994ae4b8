//! Decompresses the message bodies that clients send, for readers that know only plain ones.

use std::borrow::Cow;
use std::io::{self, Read};

const COMPRESSED: i32 = 0x1;
const METHOD: i32 = 0x700;
const LZ4: i32 = 0x100;
const ZSTD: i32 = 0x200;
const GZIP_MAGIC: [u8; 2] = [0x1F, 0x8B];
/// The most that [`expand`] gives. Stock clients refuse a body of over 4 MiB before they compress it, unless
/// told otherwise.
pub const MAX_EXPANDED_BYTES: usize = 16 << 20;

/// The error for a body that cannot be decompressed, or that expands beyond the limit.
#[derive(Debug, thiserror::Error)]
#[error("its body cannot be decompressed: {0}")]
pub struct Corrupt(#[from] io::Error);

/// Returns a message's plain body, decompressed if its `sysFlag` says that it is compressed.
pub fn expand(sys_flag: i32, body: &[u8]) -> Result<Cow<'_, [u8]>, Corrupt> {
    let reader: Box<dyn Read> = match sys_flag & METHOD {
        _ if sys_flag & COMPRESSED == 0 => return Ok(body.into()),
        LZ4 => Box::new(lz4_flex::frame::FrameDecoder::new(body)),
        ZSTD => Box::new(ruzstd::decoding::StreamingDecoder::new(body).map_err(io::Error::other)?),
        _ => Box::new(flate2::bufread::ZlibDecoder::new(body)),
    };
    read(reader, MAX_EXPANDED_BYTES).map(Cow::from)
}

/// Expands a body that a gRPC client calls GZIP. The C++ SDK gives zlib that name.
pub fn gunzip(body: &[u8], most: usize) -> Result<Vec<u8>, Corrupt> {
    match body.starts_with(&GZIP_MAGIC) {
        true => read(flate2::bufread::GzDecoder::new(body), most),
        false => read(flate2::bufread::ZlibDecoder::new(body), most),
    }
}

fn read(reader: impl Read, most: usize) -> Result<Vec<u8>, Corrupt> {
    let mut bytes = Vec::new();
    if reader.take(most as u64 + 1).read_to_end(&mut bytes)? > most {
        return Err(io::Error::other(format!("it expands to more than {most} bytes")).into());
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn a_body_expands_only_so_far() {
        let zlib = |bytes| {
            let zeros = io::repeat(0).take(bytes as u64);
            read(flate2::read::ZlibEncoder::new(zeros, flate2::Compression::fast()), 1 << 20)
                .unwrap()
        };
        assert_eq!(expand(0x301, &zlib(10)).unwrap(), &[0; 10][..]);
        let error = expand(COMPRESSED, &zlib(MAX_EXPANDED_BYTES + 1)).unwrap_err();
        assert!(error.to_string().contains("more than"), "{error}");
    }

    #[test]
    fn gzip_may_be_zlib_and_both_have_the_limit() {
        use flate2::read::{GzEncoder, ZlibEncoder};
        let (plain, level) = (&b"order-42"[..], flate2::Compression::fast());
        let gzip = read(GzEncoder::new(plain, level), 100).unwrap();
        let zlib = read(ZlibEncoder::new(plain, level), 100).unwrap();
        for body in [gzip, zlib] {
            assert_eq!(gunzip(&body, plain.len()).unwrap(), plain);
            assert!(gunzip(&body, plain.len() - 1).is_err());
            assert!(gunzip(&body[..body.len() / 2], 100).is_err());
        }
        assert!(gunzip(plain, 100).is_err());
    }

    proptest! {
        #[test]
        fn no_body_causes_a_panic(at in 0..3usize, rest: Vec<u8>) {
            let (flag, magic): (_, &[u8]) =
                [(0x101, &b"\x04\x22\x4D\x18"[..]), (0x201, b"\x28\xB5\x2F\xFD"), (1, b"\x78\x9C")][at];
            let body = [magic, &rest].concat();
            prop_assert!(expand(flag, &body).is_err() || !rest.is_empty() || flag != 0x201);
        }
    }
}
