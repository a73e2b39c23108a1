//! Steps through a request without decoding it. `None` means that it is malformed.

use bytes::Buf;

pub struct Walk<'a> {
    pub rest: &'a [u8],
    pub is_flexible: bool,
}

impl Walk<'_> {
    pub fn skip(&mut self, bytes: usize) -> Option<()> {
        self.rest.split_off(..bytes).map(drop)
    }

    /// Of a string, bytes or an array, which older versions give in `width` bytes. Null counts as empty.
    pub fn length(&mut self, width: usize) -> Option<usize> {
        match self.is_flexible {
            true => Some(self.varint()?.saturating_sub(1)),
            false if width == 2 => Some(self.rest.try_get_i16().ok()?.max(0) as usize),
            false => Some(self.rest.try_get_i32().ok()?.max(0) as usize),
        }
    }

    pub fn skip_sized(&mut self, width: usize) -> Option<()> {
        self.length(width).and_then(|length| self.skip(length))
    }

    /// Returns how many tagged fields there were.
    pub fn skip_tags(&mut self) -> Option<usize> {
        let count = if self.is_flexible { self.varint()? } else { 0 };
        for _ in 0..count {
            self.varint()?;
            self.varint().and_then(|length| self.skip(length))?;
        }
        Some(count)
    }

    fn varint(&mut self) -> Option<usize> {
        prost::encoding::decode_varint(&mut self.rest).ok().map(|value| value as usize)
    }
}
