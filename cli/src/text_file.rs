//! Reading the files that users name.

use std::{
    fs,
    io::{self, Read},
    path::Path,
};

use anyhow::{Context, Result, bail};

const MOST_BYTES: u64 = 512 << 20;

pub struct TextFile {
    /// For messages.
    pub name: String,
    pub text: String,
}

/// The name for messages, and the contents. `-` is standard input.
pub fn open(path: &Path) -> Result<(String, Box<dyn Read>)> {
    if path == Path::new("-") {
        return Ok(("standard input".to_owned(), Box::new(io::stdin())));
    }
    let file = fs::File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok((path.display().to_string(), Box::new(file)))
}

impl TextFile {
    pub fn read(path: &Path) -> Result<Self> {
        let ((name, reader), mut bytes) = (open(path)?, Vec::new());
        reader.take(MOST_BYTES + 1).read_to_end(&mut bytes).with_context(|| format!("cannot read {name}"))?;
        if bytes.len() as u64 > MOST_BYTES {
            bail!("{name} is over {} MiB; split it into several files", MOST_BYTES >> 20);
        }
        let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
        let file = Self { name, text: text.into_owned() };
        if let Some(offset) = file.text.find(|c| c == '\0' || malformed && c == char::REPLACEMENT_CHARACTER) {
            bail!("{}: this is not UTF-8; save the file as UTF-8", file.place(offset));
        }
        Ok(file)
    }

    /// The name, line and column of a byte offset.
    pub fn place(&self, offset: usize) -> String {
        let before = self.text.get(..offset).unwrap_or(&self.text);
        let column = before.rsplit('\n').next().unwrap_or_default().chars().count() + 1;
        format!("{}:{}:{column}", self.name, before.matches('\n').count() + 1)
    }

    /// The byte offset of a part of the text.
    pub fn offset_of(&self, part: &str) -> usize {
        part.as_ptr().addr() - self.text.as_ptr().addr()
    }
}
