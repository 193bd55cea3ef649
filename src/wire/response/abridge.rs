//! Holds a JSON document of any length in bounded memory, by keeping its outline.

/// A document up to this long is kept as it is. A longer one is abridged, to this length at most.
pub(in crate::wire) const MAX_KEPT: usize = 128 * 1024;
/// Containers deeper than this lose their members.
const MAX_DEPTH: usize = 7;
/// Ends, errors and usage sit no deeper than this, so members and strings are spared down to here.
const SHALLOW: usize = 3;
const MAX_ITEMS: usize = 8;
const MAX_DEEP_FIELDS: usize = 24;
const MAX_SHALLOW_STRING: usize = 2048;
const MAX_DEEP_STRING: usize = 64;

/// Collects one document. What it keeps does not depend on how the bytes were divided.
#[derive(Default)]
pub(in crate::wire) struct Abridged {
    kept: Vec<u8>,
    outline: Option<Box<Outline>>,
}

impl Abridged {
    pub(in crate::wire) fn push(&mut self, bytes: &[u8]) {
        if self.outline.is_none() && self.kept.len() + bytes.len() <= MAX_KEPT {
            return self.kept.extend_from_slice(bytes);
        }
        let earlier = if self.outline.is_none() { std::mem::take(&mut self.kept) } else { Vec::new() };
        let outline = self.outline.get_or_insert_default();
        for &byte in earlier.iter().chain(bytes) {
            if self.kept.len() == MAX_KEPT {
                break;
            }
            if outline.keeps(byte) {
                self.kept.push(byte);
            }
        }
    }

    pub(in crate::wire) fn bytes(&self) -> &[u8] {
        &self.kept
    }

    /// Whether anything may have been left out.
    pub(in crate::wire) fn is_abridged(&self) -> bool {
        self.outline.is_some()
    }

    pub(in crate::wire) fn clear(&mut self) {
        self.kept.clear();
        self.outline = None;
    }
}

#[derive(Default)]
struct Outline {
    depth: usize,
    /// How many more members each open container may have.
    room: [usize; MAX_DEPTH + 1],
    /// The depth of the container whose remaining members are being dropped.
    dropping: Option<usize>,
    string: Option<InString>,
}

#[derive(Default)]
struct InString {
    len: usize,
    escaped: bool,
}

impl Outline {
    fn keeps(&mut self, byte: u8) -> bool {
        let live = self.dropping.is_none();
        if let Some(string) = &mut self.string {
            let max = if self.depth <= SHALLOW { MAX_SHALLOW_STRING } else { MAX_DEEP_STRING };
            let fits = string.len < max;
            if byte == b'"' && !string.escaped {
                self.string = None;
                return live;
            }
            // A backslash is not counted, so it shares the fate of the byte that it escapes.
            string.escaped = byte == b'\\' && !string.escaped;
            string.len = string.len.saturating_add(usize::from(!string.escaped));
            return live && fits;
        }
        match byte {
            b'"' => self.string = Some(InString::default()),
            b'{' | b'[' => self.open(byte),
            b'}' | b']' => {
                self.dropping = self.dropping.filter(|&depth| depth != self.depth);
                self.depth = self.depth.saturating_sub(1);
                return self.dropping.is_none();
            }
            b',' if live => {
                let Some(room) = self.room.get_mut(self.depth) else { return false };
                *room = room.saturating_sub(1);
                self.dropping = (*room == 0).then_some(self.depth);
                return *room > 0;
            }
            _ if byte.is_ascii_whitespace() => return false,
            _ => {}
        }
        live
    }

    fn open(&mut self, bracket: u8) {
        self.depth = self.depth.saturating_add(1);
        match self.room.get_mut(self.depth) {
            _ if self.dropping.is_some() => {}
            Some(room) if bracket == b'[' => *room = MAX_ITEMS,
            Some(room) => *room = if self.depth <= SHALLOW { usize::MAX } else { MAX_DEEP_FIELDS },
            None => self.dropping = Some(self.depth),
        }
    }
}
