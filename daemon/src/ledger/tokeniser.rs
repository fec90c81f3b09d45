//! Counts tokens in a short-lived `weir count` process, since the tokeniser's tables take some 60 MB
//! that are never given back. The counts of tool definitions are remembered, so a known list starts none.

use std::collections::HashMap;
use std::io::{self, BufRead, Read, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use weir_proto::Home;

use super::count_tokens;
use crate::files;
use crate::log::spool::Watch;

/// A remembered count is the start of a text's hash, then the count.
type Key = [u8; 12];
const RECORD_BYTES: usize = 16;
/// Past this size the remembered counts start afresh.
const MAX_FILE_BYTES: usize = 2 << 20;

pub struct Tokeniser {
    process: Option<Process>,
    path: PathBuf,
    /// Read when first needed.
    known: Option<HashMap<Key, u32>>,
    unsaved: Vec<u8>,
}

impl Tokeniser {
    pub fn new(home: &Home) -> Self {
        Self { process: None, path: home.root().join("token-counts"), known: None, unsaved: Vec::new() }
    }

    pub fn count(&mut self, text: &str, watch: &Watch) -> u32 {
        let mut ask = || {
            let mut process = self.process.take().map_or_else(Process::start, Ok)?;
            let tokens = process.count(text)?;
            self.process = Some(process);
            io::Result::Ok(tokens)
        };
        // A program that embeds the library may have no `weir` beside it. Memory matters less than the count.
        watch.blocking(|| ask().or_else(|_| ask())).unwrap_or_else(|error| {
            tracing::debug!("counting tokens in this process, since `weir count` failed: {error}");
            count_tokens(text) as u32
        })
    }

    /// The tokens of `part(text)`, for a text that is likely to come again.
    pub fn count_known(&mut self, text: &str, part: fn(&str) -> String, watch: &Watch) -> u32 {
        let part = part(text);
        let key: Key = *blake3::hash(part.as_bytes()).as_bytes().first_chunk().expect("a hash has 32 bytes");
        if let Some(tokens) = self.known().get(&key) {
            return *tokens;
        }
        let tokens = self.count(&part, watch);
        self.known().insert(key, tokens);
        self.unsaved.extend(key.into_iter().chain(tokens.to_le_bytes()));
        tokens
    }

    fn known(&mut self) -> &mut HashMap<Key, u32> {
        self.known.get_or_insert_with(|| {
            let saved = std::fs::read(&self.path).unwrap_or_default();
            let (records, torn) = saved.as_chunks::<RECORD_BYTES>();
            if !torn.is_empty() || saved.len() > MAX_FILE_BYTES {
                let _ = std::fs::remove_file(&self.path);
                return HashMap::new();
            }
            records.iter().map(|&[key @ .., a, b, c, d]| (key, u32::from_le_bytes([a, b, c, d]))).collect()
        })
    }

    /// A count that cannot be saved is only counted again.
    pub fn save(&mut self) {
        let unsaved = std::mem::take(&mut self.unsaved);
        if !unsaved.is_empty() {
            let _ = files::append_private(&self.path).and_then(|mut file| file.write_all(&unsaved));
        }
    }

    pub fn rest(&mut self) {
        (self.process, self.known) = (None, None);
    }
}

/// It reads texts, each after its length, and answers each with its count. Numbers are four bytes.
struct Process(Child);

impl Process {
    fn start() -> io::Result<Self> {
        let mut command = Command::new(weir_shim::weir_executable()?);
        command.arg("count").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        #[cfg(windows)]
        {
            use windows_sys::Win32::System::Threading::{BELOW_NORMAL_PRIORITY_CLASS, CREATE_NO_WINDOW};
            let flags = BELOW_NORMAL_PRIORITY_CLASS | CREATE_NO_WINDOW;
            std::os::windows::process::CommandExt::creation_flags(&mut command, flags);
        }
        let child = command.spawn()?;
        #[cfg(unix)]
        // SAFETY: the call takes plain numbers, and the child has not been waited for, so the id is its own.
        unsafe {
            libc::setpriority(libc::PRIO_PROCESS, child.id(), 10);
        }
        Ok(Self(child))
    }

    fn count(&mut self, text: &str) -> io::Result<u32> {
        let (Some(input), Some(output)) = (&mut self.0.stdin, &mut self.0.stdout) else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };
        input.write_all(&[&(text.len() as u32).to_le_bytes(), text.as_bytes()].concat())?;
        read_number(output)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// The other end, which `weir count` runs until its input ends.
pub fn serve_counts(mut input: impl BufRead, mut output: impl Write) -> io::Result<()> {
    while !input.fill_buf()?.is_empty() {
        let length = read_number(&mut input)?;
        let text = io::read_to_string(input.by_ref().take(length.into()))?;
        output.write_all(&(count_tokens(&text) as u32).to_le_bytes())?;
        output.flush()?;
    }
    Ok(())
}

fn read_number(input: &mut impl Read) -> io::Result<u32> {
    let mut bytes = [0; 4];
    input.read_exact(&mut bytes).map(|()| u32::from_le_bytes(bytes))
}
