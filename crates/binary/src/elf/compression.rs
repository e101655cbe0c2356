//! Decompresses ELF sections.
//!
//! The `object` crate can do this too, but only by building a second zstd decoder and a second zlib decoder.

use anyhow::{Result, bail, ensure};
use flate2::{Decompress, FlushDecompress};
use object::{CompressedData, CompressionFormat};

/// The caller must have checked `uncompressed_size` against a limit, because that many bytes are allocated.
/// Neither decoder writes beyond that allocation.
pub(super) fn decompress(section: CompressedData) -> Result<Vec<u8>> {
    let size = usize::try_from(section.uncompressed_size)?;
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(size)?;
    match section.format {
        CompressionFormat::Zlib => {
            let has_zlib_header = true;
            Decompress::new(has_zlib_header).decompress_vec(
                section.data,
                &mut bytes,
                FlushDecompress::Finish,
            )?;
        }
        CompressionFormat::Zstandard => {
            zstd::bulk::Decompressor::new()?.decompress_to_buffer(section.data, &mut bytes)?;
        }
        _ => bail!("its compression format is unknown"),
    }
    ensure!(bytes.len() == size, "it holds {} bytes, but its header says {size}", bytes.len());
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use CompressionFormat::{Zlib, Zstandard};
    use std::io::Read;

    const TEXT: &[u8] = b"DW_TAG_subprogram DW_TAG_inlined_subroutine DW_TAG_subprogram";

    fn compressed(format: CompressionFormat) -> Vec<u8> {
        if format == Zstandard {
            return zstd::encode_all(TEXT, 0).unwrap();
        }
        let mut bytes = Vec::new();
        flate2::read::ZlibEncoder::new(TEXT, flate2::Compression::default()).read_to_end(&mut bytes).unwrap();
        bytes
    }

    fn read(format: CompressionFormat, data: &[u8], size: usize) -> Result<Vec<u8>> {
        decompress(CompressedData { format, data, uncompressed_size: size as u64 })
    }

    #[test]
    fn a_section_decompresses_only_if_it_fills_the_size_in_its_header() {
        for format in [Zlib, Zstandard] {
            let data = compressed(format);
            assert_eq!(read(format, &data, TEXT.len()).unwrap(), TEXT);
            assert!(read(format, &data, TEXT.len() + 1).is_err());
            assert!(read(format, &data[..data.len() / 2], TEXT.len()).is_err());
        }
    }

    /// lld compresses a large section in parallel, and writes one frame for each part.
    #[test]
    fn a_zstd_section_may_hold_several_frames() {
        let frames = compressed(Zstandard).repeat(2);
        assert_eq!(read(Zstandard, &frames, 2 * TEXT.len()).unwrap(), TEXT.repeat(2));
    }
}
